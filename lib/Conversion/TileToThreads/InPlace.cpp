//===- InPlace.cpp - Filling a buffer from a tensor as it is --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The elements pass through registers one by one, so they may lie anywhere, and
// are padded, widened or split on the way. Each thread writes words.

#include "../Common/StandIns.h"
#include "Rows.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

/// Builds `sequence` in the caller's own tensor.
static Value buildGiven(IRBuilder &b, SequenceOp sequence) {
  auto standIn = sequence.getTensor().getDefiningOp<ArgumentOp>();
  IRMapping mapping;
  mapping.map(sequence.getTensor(),
              ArgumentOp::create(b, getGivenType(sequence), standIn.getName(),
                                 ArrayAttr()));
  return b.clone(*sequence, mapping)->getResult(0);
}

/// Builds the bits that the tile of `sequence` has in `column`.
static Int loadBits(IRBuilder &b, SequenceOp sequence, const GlobalRows &rows,
                    Int address, Int column) {
  Type type = sequence.getElementType();
  Value element;
  if (getGivenType(sequence).getElementType() == type) {
    element = rows.load(address, column);
  } else {
    element = rows.loadWide(address, column);
    Operation *standIn = sequence.getTensor().getDefiningOp();
    if (auto piece = standIn->getAttrOfType<IntegerAttr>(kPieceAttrName))
      element = splitElement(b, element)[piece.getValue().urem(kF32Pieces)];
    element = convertFloat(b, element, type);
  }
  element = b.createOrFold<arith::BitcastOp>(
      b.getIntegerType(8 * getBytes(type)), element);
  if (!element.getType().isInteger(32))
    element = arith::ExtUIOp::create(b, b.getI32Type(), element);
  return (column < rows.getColumns()).select(element, column.like(0));
}

void fa::fillInPlace(IRBuilder &b, const Thread &thread, CommitOp op,
                     Int buffer, Int warp, int64_t warps) {
  // The loads that a thread has in flight, and the most threads to a row.
  constexpr int64_t kLoads = 8, kSharers = 8;
  auto sequence = op.getSequence().getDefiningOp<SequenceOp>();
  BufferType type = op.getChannel().getType().getBuffer();
  GlobalRows rows(b, thread, buildGiven(b, sequence), op.getRow(),
                  type.getRows());
  int64_t bytes = type.getElementBytes(), packed = 4 / bytes,
          words = type.getColumns() / packed,
          sharers = std::gcd(std::gcd(words, kSharers), thread.lanes),
          batch = std::gcd(words / sharers, kLoads / packed),
          passRows = warps * thread.lanes / sharers;
  Int id = warp * thread.lanes +
           Int(b, thread.emitter.pin(b, thread.lane)) % thread.lanes;
  auto repeat = [&](int64_t count, function_ref<void(Int)> body) {
    buildFor(b, id.like(0), id.like(count), {}, [&](Int index, ValueRange) {
      body(index);
      return SmallVector<Value>();
    });
  };
  auto fillBatch = [&](Int row, Int address, Int first) {
    SmallVector<Int> all;
    for (int64_t index : llvm::seq(batch)) {
      Int column = (first + index * sharers) * packed, word = id.like(0);
      for (int64_t part : llvm::seq(packed))
        word = word | loadBits(b, sequence, rows, address, column + part) *
                          (int64_t{1} << (8 * bytes * part));
      all.push_back(word);
    }
    for (auto [index, word] : llvm::enumerate(all)) {
      Int byte = (first + static_cast<int64_t>(index) * sharers) * 4;
      thread.emitter.store(b, Space::Shared,
                           buffer + type.getLayout().getOffset(row, byte),
                           word);
    }
  };
  repeat(llvm::divideCeilSigned(type.getRows(), passRows), [&](Int pass) {
    Int row = pass * passRows + id / sharers;
    buildIf(b, row < type.getRows(), [&] {
      Int address = rows.getAddress(row);
      repeat(words / sharers / batch, [&](Int index) {
        fillBatch(row, address, index * (batch * sharers) + id % sharers);
      });
    });
  });
}
