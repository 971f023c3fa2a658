// RUN: fa-opt %s -split-input-file -verify-diagnostics -fa-build-kernels=target=gfx942

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{a schedule for gfx942 needs producer = false}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 64, groups = 1>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 64 queries in 1 slices, but gfx942 needs a multiple of 32 rows of one slice in each of its 4 waves}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 48 keys, but gfx942 needs a multiple of 32}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 48, groups = 1, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x256xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 272 registers a lane, but gfx942 leaves its waves 256}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 256, keys = 32, groups = 2, turns = false, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x128xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 128 KiB of shared memory, but gfx942 has 64 KiB}}
  // expected-note @below {{stages = 1 would fit}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 128, groups = 1, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has mma_rows = 8, but gfx942 has 16, 32}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 128, keys = 64, groups = 1, mma_rows = 8, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{a schedule for gfx942 needs turns = false, unless it has two groups, two stages and overlap}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 256, keys = 64, groups = 2, overlap = false, producer = false, staging = 0>)
  return
}
