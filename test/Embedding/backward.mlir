// RUN: fa-opt %s --canonicalize --one-shot-bufferize=bufferize-function-boundaries -o %t.mlir
// RUN: FileCheck %s < %t.mlir
// RUN: fa-opt %t.mlir --fa-lower-to-target=target=cpu | FileCheck %s --check-prefix=CALL
// RUN: fa-opt %s --canonicalize | fa-run - --target sm_90a --emulate --check --q-len 9

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
!known = tensor<1x5x2x64xbf16>

// The cast folds, and the results are written in place.
// CHECK-NOT: memref.{{alloc|cast}}
// CHECK: fa.attention_backward ins(%arg0, %arg1, %arg1 : memref{{.*}} outs(%arg3, %arg4, %arg5 :
// CALL-NOT: fa.attention_backward
// CALL: call @fa_gradients
func.func @gradients(%q: !q, %known: !known, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv)
    -> (!q, !kv, !kv) {
  %k = tensor.cast %known : !known to !kv
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) mask(#fa.causal)
  return %r#0, %r#1, %r#2 : !q, !kv, !kv
}
