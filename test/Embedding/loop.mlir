// A loop may carry a tensor that attention both reads and overwrites.

// DEFINE: %{finish} = mlir-opt %upstream_passes | mlir-runner %runner_options | FileCheck %s
// RUN: fa-opt %s --fa-lower-to-target=target=cpu | %{finish}
// RUN: fa-opt %s --one-shot-bufferize=bufferize-function-boundaries --cse --canonicalize \
// RUN:   --fa-lower-to-target=target=cpu | %{finish}
// RUN: fa-opt %s --convert-fa-to-linalg | %{finish}

// Q, K and V share one copy.
// RUN: fa-opt %s --one-shot-bufferize=bufferize-function-boundaries | FileCheck %s --check-prefix=IR
// IR: scf.for {{.*}} iter_args(%[[X:[^ ]*]] =
// IR: memref.copy %[[X]], %[[COPY:[^ ]*]]
// IR-NEXT: fa.attention ins(%[[COPY]], %[[COPY]], %[[COPY]] : {{.*}}) outs(%[[X]] :

!t = tensor<2x2x1x1xf32>
!one = tensor<1x2x1x1xf32>

// With a scale of 0, each step makes a second row the mean of both.
func.func @whole(%start: !t, %steps: index) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %end = scf.for %step = %c0 to %steps step %c1 iter_args(%x = %start) -> !t {
    %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t) scale(%zero) mask(#fa.causal)
    scf.yield %o : !t
  }
  return %end : !t
}

func.func @by_sequence(%start: !t) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %zero = arith.constant 0.0 : f32
  %end = scf.for %b = %c0 to %c2 step %c1 iter_args(%x = %start) -> !t {
    %part = tensor.extract_slice %x[%b, 0, 0, 0] [1, 2, 1, 1] [1, 1, 1, 1] : !t to !one
    %o = fa.attention ins(%part, %part, %part : !one, !one, !one) outs(%part : !one)
        scale(%zero) mask(#fa.causal)
    %next = tensor.insert_slice %o into %x[%b, 0, 0, 0] [1, 2, 1, 1] [1, 1, 1, 1] : !one into !t
    scf.yield %next : !t
  }
  return %end : !t
}

// CHECK: {{^2$}}
// CHECK-NEXT: {{^12$}}
func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %start = arith.constant dense<[[[[0.0]], [[32.0]]], [[[8.0]], [[72.0]]]]> : !t
  %middle = call @whole(%start, %c3) : (!t, index) -> !t
  %end = call @by_sequence(%middle) : (!t) -> !t
  affine.for %b = 0 to 2 {
    %element = tensor.extract %end[%b, %c1, %c0, %c0] : !t
    func.call @printF32(%element) : (f32) -> ()
    func.call @printNewline() : () -> ()
  }
  return
}

func.func private @printF32(f32)
func.func private @printNewline()
