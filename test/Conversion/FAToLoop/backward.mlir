// RUN: fa-opt %s -split-input-file --fa-lower-to-target='target=sm_90a stop-at=algorithm' \
// RUN:   | FileCheck %s

// CHECK-LABEL: fa.entry @fa_dense
//       CHECK: fa.plan "zeros"
//  CHECK-NEXT:   fa.launch @fa_dense_clear
//       CHECK: fa.plan "relay"
//  CHECK-NEXT:   fa.launch @fa_dense_rows
//  CHECK-NEXT:   fa.launch @fa_dense_stats
//  CHECK-NEXT:   fa.launch @fa_dense_dqkv
//  CHECK-NEXT:   fa.launch @fa_dense_round
//  CHECK-NEXT:   fa.launch @fa_dense_restats
//  CHECK-NEXT:   fa.launch @fa_dense_redo
//       CHECK: fa.plan "tiled"
//  CHECK-NEXT:   fa.launch @fa_dense_rows
//  CHECK-NEXT:   fa.launch @fa_dense_stats
//  CHECK-NEXT:   fa.launch @fa_dense_dq
//  CHECK-NEXT:   fa.launch @fa_dense_dkv
//  CHECK-NEXT:   fa.launch @fa_dense_restats
//  CHECK-NEXT:   fa.launch @fa_dense_redo
//  CHECK-NEXT: } {workspace = "(out.size0 * out.size1 * out.size2 + 256) * 16"}
//  CHECK-NEXT: fa.plan "relay"
//  CHECK-NEXT:   fa.launch @fa_dense_copy_in
//       CHECK:   fa.launch @fa_dense_redo {{.*}} {fa.bindings =
//  CHECK-NEXT:   fa.launch @fa_dense_copy_out
//       CHECK: fa.plan "naive"

// Under a causal mask, tiles of keys have unequal work too.
//       CHECK: gpu.func @fa_dense_dkv(){{.*}}order = folded
!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
func.func @dense(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) -> !q {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) mask(#fa.causal)
  return %r#0 : !q
}

// -----

// Both sums do not fit one thread's registers, and some keys belong to no sequence.
// CHECK-LABEL: fa.entry @fa_deep
//       CHECK: fa.plan "tiled"
//  CHECK-NEXT:   fa.launch @fa_deep_clear
//       CHECK:   fa.launch @fa_deep_dq
//  CHECK-NEXT:   fa.launch @fa_deep_dkv
//       CHECK: gpu.func @fa_deep_dkv()
//       CHECK:   fa.delegate
!q = tensor<?x?x4x256xbf16>
!kv = tensor<?x?x2x256xbf16>
!lse = tensor<?x4x?xf32>
func.func @deep(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv,
                %n: tensor<?xi32>) -> !q {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) kv_lengths(%n : tensor<?xi32>)
  return %r#0 : !q
}

// -----

// CHECK-LABEL: fa.entry @fa_deeper
//       CHECK: fa.plan "naive" if "1" warn "sm_90a has no room for tiled gradients at depths 512 and 512
!q = tensor<?x?x4x512xbf16>
!kv = tensor<?x?x2x512xbf16>
!lse = tensor<?x4x?xf32>
func.func @deeper(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) -> !q {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv)
  return %r#0 : !q
}
