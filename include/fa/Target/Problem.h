//===- Problem.h - What a schedule is for ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_PROBLEM_H
#define FA_TARGET_PROBLEM_H

#include "fa/Dialect/FA/IR/FA.h"

namespace mlir::fa {

/// The sizes of a call. Where sequences differ, the lengths are the host's best
/// guess: their mean, or the room that they have.
struct CallSizes {
  Formula batch = 0, heads = 0, queries = 0, keys = 0;
  /// The rows of a page, or 0.
  Formula pageSize = 0;
  /// The most that one sequence may have, if none is empty.
  Formula mostQueries = 0, mostKeys = 0;

  Formula getTiles(ScheduleAttr schedule) const {
    return batch * (heads / schedule.getHeads()) *
           ceilDiv(queries, schedule.getPositions());
  }
};

/// What a kernel's loops hold, which is what takes memory and registers.
struct LoopTiles {
  /// The columns of each left factor of `fa.scores`, of each right one, and of
  /// each tile that only `fa.accumulate` reads.
  SmallVector<int64_t> queries, keys, values;
  /// The columns that a group has of each sum.
  SmallVector<int64_t> sums;
  /// How many products there are of either kind.
  int64_t scores = 0, weights = 0;
  /// The elements of each tile that is stored.
  SmallVector<Type> stores;
  /// The columns of each tile of `fa.spread_down`, and of each sum of
  /// `fa.add_product`.
  SmallVector<int64_t> numbers = {}, parts = {};
  /// Whether each of the `keys` is values too. With `overlap` it is then used
  /// in two trips, and has a buffer more.
  SmallVector<bool> reused = {};
  /// Whether there is an `fa.delegate`, of a tile like the scores.
  bool delegates = false;
};

/// An f32 is the sum of this many bf16s, its pieces, of which the first is the
/// largest.
constexpr int64_t kF32Pieces = 3;
/// Returns the name under which kernels find one piece of each element of a
/// tensor.
inline std::string getPieceName(StringRef tensor, int64_t piece) {
  return (tensor + "_piece" + Twine(piece)).str();
}

/// What a schedule is chosen for, and checked against. Depths and types are
/// those of the tensors that tiled kernels read, which may be copies.
struct Problem {
  int64_t depth, valueDepth;
  /// The elements of Q as the products take it, of K and V, and of O.
  Type input, cache, output;
  /// The query heads that are known to share a key head.
  int64_t group;
  /// Whether keys are paged, or end before their tensor does.
  bool gathers;
  bool ragged = false;
  /// Whether the mask gives query tiles unequal numbers of keys.
  bool triangular = false;
  /// Whether the first visible key moves with the query, as in a window.
  bool banded = false;
  /// Whether a kernel must read memory to find the keys that the mask leaves.
  bool listed = false;
  /// Whether it has no closed form, and whether it may differ between heads.
  bool unsolved = false, masksByHead = false;
  /// The side of the blocks of scores for which it reads one element each, or
  /// 0.
  int64_t maskBlock = 0;
  /// Whether a score function or dropout adds to the work on each score.
  bool scored = false;
  /// Whether the score function has a tanh, as a softcap does.
  bool capped = false;
  /// About how many registers a mask and a score function take for what they
  /// read of each key.
  int64_t keyWords = 0;
  /// The number of partitions of the keys, or 0 to choose.
  int64_t splits = 0;
  bool batchInvariant = false;
  CallSizes sizes = {};
  /// Whether Q is in FP8 too, and is widened to `input` as K and V are.
  bool widensQueries = false;
  /// The pieces of each factor, which are of the type `input`.
  int64_t pieces = 1;
  /// Of a kernel that exists. Those of an op follow from its schedule.
  std::optional<LoopTiles> tiles = {};

  /// Returns when a call has so few queries that pieces do not pay. A sum of
  /// f32 by FMA also rounds better than a matrix unit's, and few results do not
  /// average that out.
  Guard hasFewQueries() const { return sizes.queries <= 8; }

  /// Makes this problem, which is all in FP8, one of products in f16.
  void widenQueries() {
    input = Float16Type::get(input.getContext());
    widensQueries = true;
  }
  /// Makes this problem, which is in f32, one of products of its pieces.
  void splitFactors() {
    input = cache = BFloat16Type::get(input.getContext());
    pieces = kF32Pieces;
  }
  /// Returns whether the factors are f32s, whole or in pieces. Each step's
  /// product then starts from zero, and is added to its sum afterwards.
  bool isPrecise() const { return pieces > 1 || input.isF32(); }
  /// Returns whether tiles of K and V are widened in shared memory.
  bool widens() const { return cache != input; }
  /// Returns whether blocks add to each other's sums.
  bool relays() const { return tiles && !tiles->parts.empty(); }
  bool delegates() const { return tiles && tiles->delegates; }
  bool isPaged() const { return !sizes.pageSize.isZero(); }
  /// Returns whether the sizes of a call alone say which tiles a block loads.
  bool isPredictable() const { return !gathers && !ragged && !listed; }
};

/// A schedule, and the calls for which it is the best.
struct Proposal {
  ScheduleAttr schedule;
  Guard guard = {};
  /// The partitions of the keys, or 0 for as many as `getSplits` says.
  int64_t splits = 0;
};

/// A naive kernel with no products may give each row this many lanes, and not a
/// warp. They move runs of 16 bytes, so its tensors must be aligned.
constexpr int64_t kWideRowLanes = 4;
/// The most warps or groups that a schedule has abreast.
constexpr int64_t kMaxAbreast = 8;
/// Under `batch_invariant`, a balanced kernel cuts the keys of sequences that
/// have at most this many queries.
constexpr int64_t kMaxInvariantCutQueries = 8;

using EmitError = function_ref<InFlightDiagnostic()>;

} // namespace mlir::fa

#endif // FA_TARGET_PROBLEM_H
