//===- StandIns.cpp - Tensors as tiled kernels take them ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "StandIns.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::fa;

RankedTensorType fa::getGivenType(SequenceOp sequence) {
  auto argument = sequence.getTensor().getDefiningOp<ArgumentOp>();
  auto given = argument->getAttrOfType<TypeAttr>(kGivenAttrName);
  return given ? dyn_cast<RankedTensorType>(given.getValue()) : nullptr;
}

std::array<Value, kF32Pieces> fa::splitElement(IRBuilder &b, Value x) {
  constexpr double kLargestBf16 = 0x1.fep127;
  auto number = [&](double value) { return buildFloat(b, x.getType(), value); };
  auto round = [&](Value wide) {
    return convertFloat(b, convertFloat(b, wide, b.getBF16Type()), x.getType());
  };
  Int isFinite(b, compare(b, arith::CmpFPredicate::OLT,
                          math::AbsFOp::create(b, x), -kMinusInfinity));
  Value finite = isFinite.select(x, number(0));
  Value first = round(arith::MaxNumFOp::create(
      b, arith::MinNumFOp::create(b, finite, number(kLargestBf16)),
      number(-kLargestBf16)));
  Value rest = arith::SubFOp::create(b, finite, first), second = round(rest);
  return {first, second,
          isFinite.select(arith::SubFOp::create(b, rest, second), x)};
}
