//===- BackwardPlanner.cpp - The plans of the backward pass ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackwardRelay.h"
#include "Copies.h"

#include "fa/Dialect/FA/Transforms/Entry.h"
#include "fa/Schedule/Backward.h"
#include "fa/Schedule/Proposals.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;

static Side getSide(BackwardLoop loop) {
  return keepsKeys(loop) ? Side::Keys : Side::Queries;
}

namespace {
class BackwardPlanner {
public:
  BackwardPlanner(const PlanSite &site, AttentionBackwardOp op,
                  ArrayRef<Variable> variables)
      : site(site), target(site.target), op(op), variables(variables),
        scheduler(target, op, variables),
        naive{getNaiveSchedule(target, op.getContext()),
              pad(target.chip.lanes)} {
    naive.weights = Float32Type::get(op.getContext());
  }

  void addPlans(ArrayRef<BackwardProposal> tuned) {
    SmallVector<NamedOperand> operands = op.getNamedOperands();
    Guard hasNoRows = getRowCount(operands[0]) == 0 ||
                      getBatchSize(op).getFormula() == 0,
          hasNoKeys = getRowCount(operands[1]) == 0;
    // With no keys, a sink is the whole of its LSE.
    bool sumsSinks = op.getSinksGrad() && op.getLseGrad();
    addZerosPlan(sumsSinks ? hasNoRows : hasNoRows || hasNoKeys);
    if (sumsSinks)
      addNaivePlan("", hasNoKeys);
    if (std::optional<std::string> why = scheduler.whyNotTiled())
      return addNaivePlan(*why + ", so the slow naive kernels run");

    if (const Problem &problem = scheduler.getProblem(); problem.pieces > 1)
      addNaivePlan("", problem.hasFewQueries());
    std::string why = addTiledPlans(site, op, scheduler.getProblem(), [&] {
      BackwardPlanner padded(site, op, variables);
      for (const BackwardProposal &proposal : tuned)
        padded.addTiledPlan(proposal);
      for (const BackwardProposal &proposal : scheduler.propose())
        padded.addTiledPlan(proposal);
    });
    addNaivePlan("the slow naive kernels run, because " + why);
  }

private:
  TileDepths pad(int64_t step) {
    return {roundUp(op.getDepth(), step), roundUp(op.getValueDepth(), step)};
  }

  StringRef addKernel(StringRef kind, const Tiling &tiling,
                      function_ref<void(const BackwardBuilder &)> build) {
    return fa::addKernel(site, kind, tiling.schedule,
                         [&](IRBuilder &b) { build({b, op, tiling}); });
  }

  KernelLaunch addClear(bool all) {
    return {addKernel("clear", naive,
                      [&](const BackwardBuilder &b) { buildClear(b, all); }),
            getBlockCount(target, naive.schedule,
                          getClearCount(op, naive.schedule))};
  }

  Formula countBlocks(ScheduleAttr schedule, Side side) const {
    return getBlockCount(target, schedule, getWorkCount(op, schedule, side));
  }

  KernelLaunch addLoop(BackwardLoop loop, const Tiling &tiling) {
    auto build = [&](const BackwardBuilder &builder) {
      if (loop == BackwardLoop::Stats)
        buildStats(builder);
      else if (loop == BackwardLoop::Dq)
        buildQueryGrads(builder);
      else
        buildKeyGrads(builder, loop);
    };
    StringRef kind =
        getName(loop == BackwardLoop::Apart ? BackwardLoop::Dkv : loop);
    return {addKernel(kind, tiling, build),
            countBlocks(loop == BackwardLoop::Stats
                            ? getStatsRuns(tiling.schedule)
                            : tiling.schedule,
                        getSide(loop))};
  }

  /// Returns the launches of a loop. Those that a call can spare have no
  /// blocks.
  SmallVector<KernelLaunch> addParts(BackwardLoop loop, const Tiling &tiling) {
    KernelLaunch whole = addLoop(loop, tiling);
    std::optional<Formula> parts =
        countParts(op, tiling.schedule, getSide(loop));
    if (!parts || loop == BackwardLoop::Stats)
      return {whole};
    Builder b(op);
    return llvm::map_to_vector(llvm::seq(kMostParts), [&](int64_t part) {
      NamedAttribute number(kPartName, b.getStringAttr(Twine(part)));
      return KernelLaunch{whole.kernel, whole.blocks * Formula(*parts > part),
                          b.getDictionaryAttr(number)};
    });
  }

  int64_t getNaiveThreads() const {
    return naive.schedule.getGroups() * target.chip.lanes;
  }

  KernelLaunch addCollect(const VariableSums &sums, const Tiling &tiling,
                          bool hasCopies) {
    return {addKernel("collect", tiling,
                      [&](const BackwardBuilder &b) {
                        sums.buildCollect(b, getNaiveThreads(), hasCopies);
                      }),
            getBlockCount(target, tiling.schedule,
                          sums.getElementwiseCount(getNaiveThreads()))};
  }

  static void addLaunches(PlanOp plan, ArrayRef<KernelLaunch> launches) {
    auto b = IRBuilder::atBlockEnd(plan.getLoc(), plan.getBody());
    for (const KernelLaunch &each : launches) {
      auto launch = fa::LaunchOp::create(b, each.kernel, each.blocks.str());
      if (each.bindings)
        launch->setAttr(kBindingsAttrName, each.bindings);
    }
  }

  void addZerosPlan(const Guard &guard) {
    PlanOp plan =
        appendPlan(site.entry, "zeros", guard, "", addClear(/*all=*/true));
    for (const Variable &variable : variables)
      addLaunches(plan, addCollect({op, variable, naive.schedule, 1}, naive,
                                   /*hasCopies=*/false));
  }

  /// Adds the kernels of the further gradients, and returns the bytes of all
  /// the workspace. `pairs` is for the loops with products.
  Formula addVariables(const Tiling &rows, const Tiling &pairs,
                       SmallVectorImpl<KernelLaunch> &launches) {
    SmallVector<VariableSums, 0> all;
    for (const Variable &variable : variables) {
      const Tiling &tiling = variable.uses.empty() ? rows : pairs;
      Problem problem =
          scheduler.getProblem(BackwardLoop::Spread, tiling.depths);
      const VariableSums &sums = all.emplace_back(
          op, variable, tiling.schedule,
          getRoles(target, tiling.schedule, problem).front().warps);
      KernelLaunch collect = addCollect(sums, rows, sums.countUses() > 0);
      auto reset = [&](const BackwardBuilder &b) {
        sums.buildReset(b, getNaiveThreads());
      };
      launches.push_back({addKernel("reset", rows, reset), collect.blocks});
      for (size_t use : llvm::seq(sums.countUses())) {
        auto build = [&](const BackwardBuilder &b) {
          sums.buildSpread(b, use);
        };
        launches.push_back(
            {addKernel("spread", tiling, build),
             getBlockCount(target, tiling.schedule, sums.getSpreadCount(use))});
      }
      launches.push_back(collect);
    }
    return VariableSums::getWorkspaceBytes(op, all);
  }

  using Loops = SmallVector<std::pair<BackwardLoop, Tiling>, 0>;

  /// Returns the schedule of `round`, which has a tile for each step of `loop`.
  ScheduleAttr getRoundSchedule(ScheduleAttr loop) const {
    int64_t rows = loop.getKeys();
    if (target.unit.transposesParts()) {
      ScheduleFields wide = ScheduleFields::of(naive.schedule);
      wide.queries = rows;
      wide.groups = rows * kWideRowLanes / target.chip.lanes;
      return wide.get(loop.getContext());
    }
    return ScheduleFields{.queries = rows,
                          .keys = rows,
                          .groups = rows * loop.getGroups() / loop.getQueries(),
                          .residents = 4,
                          .producer = false,
                          .overlap = false,
                          .turns = false,
                          .order = WorkOrder::Hardware}
        .get(loop.getContext());
  }

  /// A relay, and the tiling of its `round`.
  struct RelayPlan {
    Relay sums;
    Tiling rounding;
  };

  /// The tensors of a tiled plan are aligned, so `rows` can read them in runs.
  KernelLaunch addRows(Tiling tiling, bool isAligned,
                       const std::optional<RelayPlan> &relay) {
    if (isAligned) {
      ScheduleFields wide = ScheduleFields::of(tiling.schedule);
      wide.queries *= target.chip.lanes / kWideRowLanes;
      tiling.schedule = wide.get(op.getContext());
      tiling.depths = pad(std::max<int64_t>(target.chip.lanes, 32));
    }
    auto build = [&](const BackwardBuilder &builder) {
      buildRows(builder);
      if (relay)
        relay->sums.buildReset(builder);
    };
    return {addKernel("rows", tiling, build),
            countBlocks(tiling.schedule, Side::Queries)};
  }

  void addRelay(const RelayPlan &plan, const Tiling &tiling,
                SmallVectorImpl<KernelLaunch> &launches) {
    const auto &[relay, rounding] = plan;
    auto grads = [&](const BackwardBuilder &b) { relay.buildGrads(b); };
    auto round = [&](const BackwardBuilder &b) { relay.buildRound(b); };
    launches.push_back({addKernel(getName(BackwardLoop::Dqkv), tiling, grads),
                        countBlocks(tiling.schedule, Side::Keys)});
    launches.push_back({addKernel("round", rounding, round),
                        countBlocks(rounding.schedule, Side::Queries)});
  }

  /// Returns the naive schedule with one warp, on tiles of that many rows.
  ScheduleAttr getOneWarp(int64_t rows) const {
    return ScheduleFields{.queries = rows,
                          .keys = naive.schedule.getKeys(),
                          .groups = 1,
                          .naive = true}
        .get(naive.schedule.getContext());
  }

  /// Returns the largest tiles that straddle none of the sums along `side`.
  ScheduleAttr getResidentTiles(const Loops &loops, Side side) const {
    int64_t rows = 0;
    for (const auto &[loop, tiling] : loops)
      if (getSide(loop) == side)
        rows = std::gcd(rows, tiling.schedule.getQueries());
      else if (loop == BackwardLoop::Dqkv)
        rows = std::gcd(rows, tiling.schedule.getKeys());
    return getOneWarp(rows);
  }

  void addRedo(Tiling row, const Loops &loops,
               SmallVectorImpl<KernelLaunch> &launches) {
    row.schedule = getOneWarp(1);
    ResidentTiles tiled = {getResidentTiles(loops, Side::Queries),
                           getResidentTiles(loops, Side::Keys)};
    Formula queries = countBlocks(tiled.queries, Side::Queries);
    auto restats = [&](const BackwardBuilder &b) { buildRestats(b, tiled); };
    auto redo = [&](const BackwardBuilder &b) { buildRedo(b, tiled); };
    launches.push_back({addKernel("restats", row, restats), queries});
    launches.push_back({addKernel("redo", row, redo),
                        max(queries, countBlocks(tiled.keys, Side::Keys))});
  }

  void addPlan(StringRef name, const Guard &guard, StringRef warning,
               const Loops &loops, const std::optional<RelayPlan> &relay = {}) {
    bool isTiled = !loops.front().second.schedule.getNaive();
    Tiling rows = naive;
    rows.weights = loops.front().second.weights;
    SmallVector<KernelLaunch> launches;
    if (op.getQOffsets() || op.getKvOffsets() || op.getKvLengths())
      launches.push_back(addClear(/*all=*/false));
    launches.push_back(addRows(rows, isTiled, relay));
    SmallVector<Formula> ends;
    if (relay)
      ends.push_back(relay->sums.getEnd());
    for (auto [loop, tiling] : loops) {
      if (loop == BackwardLoop::Spread)
        continue;
      MaskAnalysis along(op.getMask(), getSide(loop) == Side::Queries
                                           ? MaskAnalysis::Keys
                                           : MaskAnalysis::Queries);
      if (loop != BackwardLoop::Stats && isTiled && !along.isClosedForm()) {
        tiling.lists.emplace(op, tiling.schedule, MaskVariety::of(op, along),
                             /*marks=*/false,
                             relay ? relay->sums.getEnd() : getColumnBytes(op),
                             getSide(loop));
        launches.push_back(addListKernel(site, op, along, *tiling.lists));
        ends.push_back(tiling.lists->getEnd());
      }
      if (loop == BackwardLoop::Dqkv)
        addRelay(*relay, tiling, launches);
      else
        launches.append(addParts(loop, tiling));
    }
    Formula bytes = addVariables(rows, loops.back().second, launches);
    for (const Formula &end : ends)
      bytes = max(bytes, end);
    if (isTiled)
      addRedo(rows, loops, launches);
    PlanOp plan =
        appendPlan(site.entry, name, guard, warning, launches.front());
    addLaunches(plan, ArrayRef(launches).drop_front());
    plan.setWorkspace(bytes.str());
  }

  void addNaivePlan(const Twine &warning, const Guard &guard = {}) {
    Loops loops;
    for (BackwardLoop loop :
         scheduler.listLoops({BackwardLoop::Dq, BackwardLoop::Dkv}))
      loops.emplace_back(loop, naive);
    addPlan("naive", guard, warning.str(), loops);
  }

  void addTiledPlan(const BackwardProposal &proposal) {
    Guard guard = proposal.guard;
    Loops loops;
    std::optional<RelayPlan> relay;
    for (auto [loop, schedule, depths] : proposal.loops) {
      Problem problem = scheduler.getProblem(loop, depths);
      Tiling tiling = {schedule, depths};
      tiling.weights = op.getInputType();
      tiling.streamsNumbers = !problem.tiles->numbers.empty();
      tiling.runsAhead = target.rules.runsAhead(schedule, problem);
      // A branch would keep a derivative's terms in registers.
      tiling.peeks =
          tiling.streamsNumbers && !op.hasStats() && !problem.isPrecise() &&
          op.getDerivative().empty() &&
          loops.front().second.schedule.getQueries() % schedule.getKeys() == 0;
      loops.emplace_back(loop, tiling);
      if (!problem.relays())
        continue;
      int64_t columns = problem.tiles->parts.front();
      ScheduleAttr round = getRoundSchedule(schedule);
      relay = {{op, schedule, round, columns}, {round, {columns, columns}}};
      guard &= relay->sums.isCompact();
    }
    addPlan(relay ? "relay" : "tiled", guard, "", loops, relay);
  }

  const PlanSite &site;
  const Target &target;
  AttentionBackwardOp op;
  ArrayRef<Variable> variables;
  BackwardScheduler scheduler;
  Tiling naive;
};
} // namespace

void fa::addPlans(const PlanSite &site, AttentionBackwardOp op,
                  ArrayRef<Variable> variables,
                  ArrayRef<BackwardProposal> tuned) {
  BackwardPlanner(site, op, variables).addPlans(tuned);
}
