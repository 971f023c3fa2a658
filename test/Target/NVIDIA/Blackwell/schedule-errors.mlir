// RUN: fa-opt %s -split-input-file -verify-diagnostics -fa-build-kernels=target=sm_100a

!t = tensor<?x?x4x256xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 768 columns of tensor memory, but sm_100a has 512}}
  // expected-note @below {{each of 2 groups takes 1 x 128 for scores and 256 for O; use fewer keys, score_stages or groups}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 256, keys = 128, groups = 2>)
  return
}

// -----

!t = tensor<?x?x4x128xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 289 KiB of shared memory, but sm_100a has 227 KiB}}
  // expected-note @below {{stages = 2 would fit}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 256, keys = 128, groups = 2, stages = 3>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 224 registers a thread, but sm_100a leaves its 2 groups 192}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 256, keys = 192, groups = 2, correction = true>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 128 queries, stacked 1 high, in 2 groups, but sm_100a needs 32 queries or more, 1 or 2 groups, and 128 rows in each}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 64, groups = 2>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 2 bands, but sm_100a has at most 2, in one group}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 64, groups = 2, bands = 2, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x512xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has bands = 1 for 512 columns of O, but sm_100a has at most 256 in each}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 32, groups = 1>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 72 keys, but sm_100a needs a multiple of 16 up to 256}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 72, groups = 1>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 96 keys in each group's 2 slices, but sm_100a needs 64, 128 or 256}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 96, groups = 1, slices = 2, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x128xf8E4M3FN>
!o = tensor<?x?x4x128xf16>
func.func @f(%x: !t, %o: !o) {
  // expected-error @below {{schedule has 4 slices in a group, but for FP8 values deeper than 64 sm_100a has at most 2; use 64 queries}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%o : !o)
      schedule(#fa.schedule<queries = 32, keys = 128, groups = 1, slices = 4, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x256xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has staging = 128, but sm_100a stores an O of 256 columns 64 at a time}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 32, groups = 1, staging = 128>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has flush, which sm_100a does not take; leave it out}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 64, groups = 1, flush = true>)
  return
}
