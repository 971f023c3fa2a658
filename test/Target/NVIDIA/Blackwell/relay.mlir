// RUN: fa-compile %s --target=sm_100a --emit=asm | FileCheck %s

// The parts of dQ leave tensor memory by one role, and the block by another.
// CHECK-LABEL: .entry fa_dense_dqkv
//   CHECK-DAG: tcgen05.mma
//   CHECK-DAG: ld.acquire.gpu
//   CHECK-DAG: cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 {{.*}}, 24576;
//   CHECK-DAG: st.release.gpu
// CHECK-LABEL: .entry fa_dense_round
!q = tensor<?x?x4x128xbf16>
!kv = tensor<?x?x2x128xbf16>
!lse = tensor<?x4x?xf32>
func.func @dense(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) -> !q {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) mask(#fa.causal)
  return %r#0 : !q
}
