!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv, %cap: f32,
             %lengths: tensor<?xi32>) -> !q {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q, %lse : !q, !lse) outs(%dq, %dk, %dv : !q, !kv, !kv)
      mask(#fa.causal) align(top_left) kv_lengths(%lengths : tensor<?xi32>) softcap(%cap) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    fa.yield %s : f32
  } derivative {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    fa.yield %cap : f32
  }
  return %r#0 : !q
}
