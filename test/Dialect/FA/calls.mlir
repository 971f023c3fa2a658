// RUN: fa-opt %s --split-input-file --verify-diagnostics -o %t
// RUN: fa-opt %t --emit-bytecode | fa-opt --mlir-print-op-generic | fa-opt | FileCheck %s
// RUN: fa-opt %t --fa-lower-to-target='target=sm_90a stop-at=algorithm' | fa-opt \
// RUN:   | FileCheck %s --check-prefix=DISPATCH
// RUN: fa-opt %t --convert-fa-to-linalg | FileCheck %s --check-prefix=LINALG

!t = memref<1x8x2x64xf16>
!lse = memref<1x2x8xf32>
!lengths = memref<1xi32>

// CHECK: %[[A:.*]] = fa.append async keys(
// CHECK: %[[B:.*]]:2 = fa.attention async [%[[A]], %arg0] status ins(
// CHECK: %[[C:.*]]:2 = fa.lse_combine async [%[[B]]#1] status ins(
// CHECK: %[[D:.*]] = fa.lse_combine_backward async [%[[C]]#1] ins(
// CHECK: fa.attention_backward [%[[D]]] status ins(
// DISPATCH: %[[A:.*]] = fa.dispatch @{{.*}} -> !gpu.async.token
// DISPATCH: fa.dispatch @{{.*}}, %[[A]], %arg0) : {{.*}} -> (i32, !gpu.async.token)
// LINALG: %[[A:.*]] = gpu.wait async
// LINALG-NEXT: gpu.wait [%[[A]], %arg0]
func.func @each(%start: !gpu.async.token, %x: !t, %o: !t, %p: !t, %q: !t, %l: !lse, %m: !lse,
                %lengths: !lengths) -> i32 {
  %a = fa.append async keys(%x into %o : !t, !t) kv_lengths(%lengths : !lengths)
  %s, %b = fa.attention async [%a, %start] status ins(%x, %x, %x : !t, !t, !t) outs(%o : !t)
  %t, %c = fa.lse_combine async [%b] status ins(%x : !t) lses(%l : !lse) outs(%o, %m : !t, !lse)
  %d = fa.lse_combine_backward async [%c] ins(%x : !t) lses(%l : !lse) grads(%x : !t)
      outs(%o, %m : !t, !lse)
  %u = fa.attention_backward [%d] status ins(%x, %x, %x : !t, !t, !t) saved(%x, %l : !t, !lse)
      grads(%x : !t) outs(%o, %p, %q : !t, !t, !t)
  return %u : i32
}

// -----

!t = tensor<1x8x2x64xf16>

func.func @tensors(%x: !t) {
  // expected-error @+1 {{uses tensors, and so can have neither tokens nor a status; bufferize it first}}
  %o, %token = fa.attention async ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
  return
}
