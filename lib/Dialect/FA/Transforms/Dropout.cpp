//===- Dropout.cpp - Which weights are left out ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/Transforms/Dropout.h"

using namespace mlir;
using namespace mlir::fa;

/// The multipliers of MurmurHash3's finalizer, and 2^32 over the golden ratio.
constexpr auto kFirstFactor = static_cast<int32_t>(0x85EBCA6B),
               kSecondFactor = static_cast<int32_t>(0xC2B2AE35),
               kGolden = static_cast<int32_t>(0x9E3779B9);

static Int shiftRight(IRBuilder &b, Int x, int64_t bits) {
  return {b, arith::ShRUIOp::create(b, x, x.like(bits))};
}

/// The first half of that finalizer, and one more fold.
static Int stir(IRBuilder &b, Int x) {
  x = (x ^ shiftRight(b, x, 16)) * kFirstFactor;
  return x ^ shiftRight(b, x, 13);
}

static Int absorb(IRBuilder &b, Value state, auto word) {
  Int x = stir(b, Int(b, state) + word + kGolden) * kSecondFactor;
  return x ^ shiftRight(b, x, 16);
}

/// A stride of its own keeps one stream from being a shifted copy of another.
static Int scatter(IRBuilder &b, Value index, Int stride, Value start) {
  return stir(b, (stride | 1) * index + start) | 1;
}

Dropout::Dropout(IRBuilder &b, Value chance, Value seed, Value sequence)
    : b(b) {
  Value low = Int(b, seed).resize(32);
  Value high = shiftRight(b, {b, seed}, 32).resize(32);
  first = absorb(b, absorb(b, absorb(b, low, 0), high), sequence);
  second = absorb(b, absorb(b, absorb(b, high, 1), low), sequence);
  // A chance of 1 wraps to 0, but then the gain is 0.
  Value steps =
      arith::MulFOp::create(b, chance, buildFloat(b, b.getF32Type(), 0x1p24));
  threshold = Int(b, arith::FPToSIOp::create(b, b.getI32Type(), steps)) * 256;
}

Value Dropout::apply(Value value, Value head, Value row, Value key) const {
  Int stride = absorb(b, first, head);
  Int ofRow = scatter(b, row, stride, absorb(b, second, head));
  Int number = ofRow * scatter(b, key, {b, first}, second);
  Int isKept(b, arith::CmpIOp::create(b, arith::CmpIPredicate::uge, number,
                                      threshold));
  return isKept.select(value, buildFloat(b, value.getType(), 0));
}

Value Dropout::buildGain(IRBuilder &b, Value chance) {
  Value one = buildFloat(b, chance.getType(), 1);
  Value rest = arith::SubFOp::create(b, one, chance);
  return zeroWhere(b, rest, 0, arith::DivFOp::create(b, one, rest));
}
