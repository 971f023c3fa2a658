// RUN: fa-opt %s -convert-tile-to-threads | FileCheck %s

// A thread holds two rows of four columns, and a row lies in four lanes.
#tile = #fa_tile.layout<registers = [2 * (0, 1), 2 * (8, 0), 2 * (0, 8)],
                        lanes = [4 * (0, 2), 8 * (1, 0)], warps = [4 * (16, 0)]>
#rows = #fa_tile.layout<registers = [2 * (8, 0)],
                        lanes = [4 * (0, 0), 8 * (1, 0)], warps = [4 * (16, 0)]>
!tile = tensor<64x16xf32, #tile>
!rows = tensor<64x1xf32, #rows>
!buffer = !fa_tile.buffer<tensor<64x16xf32>, swizzle = 64>

gpu.module @m attributes {fa.target = "sm_90a"} {
  // A row's maximum takes two exchanges, and a broadcast none.

  // CHECK-LABEL: gpu.func @reduces
  // CHECK-COUNT-2: gpu.shuffle xor %{{.*}}, %c1_i32
  // CHECK-COUNT-2: gpu.shuffle xor %{{.*}}, %c2_i32
  //     CHECK-NOT: gpu.shuffle
  //         CHECK: vector.shuffle {{.*}} [0, 0, 1, 1, 0, 0, 1, 1]
  gpu.func @reduces() kernel {
    fa_tile.roles warps [4] registers [0] {
      %x = arith.constant dense<1.0> : !tile
      %max = fa_tile.reduce max %x along 1 : !tile
      %all = fa_tile.broadcast %max along 1 : !rows -> !tile
    }
    gpu.return
  }

  // Each register gets the approximate instruction.

  // CHECK-LABEL: gpu.func @approximates
  // CHECK-COUNT-2: ex2.approx
  //     CHECK-NOT: ex2.approx
  gpu.func @approximates() kernel {
    fa_tile.roles warps [4] registers [0] {
      %x = arith.constant dense<1.0> : !rows
      %y = math.exp2 %x : !rows
    }
    gpu.return
  }

  // Neighbouring columns move together.

  // CHECK-LABEL: gpu.func @moves_runs
  // CHECK-COUNT-4: llvm.load {{.*}} !llvm.ptr<3> -> vector<2xf32>
  //     CHECK-NOT: llvm.load
  // CHECK-COUNT-4: llvm.store {{.*}} vector<2xf32>, !llvm.ptr<3>
  //     CHECK-NOT: llvm.store
  gpu.func @moves_runs() kernel {
    %buffer = fa_tile.alloc : !buffer
    fa_tile.roles warps [4] registers [0] {
      %x = fa_tile.read %buffer : !buffer -> !tile
      fa_tile.write %x, %buffer : !tile, !buffer
    }
    gpu.return
  }

  // A vote takes in the thread's registers first, and then the lanes.

  // CHECK-LABEL: gpu.func @votes
  //       CHECK: {{ori|reduction}}
  //       CHECK: vote
  //   CHECK-NOT: vote.
  gpu.func @votes() kernel {
    fa_tile.roles warps [4] registers [0] {
      %x = arith.constant dense<true> : tensor<64x1xi1, #rows>
      %any = fa_tile.any %x : tensor<64x1xi1, #rows>
    }
    gpu.return
  }
}
