//===- Rows.h - What the references share ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_ROWS_H
#define FA_HARNESS_ROWS_H

#include "fa/Harness/Accuracy.h"
#include "fa/Harness/Batch.h"

#include <cmath>
#include <numeric>

namespace fa_mlir::harness {

/// The RMS and the largest magnitude of a series. NaN spoils both.
struct Series {
  void add(double value) {
    squares += value * value;
    ++count;
    if (std::isnan(value) || std::abs(value) > worst)
      worst = std::abs(value);
  }
  double getRMS() const { return count ? std::sqrt(squares / count) : 0; }

  double squares = 0, count = 0, worst = 0;
};

/// Some rows of one head of Q, K, V or O.
class Head {
public:
  /// `slots` count rows through all the dimensions before the heads.
  Head(const Tensor &tensor, llvm::ArrayRef<int64_t> slots, int64_t head)
      : rows(std::ssize(slots)), depth(tensor.getShape().back()) {
    for (int64_t slot : slots)
      for (int64_t column = 0; column < depth; ++column)
        elements.push_back(static_cast<float>(
            tensor.get((slot * tensor.getHeads() + head) * depth + column)));
  }

  llvm::ArrayRef<float> operator[](int64_t row) const {
    return llvm::ArrayRef(elements).slice(row * depth, depth);
  }

  int64_t rows, depth;

private:
  std::vector<float> elements;
};

struct Tally {
  void add(double exact, double yardstick, double given) {
    size.add(exact);
    error.add(given - exact);
    yardstickError.add(yardstick - exact);
  }

  void addLSE(double exact, double given) {
    double tolerance = std::max(2e-3, 1e-3 * std::abs(exact));
    lse.add(given == exact ? 0 : (given - exact) / tolerance);
  }

  Accuracy summarize(ElementType inputType) const {
    double epsilon = getEpsilon(inputType);
    double rms = std::max(size.getRMS(), leastSize.getRMS()),
           worst = std::max(size.worst, leastSize.worst);
    return {error.getRMS(),
            std::max(2 * yardstickError.getRMS(), epsilon / 4 * rms),
            error.worst,
            std::max(4 * yardstickError.worst, epsilon / 2 * worst), lse.worst};
  }

  Series size, leastSize, error, yardstickError, lse;
};

/// Returns at most `most` numbers that spread from 0 to `count - 1`.
inline std::vector<int64_t> spread(int64_t count, int64_t most) {
  std::vector<int64_t> numbers(std::min(count, most));
  int64_t gaps = std::max<int64_t>(std::ssize(numbers) - 1, 1);
  for (int64_t index = 0; index < std::ssize(numbers); ++index)
    numbers[index] = index * (count - 1) / gaps;
  return numbers;
}

/// Rounds to the precision of `type`, but not to its range.
inline double roundFraction(ElementType type, double x) {
  int exponent = 0;
  x = std::frexp(x, &exponent);
  return std::ldexp(roundTo(type, x), exponent);
}

template <typename Real>
Real dot(llvm::ArrayRef<float> lhs, llvm::ArrayRef<float> rhs) {
  return std::inner_product(lhs.begin(), lhs.end(), rhs.begin(), Real(0),
                            std::plus(), std::multiplies<Real>());
}

/// Returns the place of the first key in one row of `sequence`.
inline Place getPlace(Description &description, const Sequence &sequence,
                      int64_t head, int64_t row) {
  int64_t keys = std::ssize(sequence.slots);
  return {.batch = sequence.number,
          .head = head,
          .row = row,
          .position =
              description.isTopLeft() ? row : row + keys - sequence.queries,
          .queries = sequence.queries,
          .keys = keys,
          .queryOffset = sequence.firstRow,
          .keyOffset = sequence.keyOffset};
}

/// Returns the scores of the row at `place` in `Real`, with -inf for the hidden
/// keys.
template <typename Real>
Result<std::vector<Real>> getScores(Description &description, Place place,
                                    llvm::ArrayRef<float> query,
                                    const Head &keys) {
  constexpr Precision kPrecision =
      std::is_same_v<Real, float> ? Precision::Single : Precision::Double;
  std::vector<Real> scores(keys.rows, -std::numeric_limits<Real>::infinity());
  auto undefined = [&](const llvm::Twine &what) {
    return invalid("the " + what + " has no defined value at query position " +
                   llvm::Twine(place.position) + " and key " +
                   llvm::Twine(place.key));
  };
  for (place.key = 0; place.key < keys.rows; ++place.key) {
    std::optional<bool> visible = description.isVisible(place);
    if (!visible)
      return undefined("mask");
    if (!*visible)
      continue;
    std::optional<double> score = description.getScore(
        dot<Real>(query, keys[place.key]), place, kPrecision);
    if (!score)
      return undefined("score");
    scores[place.key] = static_cast<Real>(*score);
  }
  return scores;
}

} // namespace fa_mlir::harness

#endif // FA_HARNESS_ROWS_H
