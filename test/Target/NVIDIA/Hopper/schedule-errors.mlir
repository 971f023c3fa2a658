// RUN: fa-opt %s -split-input-file -verify-diagnostics -fa-build-kernels=target=sm_90a

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 1152 threads, but sm_90a has 1024 in a block}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 512, keys = 64, groups = 8>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{a naive schedule on sm_90a needs queries = groups, and keys a multiple of 32}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 4, keys = 48, groups = 4, naive = true>)
  return
}

// -----

!t = tensor<?x?x4x64xf32>
func.func @f(%x: !t) {
  // expected-error @below {{a schedule for f32 has overlap = false, and no slices, abreast, flush, speculate or polynomial}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1>)
  return
}

// -----

!t = tensor<?x?x4x300xf32>
func.func @f(%x: !t) {
  // expected-error @below {{sm_90a has tiled kernels in f32 for depths up to 256 in K and 256 in V, but not 300 and 300; use #fa.schedule<queries = 4, keys = 256, groups = 4, naive = true>}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has staging = 32, but sm_90a needs a multiple of 64}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, staging = 32>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 64 queries in 2 groups, but sm_90a needs a multiple of 64 in each}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 2>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 72 keys, but sm_90a needs a multiple of 16 up to 256}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 72, groups = 1>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 192 registers a thread, but sm_90a leaves its 3 groups 160}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 192, keys = 192, groups = 3>)
  return
}

// -----

!t = tensor<?x?x4x128xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 241 KiB of shared memory, but sm_90a has 227 KiB}}
  // expected-note @below {{stages = 2 would fit}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 128, groups = 2, stages = 3>)
  return
}

// -----

!t = tensor<?x?x4x256xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 401 KiB}}
  // expected-note @below {{use smaller tiles}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 64, groups = 2, query_stages = 4>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule with reduce = none allows splits up to 1, but there are 2; use reduce = workspace}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t) splits(2)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule with reduce = cluster allows splits up to 16, but there are 17}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t) splits(17)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, staging = 0, reduce = cluster>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule packs 2 heads, which does not divide the group size that the types give, 1}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, heads = 2>)
  return
}

// -----

!q = tensor<?x?x3x64xf16>
!k = tensor<?x?x1x64xf16>
func.func @f(%q: !q, %k: !k) {
  // expected-error @below {{schedule packs 3 heads, so it needs staging = 0 or a divisor of 16}}
  %r = fa.attention ins(%q, %k, %k : !q, !k, !k) outs(%q : !q)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, heads = 3>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t, %lengths: tensor<?xi32>, %table: tensor<?x?xi32>) {
  // expected-error @below {{a schedule for ragged, padded, paged or FP8 keys needs producer = true}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      kv_lengths(%lengths : tensor<?xi32>) page_table(%table : tensor<?x?xi32>)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, producer = false>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 2 slices, but sm_90a needs a divisor of the groups}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 32, keys = 64, groups = 1, slices = 2, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x512xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 1 bands, but sm_90a needs a divisor of the groups, and at most 256 columns of O in each}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1>)
  return
}

// -----

!t = tensor<?x?x4x640xf16>
func.func @f(%x: !t) {
  // expected-error @below {{sm_90a has tiled kernels for depths up to 576 in K and 512 in V, but not 640 and 640}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
!f8 = tensor<?x?x4x64xf8E4M3FN>
func.func @f(%x: !t, %y: !f8) {
  // expected-error @below {{schedule has rescale_threshold = 9, but FP8 products allow at most 8}}
  %r = fa.attention ins(%y, %y, %y : !f8, !f8, !f8) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, rescale_threshold = 9>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
!f8 = tensor<?x?x4x64xf8E4M3FN>
func.func @f(%x: !t, %y: !f8) {
  // expected-error @below {{schedule has 48 keys, but sm_90a needs a multiple of 32 up to 256}}
  %r = fa.attention ins(%y, %y, %y : !f8, !f8, !f8) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 48, groups = 1>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
!f8 = tensor<?x?x4x64xf8E4M3FN>
func.func @f(%x: !t, %y: !f8) {
  // expected-error @below {{a schedule for ragged, padded, paged or FP8 keys needs producer = true}}
  %r = fa.attention ins(%y, %y, %y : !f8, !f8, !f8) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, producer = false>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
!v = tensor<?x?x4x128xf16>
func.func @f(%x: !t, %v: !v) {
  // expected-error @below {{a schedule with shared_values needs 16-bit queries, and tiles of K as deep as those of V, which have 128 columns}}
  %r = fa.attention ins(%x, %x, %v : !t, !t, !v) outs(%v : !v)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1,
                            shared_values = true, overlap = false>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{correction and score_stages are for tensor memory, which sm_90a does not have}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 64, groups = 2, correction = true>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has mma_rows = 16, but sm_90a has no choice; leave it out}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, mma_rows = 16>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{sm_90a has no cooperative matrices; leave out open_matrices}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, mma_rows = 16, open_matrices = true>)
  return
}

// -----

!t = tensor<?x?x4x20xf16>
func.func @f(%x: !t, %o: !t) {
  // expected-error @below {{sm_90a has tiled kernels for depths that are a multiple of 8, but not 20}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%o : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1>) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    %narrow = fa.read %x[%b, %j, %h, %h] : !t
    %wide = arith.extf %narrow : f16 to f32
    fa.yield %wide : f32
  }
  return
}
