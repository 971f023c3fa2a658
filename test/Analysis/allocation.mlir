// RUN: fa-opt %s -split-input-file -convert-tile-to-threads | FileCheck %s

// A swizzled buffer starts at a multiple of 8 of its rows, so 256 bytes take the
// room of 1,024. Two slots of 1,024 and their four barriers follow.

// CHECK: fa.shared_bytes = 3104
!small = !fa_tile.buffer<tensor<8x8xf32>, swizzle = 32>
!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
gpu.module @m attributes {fa.target = "sm_90a"} {
  gpu.func @aligns() kernel {
    %0 = fa_tile.alloc : !small
    %1 = fa_tile.channel writer 0 readers 4 : !fa_tile.channel<2 of !b>
    fa_tile.roles warps [4] registers [0] {
      fa_tile.sync warps 4
    }
    gpu.return
  }
}

// -----

// The buffers of a last merge take the place of the channels, but not of their
// barriers: three of 1,024 bytes in place of two.

// CHECK: fa.shared_bytes = 3104
!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
gpu.module @m attributes {fa.target = "sm_90a"} {
  gpu.func @overlays() kernel {
    %0 = fa_tile.alloc overlay : !b
    %1 = fa_tile.alloc overlay : !b
    %2 = fa_tile.alloc overlay : !b
    %3 = fa_tile.channel writer 0 readers 4 : !fa_tile.channel<2 of !b>
    fa_tile.roles warps [4] registers [0] {
      fa_tile.sync warps 4
    }
    gpu.return
  }
}
