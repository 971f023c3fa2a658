//===- Storage.h - Where a kernel finds each sequence ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLOOP_STORAGE_H
#define FA_CONVERSION_FATOLOOP_STORAGE_H

#include "Sharing.h"

#include "fa/Dialect/FA/IR/Parameters.h"
#include "fa/Schedule/Problem.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/StringMap.h"

namespace mlir::fa {

/// The `length` rows of a tensor from `start`. With no `start`, all its rows.
struct Span {
  Value start;
  Int length;
};

/// The tensor whose tiles the blocks share out.
enum class Side : uint8_t { Queries, Keys };

/// Returns the name of that tensor.
StringRef getTensor(Side side);
/// Return its tiles in one head of a dense sequence, and in one of the batch.
Formula getTileCount(ScheduleAttr schedule, Side side);
Formula getTileCount(ScheduleAttr schedule, Side side, bool isRagged);

/// A tile: which sequence, its first head, and its number in that head.
struct WorkItem {
  Int batch, head, tile, partition;
  /// Tells the tile from all others of its head in the batch.
  Int number;
};

/// The tile of each head that has a `number`, if there is one.
struct FoundTile {
  Int batch, tile, number, exists;
  /// Those of its sequence.
  Span rows;
};

class Storage;

/// The tiles that stream past each tile of one `side`, in the workspace.
struct TileLists {
  TileLists(AttentionOpInterface op, ScheduleAttr schedule, MaskVariety variety,
            bool marks, Formula offset, Side side = Side::Queries);

  /// Returns how many heads have lists of their own.
  Int getHeads(IRBuilder &b, const Storage &storage) const;
  /// Builds whether the sequence of `item` has too.
  Int isMadeFor(IRBuilder &b, const WorkItem &item) const;
  /// Returns the list of `item`.
  Int find(IRBuilder &b, const Storage &storage, const WorkItem &item) const;
  /// Returns whether there is a counter from which blocks draw their tiles.
  bool hasCounter() const { return schedule.getOrder() == WorkOrder::Drawn; }
  /// Returns whether there is nothing else.
  bool isOnlyCounter() const { return count.isZero(); }
  /// Has the tiles that are drawn last sorted by the lengths of their lists, in
  /// the calls that would otherwise end on a long one.
  void sortLastTiles(AttentionOpInterface op);
  /// Returns how many tiles that differ only in their heads are drawn in a row.
  Formula countTogether() const;
  /// Builds the tile of a dense sequence that has this `place` in its order.
  Int getTileAt(IRBuilder &b, const Storage &storage, Int batch,
                Int place) const;
  /// Returns the `i32`s of a tile's marks.
  int64_t countMarkWords() const;
  /// Return where the marks start, where that counter and that order are, and
  /// where all ends.
  Formula getMarksOffset() const;
  Formula getCounterOffset() const;
  Formula getOrderOffset() const;
  Formula getEnd() const;

  ScheduleAttr schedule;
  Side side;
  MaskVariety variety;
  /// Whether the keys that are seen are marked in each tile.
  bool marks;
  /// Whether a tile counts as full only if the mask's bounds leave all of it
  /// too. Kernels find those by themselves.
  bool isExact = marks;
  /// Their start in bytes, their number, and the tiles of each.
  Formula offset, count = 0, tiles;
  /// How many of a sequence's first tiles are sorted, and a bound on that.
  Formula sorted = 0;
  int64_t mostSorted = 0;
  /// The elements of one head of the keys and values that sorted tiles read.
  Formula sortedElements = 0;
};

/// A kernel's arguments. Everything that depends on whether they are dense,
/// padded, ragged or paged is here.
class Storage {
public:
  Storage(IRBuilder &b, DescriptionOpInterface op);

  /// Returns the argument of that name, or null. Of stats it has the maxima,
  /// and the name with `_log` added has the logs.
  Value operator[](StringRef name) const { return arguments.lookup(name); }

  /// Maps each value that the op takes from outside to the kernel's own.
  const IRMapping &getCaptures() const { return captures; }

  /// Adds a contiguous tensor at `offset` in the workspace, and returns its
  /// end.
  Formula addToWorkspace(StringRef name, RankedTensorType type,
                         const Formula &offset, ArrayRef<Formula> sizes);
  /// Adds `lists`, and their `marks`, `counter` and `order` if they have those.
  void addLists(const TileLists &lists);
  const std::optional<TileLists> &getLists() const { return lists; }
  /// Adds a table of `i32`s at `offset` in the workspace.
  void addTable(StringRef name, const Formula &offset, const Formula &rows,
                int64_t columns);
  /// Adds `o_parts`, `lse_maxima` and `lse_sums`, which hold partial results in
  /// f32 at the start of the workspace. With no `batch`, they are ragged.
  void addParts(const std::optional<Formula> &batch, const Formula &rows,
                const Formula &heads);
  /// Adds parts with `splits` times the heads of `out`.
  void addWorkspace(const Formula &splits);

  /// Adds a matrix of `f32`s at `offset` in the workspace.
  void addSums(StringRef name, const Formula &offset, const Formula &rows,
               const Formula &columns);
  /// Returns no name, that of `lse`, or those of its stats.
  SmallVector<StringRef> getLseNames() const;

  /// Adds f32 tensors of the shape of `lse`, from the start of the workspace.
  /// They are the components of one, `kNumbersName`.
  void addColumns(ArrayRef<StringRef> names);

  /// Returns a tensor of floats as integers, which `fa.read_range` can scan.
  Value getBits(StringRef tensor) const;

  Int getHeads(StringRef tensor) const;
  Span getAllRows(StringRef tensor) const;
  /// Returns the rows of Q and O that belong to `count` sequences from `batch`.
  Span getQueries(Int batch, Int count) const;
  /// Returns how many of a sequence's `queries` are not padding.
  Int getQueryLength(Int batch, const Span &queries) const;
  Span getKeys(Int batch) const;
  /// Returns the rows that belong to any sequence, in entry `batch` of a dense
  /// tensor or in all of a ragged one.
  Span getOwnedRows(Side side, Int batch) const;
  Int getBatchSize() const;

  Value getSequence(StringRef tensor, Value batch, Value head, const Span &span,
                    int64_t heads = 1) const;
  /// Returns a sequence of K or V. Of pages, only the rows from `span.start`
  /// are read, and with a `list` only those that it marks.
  Value getKeySequence(StringRef tensor, Value batch, Value head,
                       const Span &span, Value list) const;

  /// Returns how many numbers the tiles of one head take.
  Int countTiles(ScheduleAttr schedule, Side side = Side::Queries) const;
  FoundTile findTile(ScheduleAttr schedule, Int number,
                     Side side = Side::Queries) const;
  FoundTile findFirstTile(ScheduleAttr schedule, Int batch) const;

  /// Builds the work loop, and `body` for each tile of the first `heads` that
  /// has rows. With `order = drawn` the loop is a queue.
  void forEachTile(ScheduleAttr schedule, Int heads, Value partitions,
                   function_ref<void(const WorkItem &, const Span &)> body,
                   Side side = Side::Queries) const;

private:
  void buildQueue(ValueRange bounds, size_t tileBound,
                  function_ref<void(ArrayRef<Int>)> body) const;
  Int lookUp(StringRef tensor, Value index, Value limit) const;
  Span getSpan(StringRef offsets, StringRef tensor, Int first, Int count) const;
  Int getFirstTile(ScheduleAttr schedule, Int batch, Side side) const;

  IRBuilder &b;
  std::optional<TileLists> lists;
  llvm::StringMap<Value> arguments;
  IRMapping captures;
  /// Whether `kv_lengths` leaves out one key for each query.
  bool isBeforeAppend = false;
  /// See `getSharesPairs`.
  std::optional<Guard> sharesPairs;
};

/// Builds an `fa.work_loop` around `body`.
void buildWorkLoop(IRBuilder &b, ValueRange bounds,
                   function_ref<void(ArrayRef<Int>)> body);

/// Returns the trips of `forEachTile` with one partition.
Formula getWorkCount(AttentionOpInterface op, ScheduleAttr schedule,
                     Side side = Side::Queries);
/// Returns the bytes that `addWorkspace` takes.
Formula getWorkspaceBytes(AttentionOp op, const Formula &splits);

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_STORAGE_H
