//===- Accuracy.cpp - The float64 reference and the accuracy rule ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Accuracy.h"

#include "Rows.h"
#include "fa/Harness/Inputs.h"

#include "llvm/Support/FormatVariadic.h"

using namespace fa_mlir::harness;
using llvm::ArrayRef;

namespace {
template <typename Real>
struct Row {
  std::vector<Real> out;
  Real max, lse;
};
} // namespace

std::string Accuracy::describeErrors() const {
  return llvm::formatv("RMS error {0:e2} (limit {1:e2}), worst {2:e2} (limit "
                       "{3:e2})",
                       rms, rmsLimit, worst, worstLimit);
}

std::string Accuracy::describe() const {
  return llvm::formatv("{0}, LSE at {1:f0}% of its tolerance", describeErrors(),
                       100 * lse);
}

/// Computes one row in `Real`, passing each weight through `round` before it
/// meets its `dropout` and V.
template <typename Real>
static Row<Real> attend(const std::vector<Real> &scores, const Head &values,
                        ArrayRef<double> dropout, Real sink, Real valueScale,
                        auto round) {
  constexpr Real kHidden = -std::numeric_limits<Real>::infinity();
  Row<Real> row = {std::vector<Real>(values.depth), sink, sink};
  if (llvm::count(scores, kHidden) == values.rows)
    return row;
  Real peak = std::ranges::max(scores), total = 0;
  for (int64_t key = 0; key < values.rows; ++key) {
    if (scores[key] == kHidden)
      continue;
    Real weight = std::exp(scores[key] - peak);
    total += weight;
    auto rounded = static_cast<Real>(round(weight) * dropout[key]);
    ArrayRef<float> value = values[key];
    for (int64_t column = 0; column < values.depth; ++column)
      row.out[column] += rounded * value.data()[column];
  }

  // The sink joins last, so that a large one does not round the weights to 0.
  Real top = std::max(peak, sink), share = std::exp(peak - top);
  total = total * share + std::exp(sink - top);
  for (Real &element : row.out)
    element = element * valueScale * share / total;
  row.max = top;
  row.lse = top + std::log(total);
  return row;
}

Result<Reference> Reference::compute(Description &description,
                                     const runtime::Entry &entry,
                                     const Tensors &tensors, Sample sample) {
  Batch batch(entry, tensors, description.hasLengthsBeforeAppend());
  const Tensor *q = batch.find("q"), *k = batch.find("k"), *v = batch.find("v");
  int64_t heads = q->getHeads(), length = q->getLength();
  // In FP8 a weight keeps its exponent, so that none is lost.
  auto roundWeight = [&](double x) {
    return q->getType() == ElementType::F8E4M3 ? roundFraction(q->getType(), x)
                                               : roundTo(q->getType(), x);
  };
  Reference reference;
  for (int64_t index : spread(batch.size() * heads, sample.heads)) {
    Sequence sequence = batch[index / heads];
    int64_t head = index % heads, keyHead = head / (heads / k->getHeads());
    std::vector<int64_t> rows(sequence.rows);
    std::iota(rows.begin(), rows.end(),
              sequence.entry * length + sequence.firstRow);
    Head queries(*q, rows, head);
    Head keys(*k, sequence.slots, keyHead), values(*v, sequence.slots, keyHead);
    double sink = description.getSink(head);
    double valueScale = description.getValueScale(head);

    for (int64_t row : spread(sequence.rows, sample.rows)) {
      Place place = getPlace(description, sequence, head, row);
      std::vector<double> dropout;
      for (Place pair = place; pair.key < keys.rows; ++pair.key)
        dropout.push_back(description.getDropout(pair));
      auto fine = getScores<double>(description, place, queries[row], keys);
      auto rough = getScores<float>(description, place, queries[row], keys);
      if (!fine || !rough)
        return fine ? rough.error() : fine.error();
      Row<double> exact =
          attend(*fine, values, dropout, sink, valueScale, std::identity());
      Row<float> yardstick =
          attend(*rough, values, dropout, static_cast<float>(sink),
                 static_cast<float>(valueScale), roundWeight);
      reference.rows.push_back(
          {(rows[row] * heads + head) * values.depth,
           (sequence.entry * heads + head) * length + sequence.firstRow + row,
           std::move(exact.out), std::move(yardstick.out), exact.max,
           exact.lse});
    }
  }
  return reference;
}

Accuracy Reference::measure(const runtime::Entry &entry,
                            const Tensors &tensors) const {
  Batch batch(entry, tensors);
  const Tensor *out = batch.find("out"), *lse = batch.find("lse");
  Tally tally;
  for (const Expected &row : rows) {
    int64_t index = row.outIndex;
    for (auto [exact, rough] : llvm::zip_equal(row.exact, row.yardstick))
      tally.add(exact, roundTo(out->getType(), rough), out->get(index++));
    if (lse && lse->getShape().size() == out->getShape().size()) {
      double max = lse->get(2 * row.lseIndex);
      tally.addLSE(row.max, max);
      tally.addLSE(row.lse, max + lse->get(2 * row.lseIndex + 1));
    } else if (lse) {
      tally.addLSE(row.lse, lse->get(row.lseIndex));
    }
  }
  return tally.summarize(batch.find("q")->getType());
}

void Reference::write(const runtime::Entry &entry, Tensors &tensors) const {
  Tensor &out = tensors[findArgument(entry, "out").value_or(0)],
         &lse = tensors[findArgument(entry, "lse").value_or(0)];
  for (const Expected &row : rows) {
    int64_t index = row.outIndex;
    for (double element : row.exact)
      out.set(index++, element);
    if (lse.getShape().size() < out.getShape().size()) {
      lse.set(row.lseIndex, row.lse);
      continue;
    }
    lse.set(2 * row.lseIndex, row.max);
    lse.set(2 * row.lseIndex + 1,
            std::isinf(row.max) ? row.max : row.lse - row.max);
  }
}
