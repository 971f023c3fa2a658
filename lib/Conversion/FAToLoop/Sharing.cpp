//===- Sharing.cpp - What heads and sequences have in common --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Sharing.h"

using namespace mlir;
using namespace mlir::fa;

static std::string getTensorName(AttentionOpInterface op, ReadOp read) {
  SmallVector<NamedOperand> operands = op.getNamedOperands();
  return llvm::find_if(operands,
                       [&](const NamedOperand &each) {
                         return each.value == read.getTensor();
                       })
      ->name;
}

/// Returns 0 in the calls in which `position`, which is below `count`, only
/// picks among equal elements of tensors.
static Formula getVariety(AttentionOpInterface op, Value position,
                          const Formula &count) {
  if (position.use_empty())
    return 0;
  Guard isSame;
  for (OpOperand &use : position.getUses()) {
    auto read = dyn_cast<ReadOp>(use.getOwner());
    if (!read)
      return 1;
    std::string name = getTensorName(op, read);
    unsigned dim =
        use.getOperandNumber() - read.getIndices().getBeginOperandIndex();
    Formula size = Formula::size(name, dim);
    isSame &=
        Formula::stride(name, dim) == 0 &&
        (read.getBroadcast() ? size == 1 || size >= count : size >= count);
  }
  return Formula(!isSame);
}

MaskVariety MaskVariety::of(AttentionOpInterface op, const MaskAnalysis &mask) {
  if (op.getMask().empty())
    return {.byHead = 0};
  Block &body = op.getMask().front();
  NamedOperand q = op.getNamedOperands().front();
  MaskVariety variety = {.byHead = 0};
  if (mask.dependsOnHead())
    variety.byHead = getVariety(op, body.getArgument(kHeadArgument),
                                Formula::size(q.name, q.getDims().head));
  if (!op.getQOffsets() && !op.getQLengths() && !op.getKvOffsets() &&
      !op.getKvLengths())
    variety.bySequence = getVariety(op, body.getArgument(kBatchArgument),
                                    Formula::size(q.name, kBatchDim));
  return variety;
}

std::optional<Guard> fa::getSharesPairs(AttentionOpInterface op) {
  for (Region *region : {&op.getScore(), &op.getMask()}) {
    for (ReadOp read : region->getOps<ReadOp>()) {
      ValueRange position = region->getArguments().take_back(kKeyArgument + 1),
                 indices = read.getIndices();
      if (indices.size() < 3 || indices.back() != position[kKeyArgument] ||
          indices[indices.size() - 3] != position[kHeadArgument])
        continue;
      std::string name = getTensorName(op, read);
      Guard guard;
      for (auto [dim, index] : llvm::enumerate(indices.drop_back())) {
        Guard isStill = Formula::stride(name, dim) == 0;
        if (index == position[kBatchArgument])
          guard &= isStill;
        else if (dim + 3 >= indices.size())
          guard &= !isStill;
      }
      return guard;
    }
  }
  return std::nullopt;
}
