//===- Backward.h - The kernels of the backward pass ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Every sum has a fixed order, so the same call gives the same bits. The
// kernels run in this order:
//
//   clear   zeroes the rows that no sequence owns
//   rows    leaves four numbers for each query in the workspace
//   stats   mends two of those where an LSE is too large to hold its row's sum
//   dq      keeps Q and dO, and streams K and V
//   dkv     keeps K and V, and streams Q and dO
//
// Where blocks may wait for each other, those two give way to:
//
//   dqkv    is `dkv`, and also adds its part of dQ to sums in the workspace
//   round   scales those, and stores them as dQ
//
// A loop has `lists` before it if the mask leaves gaps along its axis. Then
// come, for each further gradient:
//
//   reset   zeroes copies of it in the workspace
//   spread  adds to those what each pair gives, for one read of the tensor
//   collect adds the copies up
//
// A plan that uses the matrix units ends with two naive kernels, which do
// nothing unless a gradient is not finite:
//
//   restats is `stats` again, to fit the scores of the next
//   redo    works out again the rows that a hidden NaN may have reached

#ifndef FA_CONVERSION_FATOLOOP_BACKWARD_H
#define FA_CONVERSION_FATOLOOP_BACKWARD_H

#include "Algorithm.h"
#include "ResidentKeys.h"

#include "fa/Dialect/FA/Transforms/Variables.h"
#include "fa/Schedule/BackwardLoop.h"

#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::fa {

/// Those four numbers. A weight is `exp2((score - origin) * log2(e) - log)`,
/// the mean is `dot(dO, O) - dLSE`, and the flag is not 0 if the row needs
/// mending. The origins are 0 in the tiles that `stats` leaves alone, and only
/// there.
constexpr StringRef kOrigins = "lse_origins", kLogs = "lse_logs",
                    kMeans = "lse_means", kFlags = "lse_flags";
constexpr StringRef kRowColumns[] = {kOrigins, kLogs, kMeans, kFlags};
static_assert(std::size(kRowColumns) == kQueryNumbers);
/// Returns their bytes. The kernels take turns with the rest of the workspace.
Formula getColumnBytes(AttentionBackwardOp op);

/// A tiled loop in f32 that may have more than `kMostPreciseSteps` is launched
/// several times. Each launch has its number under this name, takes that part
/// of the steps, and adds to what the others left.
constexpr StringRef kPartName = "part";
constexpr int64_t kMostParts = 16;
/// Returns how many launches that takes for a loop that keeps `side`, if it may
/// be several.
std::optional<Formula> countParts(AttentionBackwardOp op, ScheduleAttr schedule,
                                  Side side);

class Peer;

/// The pairs of a query and a key in one step, along either axis.
struct Pairs {
  /// The products of Q and K.
  Value dots;
  /// Builds those of dO and V.
  function_ref<Value()> getWeightGrads;
  Int isFull;
  const std::optional<Dropout> &dropout;
  function_ref<Value(Value, PairFunction)> map;
  function_ref<Value(Value)> hide;
  /// Returns a tile with one of `kRowColumns` of each pair's query.
  function_ref<Value(StringRef)> ofQuery;
  /// Whether any of those queries has an origin, if that is quickly known.
  Value hasOrigins = {};
};

/// What the kernels are built with.
struct BackwardBuilder {
  BackwardBuilder(IRBuilder &b, AttentionBackwardOp op, const Tiling &tiling);

  /// Returns the power of 2 that all weights are multiplied by. It keeps the
  /// faint ones of a long row within f16's range.
  int getLift() const { return tiling.weights.isF16() ? 14 : 0; }

  /// The log of a sum, and an exponent that has it, round by more than f32
  /// inputs allow. For those, `kLogs` holds `exp2(-log)`, to multiply by.
  bool hasFactors() const { return op.getInputType().isF32(); }

  Value getRows(StringRef tensor, const QueryTile &tile) const {
    return storage.getSequence(tensor, tile.item.batch, tile.item.head,
                               tile.queries);
  }
  Value load(Value sequence, Value row, ArrayRef<int64_t> shape) const;
  Value loadColumn(StringRef tensor, const QueryTile &tile) const;
  /// Returns the indices of a row in a tensor like the LSE.
  SmallVector<Value> locate(Value batch, Value head, const Span &queries,
                            Int row) const;

  /// Returns the products of two tiles, in f32.
  Value multiplyRows(Value resident, Value streamed) const;
  /// Returns those times the scale. It is rounded, so that a huge score comes
  /// out the same in every kernel.
  Value scale(Value products) const;
  /// Returns `hide(tile)`, unless the tile `isFull`.
  Value hideUnless(Int isFull, Value tile, function_ref<Value()> hide) const;
  /// Applies `function`, which is like a score region, to the scaled products.
  Value evaluate(const Pairs &pairs, Region &function) const;
  /// Returns the weights, and those times `partial` unless that is empty.
  std::pair<Value, Value> getWeights(const Pairs &pairs, Region &partial) const;
  /// Returns `tile` with zeros for the pairs that dropout leaves out.
  static Value dropOut(const Pairs &pairs, Value tile);
  Value splatGain(Value like) const;
  /// Returns the gradients of the scores, given the second of those.
  Value getSlopes(const Pairs &pairs, Value weights) const;

  /// Builds the work loop, and `body` for each tile of queries under `tiles`.
  void forEachQueryTile(ScheduleAttr tiles,
                        function_ref<void(const QueryTile &)> body) const;
  /// Builds a loop over the keys that `tile` sees, or with `parts` over this
  /// launch's. Its `step` updates `state`, and also gets the first key and the
  /// tile of K.
  ValueRange forEachKeyTile(
      const QueryTile &tile, ValueRange state,
      function_ref<SmallVector<Value>(const Pairs &, Int, Value, ValueRange)>
          step,
      const std::optional<Formula> &parts = {}) const;
  /// Returns the number of this launch, and its steps among those from `begin`
  /// up to `end`.
  Int getPart() const { return buildFormula(b, Formula::stored(kPartName)); }
  std::pair<Int, Int> getSteps(Int begin, Int end,
                               const std::optional<Formula> &parts) const;

  Value spread(Value column, Value like) const {
    return SpreadOp::create(b, like.getType(), column);
  }

  Value number(Value like, double value) const {
    return buildFloat(b, like.getType(), value);
  }
  Value minus(Value lhs, Value rhs) const {
    return arith::SubFOp::create(b, lhs, rhs);
  }
  Value times(Value lhs, Value rhs) const {
    return arith::MulFOp::create(b, lhs, rhs);
  }

  IRBuilder &b;
  mutable AttentionBackwardOp op;
  const Tiling &tiling;
  ScheduleAttr schedule;
  Storage storage;
};

/// Builds the body of a kernel that zeroes the three results: `all` of them, or
/// at least what no sequence owns.
void buildClear(const BackwardBuilder &builder, bool all);
/// Returns a bound on the trips of its work loops.
Formula getClearCount(AttentionBackwardOp op, ScheduleAttr schedule);

/// Nearly all tiles of `stats` do nothing, so a block looks at a run of them at
/// a time. Returns a schedule that has a tile for each run.
ScheduleAttr getStatsRuns(ScheduleAttr schedule);

/// These build the bodies of the other kernels.
void buildRows(const BackwardBuilder &builder);
void buildStats(const BackwardBuilder &builder);
void buildQueryGrads(const BackwardBuilder &builder);
void buildKeyGrads(const BackwardBuilder &builder, BackwardLoop loop);

/// These build what the last three do for one tile.
Int hasFlaggedRow(const BackwardBuilder &builder, const QueryTile &tile);
void mendRows(const BackwardBuilder &builder, const QueryTile &tile);
void sumQueryGrads(const BackwardBuilder &builder, const QueryTile &tile);
void sumKeyGrads(const BackwardBuilder &builder, BackwardLoop loop,
                 const ResidentKeys &tile, const Peer *peer = nullptr);

/// Schedules whose tiles each lie within one that a tiled loop has summed.
struct ResidentTiles {
  ScheduleAttr queries, keys;
};

/// These read what they write, so their blocks must be one warp on one row.
void buildRestats(const BackwardBuilder &builder, ResidentTiles tiled);
void buildRedo(const BackwardBuilder &builder, ResidentTiles tiled);

/// How the blocks share the sum of one further gradient. Those that may touch
/// the same element add to different copies of it.
class VariableSums {
public:
  /// `warps` is how many of a block of `schedule` hold scores.
  VariableSums(AttentionBackwardOp op, const Variable &variable,
               ScheduleAttr schedule, int64_t warps);

  /// Returns a bound on the bytes of workspace, for any one of `all`.
  static Formula getWorkspaceBytes(AttentionBackwardOp op,
                                   ArrayRef<VariableSums> all);

  /// Returns how many `spread` kernels there are.
  size_t countUses() const { return owners.size(); }
  /// Return the trips of the kernels' work loops.
  Formula getSpreadCount(size_t use) const;
  Formula getElementwiseCount(int64_t threads) const;

  /// These build the bodies of the kernels. With no `copies`, the last stores
  /// zeros.
  void buildReset(BackwardBuilder builder, int64_t threads) const;
  void buildSpread(BackwardBuilder builder, size_t use) const;
  void buildCollect(BackwardBuilder builder, int64_t threads,
                    bool hasCopies) const;

private:
  /// Into how many classes the sequences, the heads and the query tiles fall,
  /// such that no two classes touch the same element.
  struct Owners {
    Formula batches = 1, heads = 1, tiles = 1;

    Formula getCount() const { return batches * heads * tiles; }
  };

  /// Returns the copies that each of the `teams` takes.
  Formula getTeamCopies() const;
  void addCopies(Storage &storage) const;

  AttentionBackwardOp op;
  const Variable &variable;
  int64_t warps;
  /// Whether a pair's row and key tell its element from all others of a tile.
  Guard isDistinct;
  SmallVector<Owners, 1> owners;
  /// The blocks that share the tiles of one class.
  Formula teams = 1;
};

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_BACKWARD_H
