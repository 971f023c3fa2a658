// A small description with a paged cache, which leaves its plans to the target.
!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x1x64xbf16>
!lse = tensor<?x4x?xf32>
func.func @paged(%q: !q, %k: !kv, %v: !kv, %o: !q, %lse: !lse,
                 %lengths: tensor<?xi32>, %table: tensor<?x?xi32>) -> (!q, !lse) {
  %r:2 = fa.attention ins(%q, %k, %v : !q, !kv, !kv) outs(%o, %lse : !q, !lse)
      kv_lengths(%lengths : tensor<?xi32>) page_table(%table : tensor<?x?xi32>)
  return %r#0, %r#1 : !q, !lse
}
