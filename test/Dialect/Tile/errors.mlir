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

// expected-error @below {{expected a swizzle of 16, 32, 64 or 128 bytes}}
!t = !fa_tile.buffer<tensor<8x64xf16>, swizzle = 8>

// -----

// expected-error @below {{expected a tile of floats with a multiple of 8 rows}}
!t = !fa_tile.buffer<tensor<4x64xf16>, swizzle = 128>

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
func.func @f(%x: !f, %i: i32) {
  %t = fa.argument "k" : tensor<?x?x1x32xf32>
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x32xf32>
  %y = fa_tile.view %s[%i] : !v
  // expected-error @below {{expects a view times a transposed view}}
  %r = fa_tile.dot %x, transposed %y : (!f, !v) -> !f
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<32x32xf32>, swizzle = 128>
func.func @f(%x: !b) {
  // expected-error @below {{expects a fragment that lies within its buffer}}
  %r = fa_tile.read %x {row = 25} : !b -> !f
  return
}

// -----

!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
func.func @f(%s: !fa.sequence, %i: i32) {
  // expected-error @below {{expects its sequence to come from 'fa.sequence'}}
  %r = fa_tile.fetch %s[%i] slots 2 : !b
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<32x32xf32>, swizzle = 128>
func.func @f(%x: !f, %y: !b, %i: i32) {
  %t = fa.argument "out" : tensor<?x?x1x32xf32>
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x32xf32>
  // expected-error @below {{expects whole rows in each warp, and a staging buffer with all rows}}
  fa_tile.store %x, %s[%i] through %y : !b from !f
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

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!v = !fa_tile.view<tensor<32x32xf32>>
func.func @f(%x: !f, %y: !v) {
  // expected-error @below {{expects its views to come from 'fa_tile.view'}}
  %r = fa_tile.dot %x, %y : (!f, !v) -> !f
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
func.func @f(%x: !f, %i: i32) {
  %t = fa.argument "out" : tensor<?x?x1x32xf32>
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x32xf32>
  // expected-error @below {{expects a part of f32, and a maximum and a sum for each of its rows}}
  fa_tile.reduce_scatter %x, %x, %x partition %i of %i into %s[%i] : !f, !f
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
func.func @f(%x: !f, %y: !b, %i: i32) {
  %t = fa.argument "out" : tensor<?x?x2x32xf32>
  %s = fa.sequence %t[%i, %i] {heads = 2 : i32} : tensor<?x?x2x32xf32>
  // expected-error @below {{expects each warp to hold all heads of its positions}}
  fa_tile.store %x, %s[%i] through %y : !b from !f
  return
}

// -----

!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
!c = !fa_tile.channel<2 of !b>
func.func @f(%i: i32) {
  %t = fa.argument "k" : tensor<?x?x1x32xf32>
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x32xf32>
  %c = fa_tile.channel writer 8 readers 8 {gatherers = 4} : !c
  // expected-error @below {{expects gatherers for pages, and a length for gatherers}}
  fa_tile.commit %s[%i] to %c : !c
  return
}

// -----

!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
!c = !fa_tile.channel<2 of !b>
func.func @f(%i: i32) {
  %table = fa.argument "page_table" : tensor<?x?xi32>
  %t = fa.argument "k" : tensor<?x?x1x32xf32>
  %s = fa.sequence %t[%i, %i] start %i length %i pages(%table : tensor<?x?xi32>) : tensor<?x?x1x32xf32>
  %c = fa_tile.channel writer 8 readers 8 : !c
  // expected-error @below {{expects gatherers for pages, and a length for gatherers}}
  fa_tile.commit %s[%i] to %c : !c
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
func.func @f(%x: tensor<8x32xf16, #l>) {
  // expected-error @below {{expects elements of 'f32', but has 'f16'}}
  %r = fa_tile.exp2 %x polynomial 25 : tensor<8x32xf16, #l>
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
func.func @f(%x: tensor<8x32xf32, #l>) {
  // expected-error @below {{expects each thread to keep its elements, as a multiple of 4 FP8s}}
  %r = fa_tile.narrow %x : tensor<8x32xf32, #l> -> tensor<8x32xf8E4M3FN, #l>
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
#m = #fa_tile.layout<registers = [], lanes = [8 * (0, 1)], warps = [32 * (1, 0)]>
func.func @f(%x: tensor<8x32xf32, #l>) {
  // expected-error @below {{expects layouts that differ only in where threads are}}
  %r = fa_tile.cast %x : tensor<8x32xf32, #l> -> tensor<32x8xf32, #m>
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!i = tensor<8x32xi32, #l>
func.func @f(%i: !i) {
  %t = fa.argument "bias" : tensor<?x?xf32>
  // expected-error @below {{expects an 'fa.argument', and for each of its dimensions i32s in the result's layout}}
  %r = fa_tile.gather %t[%i] : (tensor<?x?xf32>, !i) -> tensor<8x32xf32, #l>
  return
}

// -----

!from = !fa_tile.buffer<tensor<32x64xf8E4M3FN>, swizzle = 64>
func.func @f(%x: !from) {
  // expected-error @below {{expects a multiple of 16 rows of FP8, and to make them 16 bits wide or to transpose them}}
  %r = fa_tile.convert %x slots 2 : !from -> !from
  return
}

// -----

!from = !fa_tile.buffer<tensor<32x64xf8E4M3FN>, swizzle = 64>
!channel = !fa_tile.channel<2 of !fa_tile.buffer<tensor<32x64xf16>, swizzle = 128>>
func.func @f(%x: !from) {
  %c = fa_tile.channel writer 0 readers 4 : !channel
  // expected-error @below {{expects a channel with converters}}
  fa_tile.fill %x to %c : !from, !channel
  return
}

// -----

#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
func.func @f(%x: tensor<8x32xf8E4M3FN, #l>) {
  // expected-error @below {{expects a multiple of 4 elements in each thread}}
  %r = fa_tile.saturated %x : tensor<8x32xf8E4M3FN, #l>
  return
}

// -----

#l = #fa_tile.layout<registers = [4 * (0, 32)], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
func.func @f(%x: tensor<8x128xf16, #l>) {
  // expected-error @below {{expects elements of 'f8E4M3FN', but has 'f16'}}
  %r = fa_tile.saturated %x : tensor<8x128xf16, #l>
  return
}

// -----

// expected-error @below {{expected from 1 to 16384 rows, and columns}}
!t = !fa_tile.buffer<tensor<8x9223372036854775807xf32>, swizzle = 128>

// -----

// The parser makes a type of `fa`, which nothing here names.
func.func @f(%i: i32, %c: !fa_tile.channel<2 of !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>>) {
  // expected-error @below {{use of undeclared SSA value name}}
  fa_tile.commit %s[%i] to %c : !fa_tile.channel<2 of !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>>
  return
}
