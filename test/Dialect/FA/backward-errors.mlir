// RUN: fa-opt %s -split-input-file -verify-diagnostics -fa-differentiate-scores

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv,
             %n: tensor<?xi32>, %t: tensor<?x?xi32>) {
  // expected-error @below {{has no gradients of pages; gather the keys and values into dense or ragged tensors}}
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv)
      kv_lengths(%n : tensor<?xi32>) page_table(%t : tensor<?x?xi32>)
  return
}

// -----

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xf8E4M3FN>
!lse = tensor<?x4x?xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) {
  // expected-error @below {{has no gradients in FP8; widen k to bf16 or f16}}
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv)
  return
}

// -----

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv, %c: f32) {
  // expected-error @below {{takes no v_scale; multiply v by it first}}
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) v_scale(%c : f32)
  return
}

// -----

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
!wide = tensor<?x?x4x64xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv, %do: !wide) {
  // expected-error @below {{out_grad holds 'f32', but q holds 'bf16'}}
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%do : !wide) outs(%dq, %dk, %dv : !q, !kv, !kv)
  return
}

// -----

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
!wide = tensor<?x?x2x64xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv, %wide: !wide) {
  // expected-error @below {{v_grad holds 'f32', but q_grad holds 'bf16'}}
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %wide : !q, !kv, !wide)
  return
}

// -----

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) {
  // expected-error @below {{k_grad has head count 4, but k has 2}}
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dq, %dv : !q, !q, !kv)
  return
}

// -----

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) {
  // expected-error @below {{lse_grad must be [batch, heads, length] of f32}}
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q, %q : !q, !q) outs(%dq, %dk, %dv : !q, !kv, !kv)
  return
}

// -----

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) {
  // expected-error @below {{has a derivative, but no score function}}
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) derivative {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    fa.yield %s : f32
  }
  return
}

// -----

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    // expected-error @below {{takes the bits of a score, which have no derivative; write the op's 'derivative' region}}
    %bits = arith.bitcast %s : f32 to i32
    %same = arith.bitcast %bits : i32 to f32
    fa.yield %same : f32
  }
  return
}

// -----

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>
func.func @f(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    // expected-error @below {{'math.atan' op cannot be in a score function}}
    %angle = math.atan %s : f32
    fa.yield %angle : f32
  }
  return
}
