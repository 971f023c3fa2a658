//===- Pieces.cpp - Factors of f32 as sums of bf16s -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pieces.h"

#include "../Common/StandIns.h"

using namespace mlir;
using namespace mlir::fa;

ArrayRef<Term> fa::getTerms(size_t pieces) {
  static constexpr Term kTerms[] = {{2, 0}, {1, 1}, {0, 2},
                                    {1, 0}, {0, 1}, {0, 0}};
  return ArrayRef(kTerms).take_back(pieces * (pieces + 1) / 2);
}

SequenceOp fa::buildPiece(IRBuilder &b, SequenceOp whole, int64_t piece) {
  OpBuilder::InsertionGuard guard(b);
  auto tensor = whole.getTensor().getDefiningOp<ArgumentOp>();
  b.setInsertionPoint(tensor);
  auto pieces =
      ArgumentOp::create(b, whole.getTensor().getType().clone(b.getBF16Type()),
                         getPieceName(tensor.getName(), piece), ArrayAttr());
  if (Attribute given = tensor->getAttr(kGivenAttrName)) {
    pieces.setName(tensor.getName());
    pieces->setAttr(kGivenAttrName, given);
    pieces->setAttr(kPieceAttrName, b.getI64IntegerAttr(piece));
  }
  b.setInsertionPoint(whole);
  return SequenceOp::create(b, pieces, whole.getBatch(), whole.getHead(),
                            whole.getStart(), whole.getLength(),
                            whole.getPageTable(), whole.getMarks(),
                            whole.getList(), whole.getHeads());
}

/// Each piece is the top half of what is left, so narrowing it is exact.
SmallVector<Value> fa::splitIntoPieces(IRBuilder &b, Value whole) {
  auto type = cast<RankedTensorType>(whole.getType());
  RankedTensorType words = type.clone(b.getI32Type());
  Value top =
      arith::ConstantOp::create(b, DenseElementsAttr::get(words, -(1 << 16)));
  auto narrow = [&](Value piece) {
    auto result =
        arith::TruncFOp::create(b, type.clone(b.getBF16Type()), piece);
    result.setFastmath(arith::FastMathFlags::afn);
    return result;
  };
  SmallVector<Value> pieces;
  Value rest = whole;
  while (std::ssize(pieces) + 1 < kF32Pieces) {
    Value piece = arith::BitcastOp::create(
        b, type, Int(b, arith::BitcastOp::create(b, words, rest)) & top);
    pieces.push_back(narrow(piece));
    rest = arith::SubFOp::create(b, rest, piece);
  }
  pieces.push_back(narrow(rest));
  return pieces;
}
