//===- Overlap.cpp - Writes that land on other arguments ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Overlap.h"

#include "Errors.h"

#include "fa/Runtime/ElementType.h"

#include <algorithm>

using namespace fa_mlir::runtime;

namespace {
/// Holds twice the span of any tensor that `Bindings` accepts.
using Offset = __int128;

enum class Overlap { None, Found, Undecided };

/// The offsets that a strided view reaches: every sum of `stride * x`, with one
/// `x` from 0 to `last` for each step.
class Lattice {
public:
  Lattice() = default;
  /// The offsets in bytes of a tensor's elements from its lowest.
  explicit Lattice(const ArgumentValue &value) {
    for (unsigned dim = 0; dim < value.rank; ++dim)
      add(Offset(value.strides[dim]) * getTypeBytes(value.type),
          value.sizes[dim] - 1);
  }

  void add(Offset stride, Offset last) {
    if (stride == 0 || last == 0)
      return;
    stride = stride < 0 ? -stride : stride;
    size_t place = count++;
    for (; place > 0 && steps[place - 1].stride > stride; --place)
      steps[place] = steps[place - 1];
    steps[place] = {stride, last};
  }

  void add(const Lattice &other) {
    for (auto [stride, last] : std::span(other.steps, other.count))
      add(stride, last);
  }

  /// Says whether `offset` is one of the sums.
  Overlap find(Offset offset) {
    mergeSteps();
    Offset reach = 0;
    for (auto [stride, last] : std::span(steps, count))
      reach += stride * last;
    int budget = kSearchBudget;
    return search(offset, count, reach, budget);
  }

  /// Says whether two choices of the `x` give one sum. If so there is a longest
  /// step in which they differ, and the shorter ones make up for it.
  Overlap findRepeat() const {
    Offset reach = 0;
    for (size_t i = 0; i < count;
         reach += steps[i].stride * steps[i].last, ++i) {
      if (steps[i].stride > reach)
        continue;
      Lattice differences;
      differences.add(steps[i].stride, steps[i].last - 1);
      for (auto [stride, last] : std::span(steps, i))
        differences.add(stride, 2 * last);
      if (Overlap overlap = differences.find(reach - steps[i].stride);
          overlap != Overlap::None)
        return overlap;
    }
    return Overlap::None;
  }

private:
  /// The problem is NP-complete, but slices of one array take a few tries.
  static constexpr int kSearchBudget = 1 << 20;

  /// Joins each step to the one before, if that fills the gaps between its
  /// multiples.
  void mergeSteps() {
    size_t kept = 0;
    for (Step step : std::span(steps, count)) {
      Step *before = kept ? &steps[kept - 1] : nullptr;
      if (before && step.stride <= before->stride * (before->last + 1) &&
          step.stride % before->stride == 0)
        before->last += step.stride / before->stride * step.last;
      else
        steps[kept++] = step;
    }
    count = kept;
  }

  /// Uses the first `rank` steps, whose largest sum is `reach`.
  Overlap search(Offset offset, size_t rank, Offset reach, int &budget) const {
    if (offset < 0 || offset > reach)
      return Overlap::None;
    if (rank == 0)
      return Overlap::Found;
    auto [stride, last] = steps[rank - 1];
    reach -= stride * last;
    for (Offset x = std::min(offset / stride, last);
         x >= 0 && offset - stride * x <= reach; --x) {
      if (--budget < 0)
        return Overlap::Undecided;
      Overlap overlap = search(offset - stride * x, rank - 1, reach, budget);
      if (overlap != Overlap::None)
        return overlap;
    }
    return Overlap::None;
  }

  struct Step {
    Offset stride, last;
  };
  /// By rising stride. There is room for two tensors and their elements' bytes.
  Step steps[2 * ArgumentValue::kMaxRank + 1];
  size_t count = 0;
};
} // namespace

static Overlap findOverlap(const Operand &a, const Operand &b) {
  // Counting up from the first byte of `a` must meet counting down from the
  // last of `b`.
  Offset distance =
      Offset(b.range.address) + b.range.bytes - 1 - a.range.address;
  if (distance < 0 || distance > Offset(a.range.bytes) + b.range.bytes - 2)
    return Overlap::None;
  Lattice both(*a.value);
  both.add(Lattice(*b.value));
  both.add(1, getTypeBytes(a.value->type) + getTypeBytes(b.value->type) - 2);
  return both.find(distance);
}

Status fa_mlir::runtime::checkOverlap(std::span<const Operand> operands) {
  for (const Operand &written : operands) {
    if (!written.range.writable)
      continue;
    for (const Operand &other : operands) {
      if (other.range.writable && &other > &written)
        continue;
      bool isSelf = &other == &written;
      Overlap overlap = isSelf ? Lattice(*written.value).findRepeat()
                               : findOverlap(written, other);
      if (overlap != Overlap::None)
        return invalidArgument("'", written.name, "' is written, but ",
                               overlap == Overlap::Found
                                   ? "overlaps "
                                   : "has strides too irregular to rule out "
                                     "that it overlaps ",
                               isSelf ? "itself" : concat("'", other.name, "'"),
                               "; give each of its elements memory of its own");
    }
  }
  return {};
}
