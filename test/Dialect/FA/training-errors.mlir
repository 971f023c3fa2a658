// RUN: fa-opt %s -split-input-file -verify-diagnostics

!q = tensor<?x?x2x32xbf16>
!lse = tensor<?x2x?xf32>
func.func @f(%q: !q, %lse: !lse, %p: f32) {
  // expected-error @below {{needs a dropout and a seed together}}
  %r = fa.attention ins(%q, %q, %q : !q, !q, !q) outs(%q : !q) dropout(%p)
  return
}

// -----

!q = tensor<?x?x2x32xbf16>
!lse = tensor<?x2x?xf32>
func.func @f(%q: !q, %lse: !lse, %seed: tensor<i64>) {
  %p = arith.constant 2.0 : f32
  // expected-error @below {{has a dropout of 2.000000e+00, but it must be from 0 to 1}}
  %r = fa.attention ins(%q, %q, %q : !q, !q, !q) outs(%q : !q) dropout(%p) seed(%seed : tensor<i64>)
  return
}

// -----

!q = tensor<?x?x2x32xbf16>
!lse = tensor<?x2x?xf32>
!k = tensor<?x?x2x32xf8E4M3FN>
!stats = tensor<?x2x?x2xf32>
func.func @f(%q: !q, %lse: !lse, %k: !k, %stats: !stats) {
  // expected-error @below {{has no stats with FP8; widen q, k and v to bf16 or f16}}
  %r:2 = fa.attention ins(%q, %k, %k : !q, !k, !k) outs(%q, %stats : !q, !stats)
  return
}

// -----

!q = tensor<?x?x2x32xbf16>
!lse = tensor<?x2x?xf32>
!stats = tensor<?x2x?x3xf32>
func.func @f(%q: !q, %lse: !lse, %stats: !stats) {
  // expected-error @below {{lse must be [batch, heads, length] of f32, or for stats that and 2}}
  %r:2 = fa.attention ins(%q, %q, %q : !q, !q, !q) outs(%q, %stats : !q, !stats)
  return
}

// -----

!q = tensor<?x?x2x32xbf16>
!lse = tensor<?x2x?xf32>
func.func @f(%q: !q, %lse: !lse, %x: tensor<?xf32>) {
  // expected-error @below {{has bias_grad, so it needs bias of rank 1}}
  %r:4 = fa.attention_backward ins(%q, %q, %q : !q, !q, !q) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%q, %q, %q : !q, !q, !q) bias_grad(%x : tensor<?xf32>)
  return
}

// -----

!q = tensor<?x?x2x32xbf16>
!lse = tensor<?x2x?xf32>
func.func @f(%q: !q, %lse: !lse, %x: tensor<2xf32>, %dx: tensor<3xf32>) {
  // expected-error @below {{sinks_grad has size 3, but sinks has 2}}
  %r:4 = fa.attention_backward ins(%q, %q, %q : !q, !q, !q) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%q, %q, %q : !q, !q, !q)
      sinks(%x : tensor<2xf32>) sinks_grad(%dx : tensor<3xf32>)
  return
}

// -----

!q = tensor<?x?x2x32xbf16>
!lse = tensor<?x2x?xf32>
func.func @f(%q: !q, %lse: !lse, %x: tensor<?xf32>) {
  %r:4 = fa.attention_backward ins(%q, %q, %q : !q, !q, !q) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%q, %q, %q : !q, !q, !q) capture_grads(%x : tensor<?xf32>) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    // expected-error @below {{has the number 1, but there are 1 capture_grads}}
    %y = fa.variable 1[%j] = %s
    fa.yield %y : f32
  }
  return
}

// -----

!q = tensor<?x?x2x32xbf16>
!lse = tensor<?x2x?xf32>
func.func @f(%q: !q, %lse: !lse, %x: tensor<?xf32>) {
  %r:4 = fa.attention_backward ins(%q, %q, %q : !q, !q, !q) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%q, %q, %q : !q, !q, !q) capture_grads(%x : tensor<?xf32>) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    // expected-error @below {{expects 1 indices, but has 2}}
    %y = fa.variable 0[%i, %j] = %s
    fa.yield %y : f32
  }
  return
}

// -----

!q = tensor<?x?x2x32xbf16>
!lse = tensor<?x2x?xf32>
func.func @f(%q: !q, %lse: !lse) {
  // expected-error @below {{expects from 1 to 32 parts, each with an LSE and two outs}}
  %r = fa.lse_combine_backward ins(%q : !q) lses(%lse : !lse) grads(%q : !q) outs(%q : !q)
  return
}
