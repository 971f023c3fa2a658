//===- Transpose.cpp - Transposing a buffer of FP8 ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// An FP8 wgmma sums along the rows of both operands, so V must be transposed.
// ldmatrix transposes pairs of bytes: lane 4g + c gets columns 2g and 2g + 1 of
// rows 2c and 2c + 1. Sorting the bytes of two such matrices by column gives a
// register with rows 2c, 2c + 1, 2c + 8 and 2c + 9 of one column, which is the
// order in which a lane holds its weights.

#include "Hopper.h"
#include "Ptx.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

/// What a warp transposes at a time.
constexpr int64_t kBlockRows = 32, kBlockColumns = 16;
/// Selectors of `prmt`.
constexpr int64_t kEvenBytes = 0x6420, kOddBytes = 0x7531;

void nvidia::buildTranspose(IRBuilder &b, Value source, tile::BufferType from,
                            Value target, tile::BufferType to, Value warp,
                            int64_t warps) {
  Int lane = Int(b, getPtxEmitter().pin(b, getLane(b))) % kLanes;
  // A stored matrix takes even columns from half of the lanes and odd ones from
  // the others, so that its rows lie in different banks.
  Int flip = lane / 16 * (kEvenBytes ^ kOddBytes);
  Int selectors[] = {flip ^ kEvenBytes, flip ^ kOddBytes};
  Int targetRow = lane % 8 * 2 + ((lane / 4 ^ lane / 8) & 1);
  Int targetByte = lane / 16 * 16;

  int64_t down = from.getRows() / kBlockRows,
          blocks = down * (from.getColumns() / kBlockColumns);
  auto getRow = [&](Int block) { return block % down * kBlockRows; };
  auto getColumn = [&](Int block) { return block / down * kBlockColumns; };
  auto load = [&](Int block) {
    return loadMatrices(b, source, from, getRow(block) + lane, getColumn(block),
                        /*transposed=*/true);
  };
  auto store = [&](Int block, ArrayRef<Value> matrices) {
    SmallVector<Value> sorted;
    for (size_t pair : {0, 2})
      for (Int selector : selectors)
        sorted.push_back(
            callIntrinsic(b, "llvm.nvvm.prmt", b.getI32Type(),
                          {matrices[pair], matrices[pair + 1], selector}));
    Value address = to.getLayout().getOffset(getColumn(block) + targetRow,
                                             getRow(block) + targetByte) +
                    target;
    InlinePtx ptx(b);
    std::string at = ptx.reads(address);
    ptx.build(
        llvm::formatv("stmatrix.sync.aligned.m8n8.x4.shared.b16 [{0}], {{{1}};",
                      at, ptx.reads(sorted)));
  };
  // ptxas moves no load above a store, and beside products a load is slow. So
  // where few warps share the work, each starts a block ahead.
  int64_t rounds = blocks / warps, ahead = warps < kGroupWarps;
  auto getBlock = [&](int64_t round) { return Int(b, warp) + round * warps; };
  SmallVector<SmallVector<Value>> loaded;
  for (int64_t round : llvm::seq(rounds + ahead)) {
    if (round < rounds)
      loaded.push_back(load(getBlock(round)));
    if (round >= ahead)
      store(getBlock(round - ahead), loaded[round - ahead]);
  }
  if (int64_t rest = blocks % warps)
    buildIf(b, Int(b, warp) < rest,
            [&] { store(getBlock(rounds), load(getBlock(rounds))); });
}
