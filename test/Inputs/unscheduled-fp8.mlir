// As unscheduled.mlir, in FP8. With an LSE, sm_90a would multiply in f16.
!x = tensor<?x?x1x64xf8E4M3FN>
!o = tensor<?x?x1x64xf16>
func.func @f(%q: !x, %k: !x, %v: !x, %o: !o, %scale: f32) -> !o {
  %r = fa.attention ins(%q, %k, %v : !x, !x, !x) outs(%o : !o)
      scale(%scale) mask(#fa.causal)
  return %r : !o
}
