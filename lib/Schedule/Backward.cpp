//===- Backward.cpp - The schedules of the backward pass ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Schedule/Backward.h"

#include "fa/Schedule/Problem.h"
#include "fa/Schedule/Verifier.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fa;
using enum BackwardLoop;

BackwardScheduler::BackwardScheduler(const Target &target,
                                     AttentionBackwardOp op,
                                     ArrayRef<Variable> variables)
    : target(target), op(op), mask(op.getMask()),
      whole(fa::getProblem(target, op, mask)),
      depths{whole.depth, whole.valueDepth},
      spreads(llvm::any_of(variables, [](const Variable &each) {
        return !each.uses.empty();
      })) {}

//===----------------------------------------------------------------------===//
// Problems
//===----------------------------------------------------------------------===//

/// Returns what `loop` holds, given the depths of its tiles.
static LoopTiles getTiles(BackwardLoop loop, TileDepths depths, Type result) {
  LoopTiles tiles = {.queries = {depths.keys}};
  if (loop == Dv)
    tiles.values.push_back(depths.values);
  else if (loop != Stats)
    tiles.queries.push_back(depths.values);
  if (loop >= Dv)
    tiles.sums.push_back(depths.values);
  bool sumsSlopes = loop == Dq || loop == Dk || loop >= Dkv;
  if (sumsSlopes)
    tiles.sums.push_back(depths.keys);
  tiles.keys = tiles.queries;
  tiles.reused = {sumsSlopes};
  if (loop >= Dkv)
    tiles.reused.push_back(true);
  tiles.scores = std::ssize(tiles.queries);
  tiles.weights = std::ssize(tiles.sums);
  tiles.delegates = loop == Apart;
  tiles.stores.assign(tiles.sums.size(), result);
  return tiles;
}

Problem BackwardScheduler::getProblem(BackwardLoop loop,
                                      TileDepths padded) const {
  LoopTiles exact = getTiles(loop, depths, op.getGradType());
  bool sums = !exact.sums.empty();
  bool hasEnds = keepsKeys(loop) ? op.getQOffsets() || op.getQLengths()
                                 : op.getKvOffsets() || op.getKvLengths();
  LoopTiles tiles = getTiles(loop, padded, op.getGradType());
  if (keepsKeys(loop) && target.rules.streamsNumbers())
    tiles.numbers.push_back(kQueryNumbers);
  if (loop == Dqkv) {
    // A part of dQ takes whole panels of K.
    tile::BufferType keys = target.unit.getBufferType(
        RankedTensorType::get({64, padded.keys}, op.getInputType()));
    tiles.parts.push_back(keys.getPanels() * keys.getPanelColumns());
  }
  return {.depth = *llvm::max_element(exact.queries),
          .valueDepth = sums ? *llvm::max_element(exact.sums) : 0,
          .input = whole.input,
          .cache = whole.cache,
          .output = sums ? op.getGradType() : Float32Type::get(op.getContext()),
          .group = 1,
          .gathers = sums && hasEnds,
          .banded = mask.isBanded(),
          .listed = !mask.isClosedForm(),
          .scored = !op.getScore().empty() || op.getDropout(),
          .pieces = whole.pieces,
          .tiles = tiles};
}

//===----------------------------------------------------------------------===//
// Choosing
//===----------------------------------------------------------------------===//

SmallVector<BackwardLoop>
BackwardScheduler::listLoops(ArrayRef<BackwardLoop> summing) const {
  SmallVector<BackwardLoop> loops(!op.hasStats(), Stats);
  llvm::append_range(loops, summing);
  if (spreads)
    loops.push_back(Spread);
  return loops;
}

/// No fixed order evens out tiles whose work depends on data.
WorkOrder BackwardScheduler::chooseOrder(BackwardLoop loop) const {
  // These share out their work by themselves.
  if (loop == Spread || loop == Dqkv)
    return WorkOrder::Linear;
  bool isRagged = op.getQOffsets() || op.getKvOffsets();
  // Nearly all the tiles of `stats` do nothing.
  if (loop != Stats && (isRagged || mask.readsData()))
    return WorkOrder::Hardware;
  return mask.isTriangular() && !mask.isBanded() && !isRagged
             ? WorkOrder::Folded
             : WorkOrder::Linear;
}

/// Returns whether tiles of both depths can be either factor of a product.
bool BackwardScheduler::takes(ScheduleAttr schedule, Problem problem,
                              TileDepths padded) const {
  return llvm::all_of(std::array{padded.keys, padded.values}, [&](int64_t own) {
    problem.depth = problem.valueDepth = own;
    TileDepths needed = target.unit.getTileDepths(schedule, problem);
    return needed.keys == own && needed.values == own;
  });
}

/// Returns those that can run with the least padding, the best first.
SmallVector<BackwardScheduler::Tile>
BackwardScheduler::listTiles(BackwardLoop loop) const {
  // In f16, each row of dK has a unit of its own, which dQ could not sum over.
  if (loop == Dqkv && op.getInputType().isF16())
    return {};
  if (loop >= Apart && whole.isPrecise())
    return {};
  ScheduleFields given = {.groups = 1, .order = chooseOrder(loop)};
  // The units of a sum in f16 seldom change.
  given.rescaleThreshold = 1;
  if (!target.pipeline.getCopyEngine())
    given.staging = 0;

  SmallVector<Tile> tiles;
  for (int64_t step = 16; step <= 64 && tiles.empty(); step *= 2) {
    TileDepths padded = {roundUp(depths.keys, step),
                         roundUp(depths.values, step)};
    Problem problem = getProblem(loop, padded);
    auto runs = [&](const Proposal &form) {
      return takes(form.schedule, problem, padded) &&
             canRun(target, form, problem);
    };
    for (TileRows rows : target.rules.listTiles(problem)) {
      given.queries = rows.resident;
      given.keys = rows.streamed;
      given.overlap =
          rows.overlaps && !problem.tiles->sums.empty() && !problem.isPrecise();
      SmallVector<Proposal> forms =
          target.rules.complete(target, problem, given);
      if (llvm::all_of(forms, runs))
        tiles.push_back({padded, forms});
    }
  }
  return tiles;
}

SmallVector<BackwardProposal>
BackwardScheduler::propose(ArrayRef<BackwardLoop> summing) const {
  SmallVector<std::pair<BackwardLoop, Tile>, 0> best;
  size_t count = SIZE_MAX;
  for (BackwardLoop loop : listLoops(summing)) {
    SmallVector<Tile> tiles = listTiles(loop);
    if (tiles.empty())
      return {};
    best.emplace_back(loop, tiles.front());
    count = std::min(count, tiles.front().forms.size());
  }
  SmallVector<BackwardProposal> proposals(count);
  for (const auto &[loop, tile] : best) {
    for (auto [proposal, form] :
         llvm::zip_equal(proposals, ArrayRef(tile.forms).take_back(count))) {
      proposal.loops.push_back({loop, form.schedule, tile.depths});
      proposal.guard &= form.guard;
    }
  }
  return proposals;
}

SmallVector<BackwardProposal> BackwardScheduler::propose() const {
  for (ArrayRef<BackwardLoop> summing : getSummingLoops().drop_front()) {
    SmallVector<BackwardProposal> tiled = propose(summing);
    if (tiled.empty())
      continue;
    // A relay does not serve all calls.
    SmallVector<BackwardProposal> proposals = propose(Dqkv);
    proposals.append(tiled);
    return proposals;
  }
  return {};
}

std::optional<std::string> BackwardScheduler::whyNotTiled() const {
  if (std::optional<std::string> why =
          target.unit.whyNotTiled(getProblem(Dkv, depths)))
    return why;
  if (!propose().empty())
    return std::nullopt;
  return llvm::formatv(
      "{0} has no room for tiled gradients{1} at depths {2} and {3}",
      target.chip.name, whole.isPrecise() ? " in f32" : "", op.getDepth(),
      op.getValueDepth());
}

//===----------------------------------------------------------------------===//
// Checking
//===----------------------------------------------------------------------===//

/// Returns whether `schedule` is `usual` but for those `fields`.
static bool differsOnlyIn(ScheduleAttr schedule, ScheduleAttr usual,
                          auto... fields) {
  ScheduleFields given = ScheduleFields::of(schedule),
                 edited = ScheduleFields::of(usual);
  ((edited.*fields = given.*fields), ...);
  return edited.getIfValid(schedule.getContext()) == schedule;
}

/// The other fields choose the matrix instructions, trade accuracy, or are for
/// the forward pass.
LogicalResult BackwardScheduler::verifyFields(const LoopSchedule &usual,
                                              ScheduleAttr schedule,
                                              EmitError emitError) const {
  using F = ScheduleFields;
  bool isApart = usual.loop == Apart;
  if (!isApart && usual.loop != Dqkv) {
    if (differsOnlyIn(schedule, usual.schedule, &F::queries, &F::keys,
                      &F::groups, &F::residents, &F::stages, &F::queryStages,
                      &F::scoreStages, &F::overlap, &F::turns, &F::staging,
                      &F::order))
      return success();
    return emitError() << "a schedule may differ from " << usual.schedule
                       << " only in queries, keys, groups, residents, stages, "
                          "query_stages, score_stages, overlap, turns, staging "
                          "and order";
  }
  // Only the target knows how its groups can share a part of dQ, or keep step
  // with a delegate.
  SmallVector<Attribute> tiles;
  for (const Tile &tile : listTiles(usual.loop)) {
    ScheduleAttr own = tile.forms.back().schedule;
    if (isApart ? differsOnlyIn(schedule, own, &F::stages, &F::queryStages,
                                &F::staging, &F::keys, &F::order)
                : differsOnlyIn(schedule, own, &F::stages, &F::queryStages,
                                &F::staging))
      return success();
    tiles.push_back(own);
  }
  return emitError() << "a schedule may differ from one of "
                     << ArrayAttr::get(op.getContext(), tiles) << " only in "
                     << (isApart ? "keys, order, " : "")
                     << "stages, query_stages and staging";
}

LogicalResult BackwardScheduler::verify(const LoopSchedule &usual,
                                        ScheduleAttr schedule,
                                        EmitError emitError) const {
  if (failed(verifyFields(usual, schedule, emitError)))
    return failure();
  if (schedule.getKeys() > kLongestStep)
    return emitError() << "schedule has " << schedule.getKeys()
                       << " keys, but the limit is " << kLongestStep;
  if (schedule.getOrder() == WorkOrder::Drawn)
    return emitError() << "order = drawn is for the forward pass";
  // Groups that make their own copies take turns only in attention's key loop.
  if (schedule.getTurns() && schedule.getGroups() > 1 &&
      !target.pipeline.getCopyEngine())
    return emitError() << "a schedule needs turns = false on "
                       << target.chip.name;
  Problem problem = getProblem(usual.loop, usual.depths);
  if (failed(verifySchedule(target, schedule, problem, emitError)))
    return failure();
  if (!takes(schedule, problem, usual.depths))
    return emitError() << "schedule does not take tiles of depths "
                       << usual.depths.keys << " and " << usual.depths.values;
  return success();
}

FailureOr<BackwardProposal>
BackwardScheduler::complete(const LoopSchedules &schedules,
                            EmitError emitError) const {
  if (std::optional<std::string> why = whyNotTiled())
    return emitError() << *why;
  auto summing = llvm::to_vector(llvm::make_first_range(schedules));
  SmallVector<BackwardProposal> forms = propose(summing);
  if (forms.empty())
    return emitError() << target.chip.name << " has no loop '"
                       << getName(summing.back()) << "' for it";
  // The first loop picks the form. The others must then have its matrices.
  auto getMatrices = [](ScheduleAttr schedule) {
    return std::pair(schedule.getMmaRows(), schedule.getOpenMatrices());
  };
  auto *form = std::find_if(forms.begin(), std::prev(forms.end()),
                            [&](const BackwardProposal &each) {
                              return getMatrices(each.loops.front().schedule) ==
                                     getMatrices(schedules.begin()->second);
                            });
  for (LoopSchedule &each : form->loops) {
    auto given = schedules.find(each.loop);
    if (given == schedules.end())
      continue;
    if (failed(verify(each, given->second, [&] {
          return emitError() << "in '" << getName(each.loop) << "', ";
        })))
      return failure();
    each.schedule = given->second;
  }
  return *form;
}

FailureOr<BackwardProposal>
BackwardScheduler::complete(const LoopSchedules &schedules) const {
  return complete(schedules, [&] {
    InFlightDiagnostic error = emitError(op.getLoc());
    error.abandon();
    return error;
  });
}
