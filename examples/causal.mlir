// Causal attention with 32 query heads on 8 key heads, as in Llama 3 8B.
// The batch and both lengths are given at each call.
func.func @causal(%q: tensor<?x?x32x128xbf16>, %k: tensor<?x?x8x128xbf16>,
                  %v: tensor<?x?x8x128xbf16>, %init: tensor<?x?x32x128xbf16>)
    -> tensor<?x?x32x128xbf16> {
  %o = fa.attention
      ins(%q, %k, %v : tensor<?x?x32x128xbf16>, tensor<?x?x8x128xbf16>,
                       tensor<?x?x8x128xbf16>)
      outs(%init : tensor<?x?x32x128xbf16>) mask(#fa.causal)
  return %o : tensor<?x?x32x128xbf16>
}
