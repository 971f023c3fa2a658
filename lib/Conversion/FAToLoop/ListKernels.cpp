//===- ListKernels.cpp - The kernels that list and sort the tiles ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Planner.h"
#include "ResidentKeys.h"

#include "mlir/Analysis/SliceAnalysis.h"

using namespace mlir;
using namespace mlir::fa;

/// Lists the streamed tiles of `range` that the resident `tile` may see.
template <typename Tile>
static ListTilesOp buildList(IRBuilder &b, const Storage &storage,
                             const Tile &tile, std::pair<Int, Int> range) {
  const TileLists &lists = *storage.getLists();
  int64_t step = lists.schedule.getKeys();
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(
      scf::IfOp::create(b, lists.isMadeFor(b, tile.item)).thenYield());
  auto listing =
      ListTilesOp::create(b, range.first, range.second, storage["lists"],
                          lists.find(b, storage, tile.item), storage["marks"],
                          lists.marks ? step : 1);
  Block *body =
      b.createBlock(&listing.getRegion(), {}, b.getI32Type(), b.getLoc());
  auto [visible, isLevel] =
      TileClass{tile.classify(Int(b, body->getArgument(0)) * step)};
  auto get = [&](Visibility kind) {
    return Int::constant(b, static_cast<int64_t>(kind));
  };
  Int empty = get(Visibility::Empty), partial = get(Visibility::Partial);
  Int unlessFull = visible.last.select(partial, empty);
  if (isLevel)
    unlessFull = Int(b, isLevel).select(partial + kLevelBit, unlessFull);
  fa::YieldOp::create(b,
                      visible.first.select(get(Visibility::Full), unlessFull));
  return listing;
}

static void buildLists(IRBuilder &b, AttentionOpInterface op,
                       const MaskAnalysis &mask, const TileLists &lists) {
  Storage storage(b, cast<DescriptionOpInterface>(*op));
  storage.addLists(lists);
  Int heads = lists.getHeads(b, storage);
  if (lists.hasCounter()) {
    storage.addTable("reset", lists.getCounterOffset(), 1, 1);
    buildWorkLoop(b, Value(heads.like(1)), [&](ArrayRef<Int> at) {
      RecordOp::create(b, Value(heads.like(0)), storage["reset"], at[0]);
    });
  }
  if (lists.isOnlyCounter())
    return;
  if (lists.side == Side::Keys)
    return ResidentKeys::forEach(b, op, mask, storage, lists.schedule, heads,
                                 [&](const ResidentKeys &tile) {
                                   buildList(b, storage, tile,
                                             tile.getQueryTiles());
                                 });
  auto list = [&](const WorkItem &item, const Span &queries) {
    QueryTile tile(b, op, mask, storage, lists.schedule, item, queries);
    ListTilesOp listing =
        buildList(b, storage, tile, tile.getKeyTiles(tile.getVisibleKeys()));
    if (!lists.marks)
      return;
    OpBuilder::InsertionGuard guard(b);
    Block *seen =
        b.createBlock(&listing.getSeen(), {}, b.getI32Type(), b.getLoc());
    fa::YieldOp::create(b, tile.sees({b, seen->getArgument(0)}));
  };
  ScheduleFields tiles = ScheduleFields::of(lists.schedule);
  if (lists.hasCounter())
    tiles.order = WorkOrder::Linear;
  storage.forEachTile(tiles.get(op.getContext()), heads, Value(), list);
}

/// Returns whether the mask may read an element of its own for each pair.
static bool readsPairs(AttentionOpInterface op) {
  if (op.getMask().empty())
    return false;
  auto isFine = [&](ReadOp read, Value position) {
    SetVector<Operation *> users;
    getForwardSlice(position, &users, {[](Operation *user) {
                      return !isDivision(user) &&
                             !isa<arith::ShRSIOp, arith::ShRUIOp>(user);
                    }});
    return users.contains(read);
  };
  return llvm::any_of(op.getMask().getOps<ReadOp>(), [&](ReadOp read) {
    return read.getIndices().size() > 1 &&
           isFine(read, op.getMask().getArgument(kKeyArgument)) &&
           read.getIndices().drop_back().back() !=
               op.getMask().getArgument(kBatchArgument);
  });
}

KernelLaunch fa::addListKernel(const PlanSite &site, AttentionOpInterface op,
                               const MaskAnalysis &mask,
                               const TileLists &lists) {
  // A warp scans a tile's pairs, or marks its keys. Without that, a lane will
  // do.
  int64_t warps = readsPairs(op) || lists.marks ? 16 : 4;
  ScheduleAttr schedule = ScheduleFields{.queries = warps,
                                         .keys = site.target.chip.lanes,
                                         .groups = warps,
                                         .naive = true}
                              .get(op.getContext());
  return {addKernel(site, "lists", schedule,
                    [&](IRBuilder &b) { buildLists(b, op, mask, lists); }),
          getBlockCount(site.target, schedule,
                        lists.isOnlyCounter() ? 1 : lists.count)};
}

KernelLaunch fa::addSortKernel(const PlanSite &site, AttentionOp op,
                               const TileLists &lists) {
  ScheduleAttr schedule = ScheduleFields{.queries = 1,
                                         .keys = site.target.chip.lanes,
                                         .groups = 1,
                                         .naive = true}
                              .get(op.getContext());
  Formula tiles = getTileCount(lists.schedule, lists.side),
          sequences = lists.count / max(tiles, 1);
  auto build = [&](IRBuilder &b) {
    Storage storage(b, op);
    storage.addLists(lists);
    Int count = buildFormula(b, lists.sorted);
    buildWorkLoop(
        b, {buildFormula(b, sequences), count}, [&](ArrayRef<Int> at) {
          Int first = at[0] * buildFormula(b, tiles);
          Value rank = RankListOp::create(b, storage["lists"], first, at[1],
                                          count, lists.mostSorted);
          RecordOp::create(b, Value(at[1]), storage["order"], first + rank);
        });
  };
  return {addKernel(site, "order", schedule, build),
          getBlockCount(site.target, schedule, sequences * lists.sorted)};
}
