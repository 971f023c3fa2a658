!t = tensor<?x?x2x64xf16>
func.func @split(%q: !t, %k: !t, %v: !t, %init: !t) -> !t {
  %o = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%init : !t) splits(3)
  return %o : !t
}
