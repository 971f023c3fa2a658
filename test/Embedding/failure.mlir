// A call that breaks a rule stops the program with the runtime's message.

// RUN: fa-opt %s --fa-lower-to-target=target=cpu | mlir-opt %upstream_passes -o %t
// RUN: not --crash mlir-runner %runner_options %t 2>&1 | FileCheck %s
// CHECK: fa-mlir: error: in 'main': q has 3 heads, which is not a multiple of the 2 heads of k

!t = tensor<1x1x?x4xf32>

func.func @main() {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %q = tensor.empty(%c3) : !t
  %k = tensor.empty(%c2) : !t
  %o = fa.attention ins(%q, %k, %k : !t, !t, !t) outs(%q : !t)
  return
}
