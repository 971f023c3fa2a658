// Integer arithmetic that SPIR-V, upstream's conversion or a driver does not
// take as it is. `%x` and `%y` go through zero.

// RUN: split-file %s %t
// DEFINE: %{mask} =
// DEFINE: %{test} = cat %t/head %t/%{mask} %t/tail > %t/whole.mlir \
// DEFINE:   && fa-run %t/whole.mlir --target vulkan --check --batch 1 --q-len 24

// REDEFINE: %{mask} = booleans
// RUN: %{test}
// REDEFINE: %{mask} = least-remainder
// RUN: %{test}
// REDEFINE: %{mask} = extended
// RUN: %{test}
// REDEFINE: %{mask} = slope
// RUN: %{test}

//--- head
!t = tensor<?x?x1x16xf16>
func.func @masked(%q: !t, %k: !t, %v: !t, %init: !t) -> !t {
  %c0 = arith.constant 0 : i32
  %c3 = arith.constant 3 : i32
  %c9 = arith.constant 9 : i32
  %o = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%init : !t)
      schedule(#fa.schedule<queries = 4, keys = 64, groups = 4, naive = true>) where {
  ^bb0(%b: i32, %h: i32, %i: i32, %j: i32):
    %x = arith.subi %i, %c9 : i32
    %y = arith.subi %j, %c9 : i32
//--- tail
    fa.yield %visible : i1
  }
  return %o : !t
}
//--- booleans
    %odd = arith.trunci %y : i32 to i1
    %early = arith.cmpi slt, %x, %y : i32
    %sum = arith.addi %odd, %early : i1
    %real = arith.sitofp %early : i1 to f32
    %again = arith.fptosi %real : f32 to i1
    %least = arith.minsi %odd, %again : i1
    %quotient = arith.ceildivui %least, %sum : i1
    %visible = arith.cmpi slt, %quotient, %sum : i1
//--- least-remainder
    %c31 = arith.constant 31 : i32
    %least = arith.shli %j, %c31 : i32
    %rest = arith.remsi %least, %c3 : i32
    %visible = arith.cmpi slt, %rest, %c0 : i32
//--- extended
    %zero = arith.constant 0 : i64
    %wide_x = arith.extsi %x : i32 to i64
    %wide_y = arith.extsi %y : i32 to i64
    %quotient = arith.floordivsi %wide_x, %wide_y : i64
    %below = arith.cmpi slt, %quotient, %zero : i64
    %above = arith.cmpi sgt, %wide_y, %zero : i64
    %visible = arith.xori %below, %above : i1
//--- slope
    %thrice = arith.muli %j, %c3 : i32
    %visible = arith.cmpi sle, %thrice, %x : i32
