// A small FP8 description, whose V a role of its own transposes.
!q = tensor<?x?x1x64xf8E4M3FN>
!kv = tensor<?x?x1x64xf8E4M3FN>
!o = tensor<?x?x1x64xbf16>
func.func @fp8(%q: !q, %k: !kv, %v: !kv, %o: !o) -> !o {
  %r = fa.attention ins(%q, %k, %v : !q, !kv, !kv) outs(%o : !o)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, flush = true, staging = 0>)
  return %r : !o
}
