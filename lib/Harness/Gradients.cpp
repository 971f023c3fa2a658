//===- Gradients.cpp - The float64 reference for gradients ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Gradients.h"

#include "Rows.h"
#include "fa/Harness/Inputs.h"

#include <unordered_map>

using namespace fa_mlir::harness;
using llvm::ArrayRef;

namespace {
/// A gradient, and the sums of the squares of its terms. A row takes no memory
/// until something is added to it.
template <typename Real>
struct Sum {
  struct Element {
    Real total = 0;
    double squares = 0;
  };

  explicit Sum(const Tensor *gradient)
      : width(gradient->getShape().empty() ? 1 : gradient->getShape().back()),
        rows(width ? gradient->size() / width : 0) {}

  Element &operator[](int64_t index) {
    std::vector<Element> &row = rows[index / width];
    row.resize(width);
    return row[index % width];
  }

  void add(int64_t index, Real term, double square) {
    Element &element = (*this)[index];
    element.total += term;
    element.squares += square;
  }
  /// Adds `row` times `factor` to the row that starts at `first`.
  void add(int64_t first, Real factor, double square, ArrayRef<float> row) {
    Element *element = &(*this)[first];
    for (float term : row) {
      element->total += factor * term;
      element->squares += square * term * term;
      ++element;
    }
  }

  int64_t width;
  std::vector<std::vector<Element>> rows;
};

/// The backward pass in `Real`. In `float` it is the yardstick.
template <typename Real>
class Backward {
public:
  Backward(Description &description, const Batch &batch)
      : description(description), batch(batch), q(*batch.find("q")),
        k(*batch.find("k")), v(*batch.find("v")) {}

  Status run(Reference::Sample sample) {
    int64_t heads = q.getHeads();
    for (int64_t index : spread(batch.size() * heads, sample.heads))
      if (Status status =
              addHead(batch[index / heads], index % heads, sample.rows);
          !status)
        return status;
    return {};
  }

  Sum<Real> &operator[](const Tensor *gradient) {
    return sums.try_emplace(gradient, gradient).first->second;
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

  Status addHead(const Sequence &sequence, int64_t head, int64_t mostRows) {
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

    for (int64_t index : spread(sequence.rows, mostRows)) {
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

void GradientReference::keepSample(const runtime::Entry &entry,
                                   Tensors &tensors, Reference::Sample sample) {
  Batch batch(entry, tensors);
  int64_t heads = batch.find("q")->getHeads(),
          length = batch.find("q")->getLength();
  for (llvm::StringRef name : {"out_grad", "lse_grad"}) {
    std::optional<size_t> found = findArgument(entry, name);
    if (!found)
      continue;
    Tensor &tensor = tensors[*found];
    bool isLse = name == "lse_grad";
    int64_t width = isLse ? 1 : tensor.getShape().back();
    std::vector<std::pair<int64_t, double>> kept;
    for (int64_t index : spread(batch.size() * heads, sample.heads)) {
      Sequence sequence = batch[index / heads];
      for (int64_t row : spread(sequence.rows, sample.rows)) {
        int64_t head = index % heads, own = sequence.firstRow + row;
        int64_t first =
            isLse ? (sequence.entry * heads + head) * length + own
                  : ((sequence.entry * length + own) * heads + head) * width;
        for (int64_t at : llvm::seq(first, first + width))
          kept.emplace_back(at, tensor.get(at));
      }
    }
    llvm::fill(tensor.getBytes(), 0);
    for (auto [at, value] : kept)
      tensor.set(at, value);
  }
}

Result<GradientReference>
GradientReference::compute(Description &description,
                           const runtime::Entry &entry, const Tensors &tensors,
                           std::optional<Reference::Sample> sample) {
  Batch batch(entry, tensors, description.hasLengthsBeforeAppend());
  Backward<double> exact(description, batch);
  Backward<float> yardstick(description, batch);
  Status status = exact.run(sample.value_or(Reference::Sample()));
  if (status)
    status = yardstick.run(sample.value_or(Reference::Sample()));
  if (!status)
    return status.error();

  GradientReference reference;
  for (auto [argument, tensor] : llvm::zip_equal(entry.arguments, tensors)) {
    if (argument.kind != runtime::Argument::Kind::Output)
      continue;
    std::vector<Expected> &expected = reference.gradients[argument.name];
    Sum<double> &right = exact[&tensor];
    Sum<float> &rough = yardstick[&tensor];
    for (int64_t row : llvm::seq<int64_t>(std::ssize(right.rows))) {
      if (sample && right.rows[row].empty())
        continue;
      for (int64_t at : llvm::seq(row * right.width, (row + 1) * right.width))
        expected.push_back({at, right[at].total, std::sqrt(right[at].squares),
                            rough[at].total});
    }
  }
  return reference;
}

std::vector<std::pair<std::string, Accuracy>>
GradientReference::measure(const runtime::Entry &entry,
                           const Tensors &tensors) const {
  ElementType input = Batch(entry, tensors).find("q")->getType();
  std::vector<std::pair<std::string, Accuracy>> accuracies;
  for (auto [argument, tensor] : llvm::zip_equal(entry.arguments, tensors)) {
    if (argument.kind != runtime::Argument::Kind::Output)
      continue;
    const std::vector<Expected> &expected = gradients.at(argument.name);
    double share =
        llvm::is_contained({"q_grad", "k_grad", "v_grad"}, argument.name)
            ? 1. / 64
            : (1 + 4 / std::sqrt(expected.size())) *
                  std::max(1., 0x1p-18 / getEpsilon(input));
    Tally tally;
    for (auto [index, exact, terms, yardstick] : expected) {
      tally.add(exact, roundTo(tensor.getType(), yardstick), tensor.get(index));
      tally.leastSize.add(terms * share);
    }
    accuracies.emplace_back(argument.name, tally.summarize(input));
  }
  return accuracies;
}
