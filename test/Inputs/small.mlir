// A small causal description that several tests lower, edit and run.
!q = tensor<?x?x2x64xbf16>
!kv = tensor<?x?x1x64xbf16>
!lse = tensor<?x2x?xf32>
func.func @small(%q: !q, %k: !kv, %v: !kv, %o: !q, %lse: !lse) -> (!q, !lse) {
  %r:2 = fa.attention ins(%q, %k, %v : !q, !kv, !kv) outs(%o, %lse : !q, !lse)
      mask(#fa.causal)
      schedule(#fa.schedule<queries = 128, keys = 64, groups = 2>)
  return %r#0, %r#1 : !q, !lse
}
