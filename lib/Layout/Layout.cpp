//===- Layout.cpp - Who holds which element -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Layout/Layout.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace mlir::fa;
using llvm::SmallVector;

Digits::Digits(std::initializer_list<Digit> digits) {
  llvm::copy_if(digits, std::back_inserter(*this),
                [](const Digit &digit) { return digit.size != 1; });
}

int64_t Digits::getCount() const {
  int64_t count = 1;
  for (const Digit &digit : *this)
    count *= digit.size;
  return count;
}

Point Digits::locate(int64_t index) const {
  Point point = {0, 0};
  for (const Digit &digit : *this) {
    for (unsigned axis : {kRowAxis, kColumnAxis})
      point[axis] += index % digit.size * digit.step[axis];
    index /= digit.size;
  }
  return point;
}

std::optional<int64_t> Digits::find(Point point) const {
  for (int64_t index = 0, count = getCount(); index < count; ++index)
    if (locate(index) == point)
      return index;
  return std::nullopt;
}

/// Returns the extent of `axis` that `digits` cover without a gap, and removes
/// the digits that cover it.
static int64_t takeRun(SmallVector<Digit> &digits, unsigned axis) {
  Point step = {0, 0};
  step[axis] = 1;
  while (true) {
    auto *next = llvm::find_if(
        digits, [&](const Digit &digit) { return digit.step == step; });
    if (next == digits.end())
      return step[axis];
    step[axis] *= next->size;
    digits.erase(next);
  }
}

static bool isReplica(const Digit &digit) { return digit.step == Point{0, 0}; }

Point Layout::getShape() const {
  Point shape = {1, 1};
  for (const Digit &digit : llvm::concat<const Digit>(registers, lanes, warps))
    for (unsigned axis : {kRowAxis, kColumnAxis})
      shape[axis] += (digit.size - 1) * digit.step[axis];
  return shape;
}

bool Layout::isComplete() const {
  SmallVector<Digit> digits = llvm::to_vector_of<Digit>(
      llvm::concat<const Digit>(registers, lanes, warps));
  takeRun(digits, kRowAxis);
  takeRun(digits, kColumnAxis);
  return llvm::all_of(digits, isReplica) && llvm::none_of(registers, isReplica);
}

Layout Layout::reduce(unsigned axis) const {
  Layout result = reduceRegisters(axis);
  for (Digit &digit : llvm::concat<Digit>(result.lanes, result.warps))
    digit.step[axis] = 0;
  return result;
}

Layout Layout::reduceRegisters(unsigned axis) const {
  Layout result = *this;
  llvm::erase_if(result.registers,
                 [&](const Digit &digit) { return digit.step[axis] != 0; });
  int64_t extent = 1;
  for (Digit &digit : llvm::concat<Digit>(result.lanes, result.warps)) {
    if (digit.step[axis] == 0)
      continue;
    digit.step[axis] = extent;
    extent *= digit.size;
  }
  return result;
}

std::optional<SmallVector<int64_t>>
Layout::getButterflies(unsigned axis) const {
  if (llvm::any_of(warps, [&](const Digit &digit) { return digit.step[axis]; }))
    return std::nullopt;
  SmallVector<int64_t> masks;
  int64_t weight = 1;
  for (const Digit &digit : lanes) {
    if (digit.step[axis] != 0) {
      if (!llvm::isPowerOf2_64(weight * digit.size))
        return std::nullopt;
      for (int64_t bit = 1; bit < digit.size; bit *= 2)
        masks.push_back(weight * bit);
    }
    weight *= digit.size;
  }
  return masks;
}

Layout Layout::transpose() const {
  Layout transposed = *this;
  for (Digit &digit : llvm::concat<Digit>(transposed.registers,
                                          transposed.lanes, transposed.warps))
    std::ranges::reverse(digit.step);
  return transposed;
}

Layout Layout::fold(int64_t rows) const {
  int64_t columns = getShape()[kColumnAxis];
  auto foldDigits = [&](const Digits &digits) {
    Digits folded;
    for (Digit digit : digits) {
      int64_t step = digit.step[kRowAxis];
      int64_t kept = step == 0
                         ? digit.size
                         : std::clamp<int64_t>(rows / step, 1, digit.size);
      folded.append(
          Digits{{kept, digit.step},
                 {digit.size / kept, {0, kept * step / rows * columns}}});
    }
    return folded;
  };
  return {registers, foldDigits(lanes), foldDigits(warps)};
}

Layout Layout::resizeRuns(int64_t width) const {
  Layout result = {{{width, {0, 1}}}, lanes, warps};
  for (Digit &digit : llvm::concat<Digit>(result.lanes, result.warps))
    digit.step[kColumnAxis] =
        digit.step[kColumnAxis] / registers.getCount() * width;
  return result;
}

int64_t Layout::getVectorWidth() const {
  int64_t width = 1;
  for (const Digit &digit : registers) {
    if (digit.step != Point{0, width})
      break;
    width *= digit.size;
  }
  return width;
}

int64_t Layout::getWarpRows() const {
  SmallVector<Digit> digits =
      llvm::to_vector_of<Digit>(llvm::concat<const Digit>(registers, lanes));
  return takeRun(digits, kRowAxis);
}

llvm::hash_code mlir::fa::hash_value(const Digit &digit) {
  return llvm::hash_combine(digit.size, digit.step[0], digit.step[1]);
}

llvm::hash_code mlir::fa::hash_value(const Layout &layout) {
  return llvm::hash_combine(llvm::hash_combine_range(layout.registers),
                            llvm::hash_combine_range(layout.lanes),
                            llvm::hash_combine_range(layout.warps));
}
