//===- TileLists.cpp - The kernel that lists the tiles to visit -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Planner.h"
#include "ResidentKeys.h"

using namespace mlir;
using namespace mlir::fa;

/// Lists the streamed tiles of `range` that the resident `tile` may see.
template <typename Tile>
static ListTilesOp buildList(IRBuilder &b, const Storage &storage,
                             const Tile &tile, std::pair<Int, Int> range) {
  const TileLists &lists = *storage.getLists();
  int64_t step = lists.schedule.getKeys();
  auto listing = ListTilesOp::create(
      b, range.first, range.second, storage["lists"],
      lists.find(storage, tile.item), storage["marks"], lists.marks ? step : 1);
  OpBuilder::InsertionGuard guard(b);
  Block *body =
      b.createBlock(&listing.getRegion(), {}, b.getI32Type(), b.getLoc());
  Interval visible = tile.classify(Int(b, body->getArgument(0)) * step);
  auto get = [&](Visibility kind) {
    return Int::constant(b, static_cast<int64_t>(kind));
  };
  Int empty = get(Visibility::Empty), partial = get(Visibility::Partial);
  Int unlessFull = visible.last.select(partial, empty);
  fa::YieldOp::create(b,
                      visible.first.select(get(Visibility::Full), unlessFull));
  return listing;
}

static void buildLists(IRBuilder &b, AttentionOpInterface op,
                       const MaskAnalysis &mask, const TileLists &lists) {
  Storage storage(b, cast<DescriptionOpInterface>(*op));
  storage.addLists(lists);
  Int heads = lists.getHeads(storage);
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
  storage.forEachTile(lists.schedule, heads, Value(), list);
}

KernelLaunch fa::addListKernel(const PlanSite &site, AttentionOpInterface op,
                               const MaskAnalysis &mask,
                               const TileLists &lists) {
  // A warp bounds what the mask reads in a tile, or marks its keys. Without
  // that, a lane will do.
  int64_t warps = mask.readsData() || lists.marks ? 16 : 4;
  ScheduleAttr schedule = ScheduleFields{.queries = warps,
                                         .keys = site.target.chip.lanes,
                                         .groups = warps,
                                         .naive = true}
                              .get(op.getContext());
  return {addKernel(site, "lists", schedule,
                    [&](IRBuilder &b) { buildLists(b, op, mask, lists); }),
          getBlockCount(site.target, schedule, lists.count)};
}
