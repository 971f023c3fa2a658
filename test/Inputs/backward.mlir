!t = tensor<?x?x1x32xbf16>
!lse = tensor<?x1x?xf32>
func.func @backward(%q: !t, %k: !t, %v: !t, %out: !t, %lse: !lse, %out_grad: !t,
                    %dq: !t, %dk: !t, %dv: !t) -> (!t, !t, !t) {
  %r:3 = fa.attention_backward ins(%q, %k, %v : !t, !t, !t) saved(%out, %lse : !t, !lse)
      grads(%out_grad : !t) outs(%dq, %dk, %dv : !t, !t, !t)
  return %r#0, %r#1, %r#2 : !t, !t, !t
}
