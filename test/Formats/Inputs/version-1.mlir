!q = tensor<?x?x2x16xf16>
!kv = tensor<?x?x1x16xf16>
!lse = tensor<?x2x?xf32>
func.func @sample(%q: !q, %k: !kv, %v: !kv, %o: !q, %lse: !lse, %lengths: tensor<?xi32>,
                  %sinks: tensor<2xf32>, %gain: f32) -> (!q, !lse) {
  %r:2 = fa.attention ins(%q, %k, %v : !q, !kv, !kv) outs(%o, %lse : !q, !lse)
      mask(#fa.window<left = 20, right = 0>) align(top_left)
      kv_lengths(%lengths : tensor<?xi32>) sinks(%sinks : tensor<2xf32>) splits(2) batch_invariant
      schedule(#fa.schedule<queries = 4, keys = 32, groups = 4, naive = true>) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    %scaled = arith.mulf %s, %gain : f32
    fa.yield %scaled : f32
  }
  return %r#0, %r#1 : !q, !lse
}
