// RUN: fa-opt %s -split-input-file -verify-diagnostics

// expected-error @below {{expected digits of size 2 or more, for 4096 lanes at most}}
#l = #fa_tile.layout<registers = [], lanes = [0 * (0, 1)], warps = []>

// -----

// expected-error @below {{layout has digits that overlap or leave gaps}}
#l = #fa_tile.layout<registers = [2 * (0, 1)], lanes = [32 * (0, 1)], warps = []>

// -----

// expected-error @below {{expected a role from 0 and a stage from -16 to 1}}
#p = #fa_tile.place<role = 0, stage = 2, order = 0>

// -----

// expected-error @below {{expected a swizzle of 32, 64 or 128 bytes}}
!t = !fa_tile.buffer<tensor<8x64xf16>, swizzle = 16>

// -----

// expected-error @below {{expected a tile of floats in whole panels}}
!t = !fa_tile.buffer<tensor<8x48xf16>, swizzle = 128>

// -----

// expected-error @below {{expected from 1 to 16 slots}}
!t = !fa_tile.channel<0 of !fa_tile.buffer<tensor<8x64xf16>, swizzle = 128>>

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
func.func @f() {
  // expected-error @below {{expects elements of 'i32', but has 'f32'}}
  %r = fa_tile.iota 0 : !f
  return
}

// -----

func.func @f(%x: tensor<8x8xf32>) {
  // expected-error @below {{expected a fragment and one of its axes}}
  %r = fa_tile.reduce max %x along 1 : tensor<8x8xf32>
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
func.func @f(%x: !f) {
  // expected-error @below {{expects the axis to lie within a warp}}
  %r = fa_tile.reduce max %x along 0 : !f
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
func.func @f(%x: !f) {
  // expected-error @below {{expects its source in the layout of the reduced result}}
  %r = fa_tile.broadcast %x along 1 : !f -> !f
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
func.func @f(%x: !f) {
  // expected-error @below {{expects elements of 'i1', but has 'f32'}}
  %r = fa_tile.any %x : !f
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
func.func @f(%x: !b) {
  // expected-error @below {{has shapes that do not form a product}}
  %r = fa_tile.mma %x, %x : (!b, !b) -> !fa_tile.pending<!f>
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<32x32xf32>, swizzle = 128>
func.func @f(%x: !f, %y: !b) {
  // expected-error @below {{expects a fragment of its addend's type as result}}
  %r = fa_tile.mma %x, %y : (!f, !b) -> !fa_tile.pending<tensor<8x32xf32>>
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!v = !fa_tile.view<tensor<32x32xf32>>
func.func @f(%x: !f, %y: !v) {
  // expected-error @below {{expects a view times a transposed view}}
  %r = fa_tile.dot %x, transposed %y : (!f, !v) -> !f
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<32x32xf32>, swizzle = 128>
func.func @f(%x: !b) {
  // expected-error @below {{expects a fragment of its buffer's shape}}
  %r = fa_tile.read %x : !b -> !f
  return
}

// -----

!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
func.func @f(%t: tensor<?x?x1x32xf32>, %i: i32) {
  // expected-error @below {{expects an 'fa.argument' of rank 4 with a static depth}}
  %r = fa_tile.fetch %t[%i, %i, %i] slots 2 : tensor<?x?x1x32xf32> -> !b
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<32x32xf32>, swizzle = 128>
func.func @f(%x: !f, %y: !b, %i: i32) {
  %t = fa.argument "out" : tensor<?x?x1x32xf32>
  // expected-error @below {{expects whole rows in each warp, and a staging buffer with all rows}}
  fa_tile.store %x, %t[%i, %i, %i] through %y : !b from !f to tensor<?x?x1x32xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{expects 1 to 32 warps and a register count per role}}
  fa_tile.roles warps [4, 4] registers [0] {^bb0:}
  return
}

// -----

func.func @f() {
  // expected-error @below {{expects one region, or one per role}}
  fa_tile.roles warps [4] registers [0] {^bb0:}, {^bb0:}
  return
}

// -----

!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
func.func @f(%c: !fa_tile.channel<2 of !b>) {
  // expected-error @below {{expects its channel to come from 'fa_tile.channel'}}
  fa_tile.acquire %c : !fa_tile.channel<2 of !b>
  return
}
