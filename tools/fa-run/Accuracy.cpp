//===- Accuracy.cpp - The float64 reference and the accuracy rule ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Accuracy.h"

#include "Batch.h"

#include <cmath>
#include <numeric>

using namespace fa_mlir::run;
using llvm::ArrayRef;

namespace {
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
  Head(const Tensor &tensor, ArrayRef<int64_t> slots, int64_t head)
      : rows(std::ssize(slots)), depth(tensor.getShape().back()) {
    for (int64_t slot : slots)
      for (int64_t column = 0; column < depth; ++column)
        elements.push_back(static_cast<float>(
            tensor.get((slot * tensor.getHeads() + head) * depth + column)));
  }

  ArrayRef<float> operator[](int64_t row) const {
    return ArrayRef(elements).slice(row * depth, depth);
  }

  int64_t rows, depth;

private:
  std::vector<float> elements;
};

template <typename Real>
struct Row {
  std::vector<Real> out;
  Real lse;
};

struct Tally {
  void addRow(const Row<double> &exact, const Row<float> &yardstick,
              ArrayRef<float> given, ElementType type) {
    for (auto [truth, rough, value] :
         llvm::zip_equal(exact.out, yardstick.out, given)) {
      size.add(truth);
      error.add(value - truth);
      yardstickError.add(roundTo(type, rough) - truth);
    }
  }

  void addLSE(double exact, double given) {
    double tolerance = std::max(2e-3, 1e-3 * std::abs(exact));
    lse.add(given == exact ? 0 : (given - exact) / tolerance);
  }

  Accuracy summarize(ElementType inputType) const {
    double epsilon = inputType == ElementType::BF16  ? 0x1p-7
                     : inputType == ElementType::F16 ? 0x1p-10
                                                     : 0x1p-23;
    return {error.getRMS(),
            std::max(2 * yardstickError.getRMS(), epsilon / 4 * size.getRMS()),
            error.worst,
            std::max(4 * yardstickError.worst, epsilon / 2 * size.worst),
            lse.worst};
  }

  Series size, error, yardstickError, lse;
};
} // namespace

/// Computes one row in `Real`, passing each weight through `round` before it
/// meets V.
template <typename Real>
static Row<Real> attend(ArrayRef<float> query, const Head &keys,
                        const Head &values, const std::vector<bool> &visible,
                        Real scale, auto round) {
  constexpr Real kHidden = -std::numeric_limits<Real>::infinity();
  std::vector<Real> scores(keys.rows, kHidden);
  Real peak = kHidden;
  for (int64_t key = 0; key < keys.rows; ++key) {
    if (!visible[key])
      continue;
    scores[key] = scale * std::inner_product(
                              query.begin(), query.end(), keys[key].begin(),
                              Real(0), std::plus(), std::multiplies<Real>());
    peak = std::max(peak, scores[key]);
  }

  Row<Real> row = {std::vector<Real>(values.depth), kHidden};
  if (peak == kHidden)
    return row;
  Real total = 0;
  for (int64_t key = 0; key < keys.rows; ++key) {
    if (!visible[key])
      continue;
    Real weight = std::exp(scores[key] - peak);
    total += weight;
    auto rounded = static_cast<Real>(round(weight));
    ArrayRef<float> value = values[key];
    for (int64_t column = 0; column < values.depth; ++column)
      row.out[column] += rounded * value.data()[column];
  }
  for (Real &element : row.out)
    element /= total;
  row.lse = peak + std::log(total);
  return row;
}

Result<Accuracy> fa_mlir::run::measure(Description description,
                                       const runtime::Entry &entry,
                                       const Tensors &tensors,
                                       int64_t maxRows) {
  Batch batch(entry, tensors);
  const Tensor *q = batch.find("q"), *k = batch.find("k"), *v = batch.find("v");
  const Tensor *out = batch.find("out"), *lse = batch.find("lse");
  const Tensor *scaleArgument = batch.find("scale");
  std::optional<double> scale =
      scaleArgument ? scaleArgument->get(0) : description.getFixedScale();
  if (!q || !k || !v || !out || !scale)
    return invalid("'" + entry.name + "' lacks an operand of the description");

  int64_t heads = q->getHeads(), length = q->getLength();
  auto roundWeight = [&](double x) { return roundTo(q->getType(), x); };
  Sequence sequence = {};
  std::vector<std::vector<bool>> visible;
  Tally tally;
  for (int64_t index = 0; index < batch.size() * heads; ++index) {
    int64_t number = index / heads, head = index % heads;
    // Interpreting a mask is slow, so it is done again only if it can change.
    bool isStale = index == 0 || description.maskVariesByHead();
    if (head == 0) {
      Sequence previous = std::exchange(sequence, batch[number]);
      isStale |= !sequence.hasLengthsOf(previous);
    }
    int64_t checked = std::min(sequence.rows, maxRows);
    visible.resize(checked);

    std::vector<int64_t> rows(sequence.rows);
    std::iota(rows.begin(), rows.end(),
              sequence.entry * length + sequence.firstRow);
    int64_t keyHead = head / (heads / k->getHeads());
    Head queries(*q, rows, head), outputs(*out, rows, head);
    Head keys(*k, sequence.slots, keyHead), values(*v, sequence.slots, keyHead);

    for (int64_t i = 0; i < checked; ++i) {
      int64_t row = i * (sequence.rows - 1) / std::max<int64_t>(checked - 1, 1);
      if (isStale) {
        auto seen = description.getVisibleKeys(number, head, row,
                                               sequence.queries, keys.rows);
        if (!seen)
          return seen.error();
        visible[i] = std::move(*seen);
      }
      Row<double> exact = attend(queries[row], keys, values, visible[i], *scale,
                                 std::identity());
      Row<float> yardstick = attend(queries[row], keys, values, visible[i],
                                    static_cast<float>(*scale), roundWeight);
      tally.addRow(exact, yardstick, outputs[row], out->getType());
      if (lse)
        tally.addLSE(exact.lse,
                     lse->get((sequence.entry * heads + head) * length +
                              sequence.firstRow + row));
    }
  }
  return tally.summarize(q->getType());
}
