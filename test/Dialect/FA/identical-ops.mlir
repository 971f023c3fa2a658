// Ops share kernels unless they differ in a type, an attribute, a constant, or
// in which of their operands are the same.

// RUN: fa-opt %s --fa-lower-to-target='target=sm_90a stop-at=algorithm' | FileCheck %s
// RUN: fa-run %s --target cpu --entry same --check --q-len 9
// RUN: fa-run %s --target sm_90a --emulate --entry same --check --q-len 9
// RUN: fa-run %s --target cpu --entry constant --check --q-len 9

// CHECK: fa.entry @fa_first "first"
// CHECK: fa.launch @fa_first_naive
// CHECK: fa.entry @fa_same "same"
// CHECK: fa.launch @fa_first_naive
// CHECK: fa.entry @fa_constant "constant"
// CHECK: fa.launch @fa_constant_naive

!t = tensor<?x?x1x8xf32>
func.func @first(%q: !t, %k: !t, %v: !t, %o: !t) -> !t {
  %scale = arith.constant 0.5 : f32
  %r = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%o : !t) scale(%scale)
  return %r : !t
}
func.func @same(%o: !t, %v: !t, %k: !t, %q: !t) -> !t {
  %scale = arith.constant 0.5 : f32
  %r = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%o : !t) scale(%scale)
  return %r : !t
}
func.func @constant(%q: !t, %k: !t, %v: !t, %o: !t) -> !t {
  %scale = arith.constant 0.25 : f32
  %r = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%o : !t) scale(%scale)
  return %r : !t
}
