// RUN: fa-compile %s --target=gfx942 --emit=asm | FileCheck %s

// A step adds the last one's part of dQ, starts the next one's copies, and has
// its exponentials among the products.
// CHECK-LABEL: fa_dense_dqkv:
//       CHECK: buffer_inv sc1
//       CHECK: v_mfma
//       CHECK: global_atomic_add_f32
//       CHECK: global_load_lds_dword
//       CHECK: v_exp_f32
//       CHECK: v_mfma
//       CHECK: v_exp_f32

// All waves' atomics are done before the release.
//       CHECK: s_waitcnt vmcnt(0) lgkmcnt(0)
//  CHECK-NEXT: s_barrier
//       CHECK: buffer_wbl2 sc1
//       CHECK: s_endpgm
!q = tensor<?x?x4x128xbf16>
!kv = tensor<?x?x2x128xbf16>
!lse = tensor<?x4x?xf32>
func.func @dense(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) -> !q {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) mask(#fa.causal)
  return %r#0 : !q
}
