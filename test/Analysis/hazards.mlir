// RUN: fa-opt %s -split-input-file -convert-tile-to-threads | FileCheck %s

// In lockstep, one meeting lands the next slot of every channel, and ends all
// reads of released ones. Ops that are far apart share it too.

// CHECK-LABEL: gpu.func @shares
//   CHECK-NOT: s.barrier
//       CHECK: scf.for
//       CHECK:   s.barrier
//   CHECK-NOT: s.barrier
//       CHECK: gpu.return
!b = !fa_tile.buffer<tensor<64x32xbf16>, swizzle = 64>
!c = !fa_tile.channel<2 of !b>
gpu.module @m attributes {fa.target = "gfx950"} {
  gpu.func @shares() kernel {
    %k = fa_tile.channel writer 0 readers 4 : !c
    %v = fa_tile.channel writer 0 readers 4 : !c
    fa_tile.roles warps [4] registers [0] {
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %n = fa.parameter "k.size1" -> i32
      %t = fa.argument "k" : tensor<?x?x1x32xbf16>
      %s = fa.sequence %t[%zero, %zero] : tensor<?x?x1x32xbf16>
      fa_tile.acquire %k : !c
      fa_tile.commit %s[%zero] to %k : !c
      fa_tile.acquire %v : !c
      fa_tile.commit %s[%zero] to %v : !c
      scf.for %i = %zero to %n step %one : i32 {
        %0 = fa_tile.wait %k : !c
        fa_tile.acquire %k : !c
        fa_tile.commit %s[%i] to %k : !c
        fa_tile.release %k : !c
        %1 = fa_tile.wait %v : !c
        fa_tile.acquire %v : !c
        fa_tile.commit %s[%i] to %v : !c
        fa_tile.release %v : !c
      }
    }
    gpu.return
  }
}

// -----

// A slot that was released on any path, here in the trip before and under a
// condition, needs a meeting before it is overwritten.

// CHECK-LABEL: gpu.func @paths
//       CHECK: scf.for
//       CHECK:   s.barrier
//       CHECK:   global.load.lds
//       CHECK:   s.barrier
//   CHECK-NOT: s.barrier
//       CHECK: gpu.return
!b = !fa_tile.buffer<tensor<64x32xbf16>, swizzle = 64>
!c = !fa_tile.channel<1 of !b>
gpu.module @m attributes {fa.target = "gfx950"} {
  gpu.func @paths() kernel {
    %k = fa_tile.channel writer 0 readers 4 : !c
    fa_tile.roles warps [4] registers [0] {
      %zero = arith.constant 0 : i32
      %one = arith.constant 1 : i32
      %n = fa.parameter "k.size1" -> i32
      %t = fa.argument "k" : tensor<?x?x1x32xbf16>
      %s = fa.sequence %t[%zero, %zero] : tensor<?x?x1x32xbf16>
      scf.for %i = %zero to %n step %one : i32 {
        fa_tile.acquire %k : !c
        fa_tile.commit %s[%i] to %k : !c
        %isLater = arith.cmpi sgt, %i, %zero : i32
        scf.if %isLater {
          %0 = fa_tile.wait %k : !c
          fa_tile.release %k : !c
        }
      }
    }
    gpu.return
  }
}

// -----

// A merge that has read an overlay must be over before any slot is filled.

// CHECK-LABEL: gpu.func @overlay
//       CHECK: llvm.load
//       CHECK: s.barrier
#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1), 2 * (1, 0)], warps = [4 * (2, 0)]>
!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
!c = !fa_tile.channel<2 of !b>
gpu.module @m attributes {fa.target = "gfx950"} {
  gpu.func @overlay() kernel {
    %merge = fa_tile.alloc overlay : !b
    %k = fa_tile.channel writer 0 readers 4 : !c
    fa_tile.roles warps [4] registers [0] {
      %x = fa_tile.read %merge : !b -> tensor<8x32xf32, #l>
      fa_tile.acquire %k : !c
    }
    gpu.return
  }
}

// -----

// One fence keeps the copy engine behind all of a thread's reads so far. A slot
// that it has not read needs none, nor one that a converter overwrites.

// CHECK-LABEL: gpu.func @fences
//   CHECK-NOT: fence.proxy
//       CHECK: llvm.load
//       CHECK: nvvm.fence.proxy
//   CHECK-NOT: fence.proxy
//       CHECK: gpu.return
#l = #fa_tile.layout<registers = [], lanes = [32 * (0, 1)], warps = [8 * (1, 0)]>
!f = tensor<8x32xf32, #l>
!b = !fa_tile.buffer<tensor<8x32xf32>, swizzle = 128>
!c = !fa_tile.channel<2 of !b>
gpu.module @m attributes {fa.target = "sm_90a"} {
  gpu.func @fences() kernel {
    %unread = fa_tile.channel writer 0 readers 8 : !c
    %first = fa_tile.channel writer 0 readers 8 : !c
    %second = fa_tile.channel writer 0 readers 8 : !c
    %converted = fa_tile.channel writer 0 readers 8 {converters = 4} : !c
    fa_tile.roles warps [8] registers [0] {
      %0 = fa_tile.wait %unread : !c
      fa_tile.release %unread : !c
      %1 = fa_tile.wait %first : !c
      %2 = fa_tile.wait %second : !c
      %x = fa_tile.read %1 : !b -> !f
      %y = fa_tile.read %2 : !b -> !f
      fa_tile.release %first : !c
      fa_tile.release %second : !c
      %3 = fa_tile.wait %converted : !c
      %z = fa_tile.read %3 : !b -> !f
      fa_tile.release %converted : !c
    }
    gpu.return
  }
}
