// Masks that the analysis reads wholly, partly and not at all, on the default
// schedule and the naive one.

// RUN: split-file %s %t
// DEFINE: %{mask} =
// DEFINE: %{run} = fa-run %t/whole.mlir --target sm_90a --emulate --check --batch 2
// DEFINE: %{test} = cat %t/head %t/%{mask} %t/tail > %t/whole.mlir \
// DEFINE:   && %{run} --q-len 300 --kv-len 700 && %{run} --q-len 500 --kv-len 200 \
// DEFINE:   && %{run} --q-len 30 --kv-len 140 \
// DEFINE:      --schedule '#fa.schedule<queries = 4, keys = 32, groups = 4, naive = true>'

// REDEFINE: %{mask} = window
// RUN: %{test}
// REDEFINE: %{mask} = prefix-or-causal
// RUN: %{test}
// REDEFINE: %{mask} = slope
// RUN: %{test}
// REDEFINE: %{mask} = not-the-diagonal
// RUN: %{test}
// REDEFINE: %{mask} = by-head-and-batch
// RUN: %{test}
// REDEFINE: %{mask} = wraps-around
// RUN: %{test}
// REDEFINE: %{mask} = broken-promises
// RUN: %{test}

//--- head
!t = tensor<?x?x2x128xf16>
func.func @masked(%q: !t, %k: !t, %v: !t, %init: !t) -> !t {
  %c3 = arith.constant 3 : i32
  %c150 = arith.constant 150 : i32
  %o = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%init : !t) where {
  ^bb0(%b: i32, %h: i32, %i: i32, %j: i32):
    %causal = arith.cmpi sle, %j, %i : i32
//--- tail
    fa.yield %visible : i1
  }
  return %o : !t
}
//--- window
    %distance = arith.subi %i, %j : i32
    %near = arith.cmpi slt, %distance, %c150 : i32
    %visible = arith.andi %causal, %near : i1
//--- prefix-or-causal
    %prefix = arith.cmpi slt, %j, %c150 : i32
    %visible = arith.ori %causal, %prefix : i1
//--- slope
    %thrice = arith.muli %j, %c3 : i32
    %visible = arith.cmpi sgt, %thrice, %i : i32
//--- not-the-diagonal
    %true = arith.constant true
    %same = arith.cmpi eq, %i, %j : i32
    %visible = arith.xori %same, %true : i1
//--- by-head-and-batch
    %phase = arith.remsi %j, %c3 : i32
    %own = arith.addi %b, %h : i32
    %chosen = arith.cmpi eq, %phase, %own : i32
    %visible = arith.andi %causal, %chosen : i1
//--- wraps-around
    %huge = arith.constant 16777216 : i32
    %product = arith.muli %j, %huge : i32
    %visible = arith.cmpi sge, %product, %i : i32
//--- broken-promises
    %c0 = arith.constant 0 : i32
    %huge = arith.constant 268435456 : i32
    %product = arith.muli %j, %huge overflow<nsw> : i32
    %positive = arith.cmpi sge, %product, %c0 : i32
    %third = arith.divui %j, %c3 exact : i32
    %near = arith.cmpi slt, %third, %c150 : i32
    %visible = arith.andi %positive, %near : i1
