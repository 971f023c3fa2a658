// RUN: fa-opt %s -split-input-file -verify-diagnostics -fa-build-kernels=target=apple-m5

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{a schedule for apple-m5 needs producer = false}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 32, groups = 4>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 32 queries, but apple-m5 needs a multiple of 16 in each of its 4 simdgroups}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 32, keys = 32, groups = 4, turns = false, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 24 keys, but apple-m5 needs a multiple of 16}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 24, groups = 4, turns = false, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{a schedule for apple-m5 needs slices = 1 and turns = false}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 32, groups = 2, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x128xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 34 KiB of shared memory, but apple-m5 has 32 KiB}}
  // expected-note @below {{stages = 1 would fit}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 32, groups = 4, turns = false, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x160xf32>
func.func @f(%x: !t) {
  // expected-error @below {{apple-m5 has tiled kernels in f32 for depths up to 128 in K and 128 in V, but not 160 and 160; use #fa.schedule}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 32, groups = 4, turns = false, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x272xf16>
func.func @f(%x: !t) {
  // expected-error @below {{apple-m5 has tiled kernels for depths up to 256 in K and 256 in V, but not 272 and 272}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 16, groups = 4, turns = false, producer = false, staging = 0>)
  return
}
