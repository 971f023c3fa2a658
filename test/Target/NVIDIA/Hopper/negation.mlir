// ptxas does not wrap the negation of the least 16-bit integer. The emulator
// never sees PTX, so only a GPU would show the wrong result.

// RUN: fa-compile %s --target sm_90a --emit asm \
// RUN:   | FileCheck %s --implicit-check-not neg.s16 --implicit-check-not abs.s16

// CHECK-DAG: mul.lo.s16 %rs{{[0-9]+}}, %rs{{[0-9]+}}, -1;
// CHECK-DAG: min.u16 %rs{{[0-9]+}}, %rs{{[0-9]+}}, minus;

!t = tensor<?x?x1x16xf16>
func.func @f(%q: !t, %k: !t, %init: !t, %numbers: tensor<?xi16>) -> !t {
  %o = fa.attention ins(%q, %k, %k : !t, !t, !t) outs(%init : !t)
      schedule(#fa.schedule<queries = 4, keys = 64, groups = 4, naive = true>) where {
  ^bb0(%b: i32, %h: i32, %i: i32, %j: i32):
    %zero = arith.constant 0 : i16
    %x = fa.read %numbers[%i] : tensor<?xi16>
    %y = fa.read %numbers[%j] : tensor<?xi16>
    %negated = arith.subi %zero, %x : i16
    %size = math.absi %y : i16
    %visible = arith.cmpi slt, %negated, %size : i16
    fa.yield %visible : i1
  }
  return %o : !t
}
