// RUN: fa-opt %s -split-input-file -verify-diagnostics

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{needs the mask #fa.documents and the operand documents together}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      mask(#fa.and<#fa.causal, #fa.not<#fa.documents>>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %m: tensor<?x?xi1>) {
  // expected-error @below {{needs the mask #fa.dense and the operand dense_mask together}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      mask(#fa.causal) dense_mask(%m : tensor<?x?xi1>)
  return
}

// -----

!t = tensor<?x4x64xf16>
!n = tensor<?xi32>
func.func @f(%x: !t, %n: !n, %ids: tensor<?x?xi32>) {
  // expected-error @below {{has kv_offsets, so documents must be [total_kv]}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      q_offsets(%n : !n) kv_offsets(%n : !n)
      mask(#fa.documents) documents(%ids : tensor<?x?xi32>)
  return
}

// -----

!t = tensor<2x?x4x64xf16>
func.func @f(%x: !t, %ids: tensor<3x?xi32>) {
  // expected-error @below {{documents has batch size 3, but q has 2}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      mask(#fa.documents) documents(%ids : tensor<3x?xi32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %s: tensor<3xf32>) {
  // expected-error @below {{sinks has head count 3, but q has 4}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      sinks(%s : tensor<3xf32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %s: tensor<?x3xf32>) {
  // expected-error @below {{alibi_slopes has head count 3, but q has 4}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      alibi_slopes(%s : tensor<?x3xf32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %s: tensor<3xf32>) {
  // expected-error @below {{v_scale has head count 3, but k has 4}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      v_scale(%s : tensor<3xf32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
!f8 = tensor<?x?x4x64xf8E4M3FN>
func.func @f(%x: !t, %y: !f8) {
  // expected-error @below {{out must hold bf16, f16 or f32, but holds 'f8E4M3FN'}}
  %r = fa.attention ins(%y, %y, %y : !f8, !f8, !f8) outs(%y : !f8)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
!f8 = tensor<?x?x4x64xf8E4M3FN>
func.func @f(%x: !t, %y: !f8) {
  // expected-error @below {{k holds 'f16', but q holds 'f8E4M3FN'}}
  %r = fa.attention ins(%y, %x, %x : !f8, !t, !t) outs(%x : !t)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
!f8 = tensor<?x?x4x64xf8E4M3FN>
func.func @f(%x: !t, %y: !f8) {
  // expected-error @below {{v holds 'f16', but k holds 'f8E4M3FN'}}
  %r = fa.attention ins(%x, %y, %x : !t, !f8, !t) outs(%x : !t)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{expects its score function to take an f32 and 4 i32 arguments (batch, head, query, key)}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      score {
  ^bb0(%s: f32):
    fa.yield %s : f32
  }
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{expects its score function to end with 'fa.yield' of 'f32'}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    fa.yield %j : i32
  }
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %m: tensor<?x?xi1>) {
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t) where {
  ^bb0(%b: i32, %h: i32, %i: i32, %j: i32):
    // expected-error @below {{expects 2 indices, but has 1}}
    %visible = fa.read %m[%j] : tensor<?x?xi1>
    fa.yield %visible : i1
  }
  return
}

// -----

func.func @f() {
  // expected-error @below {{expects parent op to be one of 'fa.attention, fa.attention_backward'}}
  %row = fa.index row
  return
}

// -----

// expected-error @below {{expected a positive size of chunk, but it is 0}}
#a = #fa.chunked<0>
