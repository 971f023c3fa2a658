//===- Abreast.cpp - Rows that lie across the warps -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Under a schedule with `abreast`, each warp or group has only some of a row's
// keys. What needs the whole row goes through shared memory: its maximum, its
// sum, and the weights for the second product.

#include "Patterns.h"
#include "RowMath.h"

#include "fa/Schedule/SharedMemory.h"

using namespace mlir;
using namespace mlir::fa;

static Value allocate(tile::RolesOp roles, tile::BufferType type) {
  IRBuilder b(roles.getLoc(), roles);
  return tile::AllocOp::create(b, type);
}

static bool crossesWarps(Operation *op) {
  auto reduce = dyn_cast<tile::ReduceOp>(op);
  return reduce && !reduce.getInThread() &&
         !tile::getLayout(reduce.getSource().getType())
              .getButterflies(reduce.getAxis());
}

static bool takesWeights(Operation *op) {
  auto product = dyn_cast<tile::MmaOp>(op);
  return product && tile::isFragment(product.getLhs().getType());
}

/// Marks `op` as part of the step that has just got its scores.
template <typename Op>
static Op afterScores(const Placement &placement, Op op) {
  return placement.place(Step::AwaitScores, op);
}

/// Has each warp write `own` to `buffer` from `column` on, and then read what
/// all wrote as `type`.
static Value exchange(IRBuilder &b, const Placement &placement, Value own,
                      Value buffer, int64_t column, Type type) {
  int64_t warps = placement.getSoftmaxWarps();
  afterScores(placement, tile::WriteOp::create(b, own, buffer, column));
  afterScores(placement, tile::SyncOp::create(b, warps));
  Value all =
      afterScores(placement, tile::ReadOp::create(b, type, buffer, 0, column));
  // All must have read before any writes again. In the key loop, the barrier of
  // the weights sees to that.
  auto isExchange = [](Operation &op) {
    return takesWeights(&op) || crossesWarps(&op);
  };
  Block::iterator end = b.getInsertionBlock()->end(),
                  next = std::find_if(std::next(b.getInsertionPoint()), end,
                                      isExchange);
  if (next == end || !takesWeights(&*next))
    afterScores(placement, tile::SyncOp::create(b, warps));
  return all;
}

/// Has all warps take `branch` if any would, since they meet in it. Their votes
/// lie in the last columns of `buffer`.
static void voteAcross(scf::IfOp branch, const Placement &placement,
                       Value buffer) {
  IRBuilder b(branch.getLoc(), branch);
  const Chip &chip = placement.target.chip;
  int64_t warps = chip.groupWarps, groups = placement.schedule.getGroups();
  auto getType = [&](const Layout &layout) {
    return tile::getFragmentType(layout, b.getF32Type());
  };
  Value vote = tensor::SplatOp::create(
      b, arith::UIToFPOp::create(b, b.getF32Type(), branch.getCondition()),
      getType(
          {{}, {{chip.lanes, {0, 0}}}, {{warps, {0, 1}}, {groups, {1, 0}}}}));
  Value votes =
      exchange(b, placement, vote, buffer,
               cast<tile::BufferType>(buffer.getType()).getColumns() - warps,
               getType({{{groups, {1, 0}}},
                        {{warps, {0, 1}}, {chip.lanes / warps, {0, 0}}},
                        {{warps * groups, {0, 0}}}}));
  branch.getConditionMutable().set(
      tile::AnyOp::create(b, compare(b, arith::CmpFPredicate::OGT, votes, 0)));
}

/// Each share of the columns is reduced where it is. Then every warp reads the
/// results of all, and reduces those.
static void reduceAcross(tile::ReduceOp op, const Placement &placement,
                         Value buffer) {
  IRBuilder b(op.getLoc(), op);
  auto getType = [&](Layout layout, Point shareStep) {
    layout.warps.back().step = shareStep;
    return tile::getFragmentType(layout, b.getF32Type());
  };
  Layout whole = tile::getLayout(op.getSource().getType()),
         rows = whole.reduce(kColumnAxis), all = rows;
  Value stacked = tile::CastOp::create(
      b, getType(whole, {whole.getShape()[kRowAxis], 0}), op.getSource());
  Value own = tile::CastOp::create(b, getType(rows, {0, 1}),
                                   reduceRows(b, op.getCombiner(), stacked));
  all.registers.insert(all.registers.begin(), {rows.warps.back().size, {0, 1}});
  Value shares = exchange(b, placement, own, buffer, 0, getType(all, {0, 0}));
  op.replaceAllUsesWith(reduceRows(b, op.getCombiner(), shares));
  op.erase();
}

static void shareWeights(tile::MmaOp op, const Placement &placement,
                         tile::RolesOp roles) {
  auto weights = cast<RankedTensorType>(op.getLhs().getType());
  Value buffer =
      allocate(roles, placement.target.unit.getBufferType(RankedTensorType::get(
                          weights.getShape(), weights.getElementType())));
  // The barrier of the votes or the maxima is behind all reads of the last
  // weights.
  IRBuilder b(op.getLoc(), op);
  placement.place(Step::NarrowWeights,
                  tile::WriteOp::create(b, op.getLhs(), buffer));
  placement.place(Step::StartOutput,
                  tile::SyncOp::create(b, placement.getSoftmaxWarps()));
  op.getLhsMutable().set(buffer);
}

void fa::exchangeAbreast(tile::RolesOp roles, const Placement &placement) {
  Value buffer =
      allocate(roles, getExchangeBuffer(placement.target, placement.schedule,
                                        placement.problem));
  roles.walk([&](scf::IfOp op) {
    if (op.getCondition().getDefiningOp<tile::AnyOp>() &&
        llvm::any_of(llvm::make_pointer_range(*op.thenBlock()), crossesWarps))
      voteAcross(op, placement, buffer);
  });
  roles.walk([&](tile::ReduceOp op) {
    if (crossesWarps(op))
      reduceAcross(op, placement, buffer);
  });
  roles.walk([&](tile::MmaOp op) {
    if (takesWeights(op))
      shareWeights(op, placement, roles);
  });
}
