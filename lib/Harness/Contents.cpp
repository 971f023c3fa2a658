//===- Contents.cpp - Seeded values for an argument -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Contents.h"

#include "Dice.h"

#include "fa/Runtime/ElementType.h"

#include "llvm/Support/MathExtras.h"

using namespace fa_mlir::harness;
using fa_mlir::runtime::Argument;

/// Box and Muller's method.
static double drawNormal(Dice &dice) {
  double radius = std::sqrt(-2 * std::log(dice.uniform()));
  return radius * std::cos(2 * llvm::numbers::pi * dice.uniform());
}

static void drawFloats(const Argument &argument, Dice &dice, Tensor &tensor) {
  llvm::StringRef name = argument.name;
  bool isFactor =
      name.ends_with("_scale") || argument.kind == Argument::Kind::Scalar;
  // Drawing is slow, so large tensors repeat, with a prime period.
  constexpr int64_t kPeriod = 4000037;
  for (int64_t i = 0, end = std::min(tensor.size(), kPeriod); i < end; ++i)
    tensor.set(i, name == "softcap"        ? 1 + dice.uniform()
                  : name == "dropout"      ? dice.uniform() / 2
                  : name == "alibi_slopes" ? dice.uniform() / 8
                  : isFactor               ? 0.5 + dice.uniform()
                                           : drawNormal(dice));
  llvm::MutableArrayRef<char> bytes = tensor.getBytes();
  size_t period = kPeriod * fa_mlir::runtime::getTypeBytes(tensor.getType());
  for (size_t start = period; start < bytes.size(); start += period)
    llvm::copy(bytes.take_front(std::min(period, bytes.size() - start)),
               &bytes[start]);
}

/// Equal neighbours make these serve as the numbers of documents too.
static void drawRuns(int64_t limit, Dice &dice, Tensor &tensor) {
  constexpr int64_t kMeanRun = 64;
  int64_t value = 0;
  for (int64_t i = 0, end = tensor.size(); i < end; ++i) {
    if (i % tensor.getShape().back() == 0 || dice.roll(kMeanRun - 1) == 0)
      value = dice.roll(limit);
    tensor.setInteger(i, value);
  }
}

void fa_mlir::harness::drawContents(const Argument &argument, int64_t length,
                                    uint64_t seed, Tensor &tensor) {
  Dice dice(seed);
  int64_t limit = std::clamp<int64_t>(
      length, 1, llvm::maxIntN(8 * runtime::getTypeBytes(argument.type)));
  if (tensor.holdsFloats())
    drawFloats(argument, dice, tensor);
  else if (argument.type == ElementType::Bool)
    for (int64_t i = 0, end = tensor.size(); i < end; ++i)
      tensor.setInteger(i, dice.roll(1));
  else if (tensor.getShape().empty())
    tensor.setInteger(0, 1 + dice.roll(limit - 1));
  else
    drawRuns(limit, dice, tensor);
}

Status fa_mlir::harness::parseScalar(llvm::StringRef text, Tensor &scalar) {
  double real = 0;
  int32_t integer = 0;
  if (scalar.holdsFloats() && !text.getAsDouble(real))
    scalar.set(0, real);
  else if (!scalar.holdsFloats() && !text.getAsInteger(10, integer))
    scalar.setInteger(0, integer);
  else
    return invalid("'" + text + "' is not an " +
                   runtime::getTypeName(scalar.getType()));
  return {};
}
