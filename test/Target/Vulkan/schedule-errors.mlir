// RUN: fa-opt %s -split-input-file -verify-diagnostics -fa-build-kernels=target=vulkan

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has 24 queries, but its 1 groups need a multiple of 16 with subgroups of 32}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 24, keys = 32, groups = 1, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule has mma_rows = 32, but vulkan has 8, 16}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 32, groups = 1, mma_rows = 32, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
!fp8 = tensor<?x?x4x64xf8E4M3FN>
func.func @f(%x: !t, %k: !fp8) {
  // expected-error @below {{cooperative matrices do not load FP8; leave out mma_rows}}
  %r = fa.attention ins(%x, %k, %k : !t, !fp8, !fp8) outs(%x : !t)
      schedule(#fa.schedule<queries = 64, keys = 32, groups = 1, mma_rows = 16, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x128xf16>
func.func @f(%x: !t) {
  // expected-error @below {{schedule needs 68 KiB of shared memory, but vulkan has 64 KiB}}
  // expected-note @below {{stages = 1 would fit}}
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      schedule(#fa.schedule<queries = 16, keys = 64, groups = 1, producer = false, staging = 0>)
  return
}

// -----

!t = tensor<?x?x4x64xf16>
func.func @f(%x: !t) {
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      // expected-error @below {{a schedule with open_matrices has mma_rows}}
      schedule(#fa.schedule<queries = 64, keys = 32, groups = 1, open_matrices = true>)
  return
}
