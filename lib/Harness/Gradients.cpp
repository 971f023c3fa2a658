//===- Gradients.cpp - The float64 reference for gradients ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Gradients.h"

#include "Rows.h"

#include <unordered_map>

using namespace fa_mlir::harness;
using llvm::ArrayRef;

namespace {
/// A gradient, and the sums of the squares of its terms.
template <typename Real>
struct Sum {
  void add(int64_t index, Real term, double square) {
    total[index] += term;
    squares[index] += square;
  }
  /// Adds `row` times `factor` from `first` on.
  void add(int64_t first, Real factor, double square, ArrayRef<float> row) {
    for (float element : row)
      add(first++, factor * element, square * element * element);
  }

  std::vector<Real> total;
  std::vector<double> squares;
};

/// The backward pass in `Real`. In `float` it is the yardstick.
template <typename Real>
class Backward {
public:
  Backward(Description &description, const Batch &batch)
      : description(description), batch(batch), q(*batch.find("q")),
        k(*batch.find("k")), v(*batch.find("v")) {}

  Status run() {
    for (int64_t index = 0; index < batch.size() * q.getHeads(); ++index)
      if (Status status =
              addHead(batch[index / q.getHeads()], index % q.getHeads());
          !status)
        return status;
    return {};
  }

  Sum<Real> &operator[](const Tensor *gradient) {
    Sum<Real> &sum = sums[gradient];
    sum.total.resize(gradient->size());
    sum.squares.resize(gradient->size());
    return sum;
  }

private:
  static constexpr bool kIsExact = std::is_same_v<Real, double>;

  Real round(Real x) const {
    return kIsExact ? x : static_cast<Real>(roundFraction(q.getType(), x));
  }

  /// One row's weights, its sink's, and the gradient of each of the former.
  struct Row {
    std::vector<Real> weights, gradients;
    Real sink;
  };

  /// Turns `scores` into weights.
  Row weigh(std::vector<Real> scores, Place place, ArrayRef<float> output,
            const Head &values) const {
    auto sink = static_cast<Real>(description.getSink(place.head));
    Real max = std::max(sink, std::numeric_limits<Real>::lowest());
    for (Real score : scores)
      max = std::max(max, score);
    Real total = sink = std::exp(sink - max);
    for (Real &score : scores)
      total += score = std::exp(score - max);
    // A GPU's exponential flushes what is subnormal.
    auto share = [&](Real part) -> Real {
      return part <= total * std::numeric_limits<Real>::min() ? 0
                                                              : part / total;
    };
    Row row = {.sink = share(sink)};
    for (place.key = 0; place.key < values.rows; ++place.key) {
      row.weights.push_back(share(scores[place.key]));
      row.gradients.push_back(dot<Real>(output, values[place.key]) *
                              static_cast<Real>(description.getDropout(place)));
    }
    return row;
  }

  Status addHead(const Sequence &sequence, int64_t head) {
    int64_t heads = q.getHeads(), keyHead = head / (heads / k.getHeads());
    std::vector<int64_t> slots(sequence.rows);
    std::iota(slots.begin(), slots.end(),
              sequence.entry * q.getLength() + sequence.firstRow);
    Head queries(q, slots, head), saved(*batch.find("out"), slots, head),
        outputs(*batch.find("out_grad"), slots, head);
    Head keys(k, sequence.slots, keyHead), values(v, sequence.slots, keyHead);
    Sum<Real> &dq = (*this)[batch.find("q_grad")],
              &dk = (*this)[batch.find("k_grad")],
              &dv = (*this)[batch.find("v_grad")];
    llvm::SmallVector<Description::Partial> partials;

    for (int64_t index = 0; index < sequence.rows; ++index) {
      Place place = getPlace(description, sequence, head, index);
      auto scores = getScores<Real>(description, place, queries[index], keys);
      if (!scores)
        return scores.error();
      Row row = weigh(std::move(*scores), place, outputs[index], values);
      Real mean =
          kIsExact ? std::inner_product(row.weights.begin(), row.weights.end(),
                                        row.gradients.begin(), Real(0))
                   : dot<Real>(outputs[index], saved[index]);
      if (const Tensor *own = batch.find("lse_grad"))
        mean -= static_cast<Real>(
            own->get((sequence.entry * heads + head) * q.getLength() +
                     sequence.firstRow + index));
      if (const Tensor *sinks = batch.find("sinks_grad"))
        (*this)[sinks].add(head, -row.sink * mean,
                           std::pow(row.sink * mean, 2));

      for (place.key = 0; place.key < keys.rows; ++place.key) {
        Real weight = row.weights[place.key];
        if (weight == 0)
          continue;
        double slope = description.differentiate(
            dot<double>(queries[index], keys[place.key]), place, partials);
        Real term = weight * (row.gradients[place.key] - mean);
        double square = std::pow(weight * row.gradients[place.key], 2);
        for (auto [gradient, at, partial] : partials)
          (*this)[gradient].add(at, term * static_cast<Real>(partial),
                                square * partial * partial);
        term = round(term * static_cast<Real>(slope));
        square *= slope * slope;
        int64_t key = sequence.slots[place.key] * k.getHeads() + keyHead;
        dq.add((slots[index] * heads + head) * keys.depth, term, square,
               keys[place.key]);
        dk.add(key * keys.depth, term, square, queries[index]);
        weight =
            round(weight) * static_cast<Real>(description.getDropout(place));
        dv.add(key * values.depth, weight, weight * weight, outputs[index]);
      }
    }
    return {};
  }

  Description &description;
  const Batch &batch;
  const Tensor &q, &k, &v;
  std::unordered_map<const Tensor *, Sum<Real>> sums;
};
} // namespace

Result<std::vector<std::pair<std::string, Accuracy>>>
fa_mlir::harness::measureGradients(Description &description,
                                   const runtime::Entry &entry,
                                   const Tensors &tensors) {
  Batch batch(entry, tensors, description.hasLengthsBeforeAppend());
  Backward<double> exact(description, batch);
  Backward<float> yardstick(description, batch);
  Status status = exact.run();
  if (status)
    status = yardstick.run();
  if (!status)
    return status.error();

  std::vector<std::pair<std::string, Accuracy>> accuracies;
  for (auto [argument, tensor] : llvm::zip_equal(entry.arguments, tensors)) {
    if (argument.kind != runtime::Argument::Kind::Output)
      continue;
    Tally tally;
    ElementType input = batch.find("q")->getType();
    double share =
        llvm::is_contained({"q_grad", "k_grad", "v_grad"}, argument.name)
            ? 1. / 64
            : (1 + 4 / std::sqrt(tensor.size())) *
                  std::max(1., 0x1p-18 / getEpsilon(input));
    for (auto [index, right, square, rough] :
         llvm::enumerate(exact[&tensor].total, exact[&tensor].squares,
                         yardstick[&tensor].total)) {
      tally.add(right, roundTo(tensor.getType(), rough),
                tensor.get(static_cast<int64_t>(index)));
      tally.leastSize.add(std::sqrt(square) * share);
    }
    accuracies.emplace_back(argument.name, tally.summarize(input));
  }
  return accuracies;
}
