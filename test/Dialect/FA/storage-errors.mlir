// RUN: fa-opt %s -split-input-file -verify-diagnostics

!t = tensor<?x4x64xf16>
func.func @f(%x: !t, %q_offsets: tensor<?xi32>, %q_lengths: tensor<?xi32>) {
  // expected-error @below {{has q_lengths, but q_offsets already give them}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      q_offsets(%q_offsets : tensor<?xi32>) q_lengths(%q_lengths : tensor<?xi32>)
  return
}

// -----

!t = tensor<?x4x64xf16>
func.func @f(%x: !t, %kv_offsets: tensor<?xi32>, %kv_lengths: tensor<?xi32>) {
  // expected-error @below {{has kv_offsets, which go with none of kv_lengths, kv_starts and page_table}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      kv_offsets(%kv_offsets : tensor<?xi32>) kv_lengths(%kv_lengths : tensor<?xi32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %kv_starts: tensor<?xi32>, %page_table: tensor<?x?xi32>) {
  // expected-error @below {{has kv_starts, but a paged sequence starts with its first page}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      kv_starts(%kv_starts : tensor<?xi32>) page_table(%page_table : tensor<?x?xi32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %kv_starts: tensor<?xi32>) {
  // expected-error @below {{needs kv_lengths with kv_starts or a page_table}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      kv_starts(%kv_starts : tensor<?xi32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %page_table: tensor<?x?xi32>) {
  // expected-error @below {{needs kv_lengths with kv_starts or a page_table}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      page_table(%page_table : tensor<?x?xi32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %q_offsets: tensor<?xi32>) {
  // expected-error @below {{q must be [total, heads, depth], but has rank 4}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      q_offsets(%q_offsets : tensor<?xi32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %kv_offsets: tensor<?xi32>) {
  // expected-error @below {{k must be [total, heads, depth], but has rank 4}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      kv_offsets(%kv_offsets : tensor<?xi32>)
  return
}

// -----

!t = tensor<?x4x64xf16>
!lse = tensor<?x4x?xf32>
func.func @f(%x: !t, %lse: !lse, %offsets: tensor<?xi32>) {
  // expected-error @below {{lse must be [heads, total] of f32}}
  %r:2 = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x, %lse : !t, !lse)
      q_offsets(%offsets : tensor<?xi32>) kv_offsets(%offsets : tensor<?xi32>)
  return
}

// -----

!t = tensor<?x4x64xf16>
func.func @f(%x: !t, %q_offsets: tensor<3xi32>, %kv_offsets: tensor<4xi32>) {
  // expected-error @below {{kv_offsets has batch size 3, but q_offsets has 2}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      q_offsets(%q_offsets : tensor<3xi32>) kv_offsets(%kv_offsets : tensor<4xi32>)
  return
}

// -----

!t = tensor<2x?x4x64xf16>
func.func @f(%x: !t, %kv_lengths: tensor<3xi32>) {
  // expected-error @below {{kv_lengths has batch size 3, but q has 2}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      kv_lengths(%kv_lengths : tensor<3xi32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{attribute 'splits' failed to satisfy constraint}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      splits(129)
  return
}
