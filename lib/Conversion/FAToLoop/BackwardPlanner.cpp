//===- BackwardPlanner.cpp - The plans of the backward pass ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "BackwardRelay.h"
#include "Planner.h"

#include "fa/Dialect/FA/Transforms/Entry.h"
#include "fa/Schedule/Proposals.h"
#include "fa/Schedule/Verifier.h"

#include "llvm/Support/FormatVariadic.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;

static StringRef getName(BackwardLoop loop) {
  constexpr StringRef kNames[] = {"stats", "dq",  "spread", "dk",
                                  "dv",    "dkv", "dkv",    "dqkv"};
  return kNames[static_cast<size_t>(loop)];
}

static Side getSide(BackwardLoop loop) {
  return loop <= BackwardLoop::Spread ? Side::Queries : Side::Keys;
}

/// Returns what `loop` holds, given the depths of its tiles.
static LoopTiles getTiles(BackwardLoop loop, TileDepths depths, Type result) {
  using enum BackwardLoop;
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

namespace {
/// How one loop runs, in each form of product that the target has.
struct LoopPlan {
  BackwardLoop loop;
  TileDepths depths;
  SmallVector<Proposal> forms;
};

class BackwardPlanner {
public:
  BackwardPlanner(const PlanSite &site, AttentionBackwardOp op,
                  ArrayRef<Variable> variables)
      : site(site), target(site.target), op(op), variables(variables),
        mask(op.getMask()), depths{op.getDepth(), op.getValueDepth()},
        naive{getNaiveSchedule(target, op.getContext()),
              pad(target.chip.lanes)} {
    naive.weights = Float32Type::get(op.getContext());
  }

  void addPlans() {
    SmallVector<NamedOperand> operands = op.getNamedOperands();
    Guard hasNoRows = getRowCount(operands[0]) == 0 ||
                      getBatchSize(op).getFormula() == 0,
          hasNoKeys = getRowCount(operands[1]) == 0;
    // With no keys, a sink is the whole of its LSE.
    bool sumsSinks = op.getSinksGrad() && op.getLseGrad();
    addZerosPlan(sumsSinks ? hasNoRows : hasNoRows || hasNoKeys);
    if (sumsSinks)
      addNaivePlan("", hasNoKeys);
    if (op.getInputType().isF32())
      return addNaivePlan("");

    Problem whole = getProblem(BackwardLoop::Dkv, depths);
    if (std::optional<std::string> why = target.unit.whyNotTiled(whole))
      return addNaivePlan(*why + ", so the slow naive kernels run");
    SmallVector<LoopPlan> loops = chooseLoops();
    if (loops.empty())
      return addNaivePlan(
          llvm::formatv("{0} has no room for tiled gradients at depths {1} "
                        "and {2}, so the slow naive kernels run",
                        target.chip.name, depths.keys, depths.values));
    Guard copyable;
    for (const NamedOperand &operand : operands)
      if (llvm::is_contained(
              {"q", "k", "v", "out", "out_grad", "q_grad", "k_grad", "v_grad"},
              operand.name))
        copyable &=
            target.pipeline.getCopyGuard(operand.name, operand.getType());
    addRelayPlan(loops, copyable);
    addTiledPlans(loops, copyable);
    addNaivePlan(
        "the slow naive kernels run, because q, k, v, out or a gradient "
        "has an address or a stride that is negative or not a "
        "multiple of 16 bytes; pass a contiguous copy");
  }

private:
  TileDepths pad(int64_t step) const {
    return {roundUp(depths.keys, step), roundUp(depths.values, step)};
  }

  bool streamsNumbers(BackwardLoop loop) const {
    return getSide(loop) == Side::Keys && target.rules.streamsNumbers();
  }

  /// A part of dQ takes whole panels of K.
  int64_t getSumColumns(TileDepths padded) {
    tile::BufferType keys = target.unit.getBufferType(
        RankedTensorType::get({64, padded.keys}, op.getInputType()));
    return keys.getPanels() * keys.getPanelColumns();
  }

  /// Its types, depths and tiles are what `readProblem` will find in the
  /// kernel.
  Problem getProblem(BackwardLoop loop, TileDepths padded) {
    LoopTiles exact = getTiles(loop, depths, op.getGradType());
    bool sums = !exact.sums.empty();
    bool hasEnds = getSide(loop) == Side::Queries
                       ? op.getKvOffsets() || op.getKvLengths()
                       : op.getQOffsets() || op.getQLengths();
    LoopTiles tiles = getTiles(loop, padded, op.getGradType());
    if (streamsNumbers(loop))
      tiles.numbers.push_back(std::size(kRowColumns));
    if (loop == BackwardLoop::Dqkv)
      tiles.parts.push_back(getSumColumns(padded));
    return {.depth = *llvm::max_element(exact.queries),
            .valueDepth = sums ? *llvm::max_element(exact.sums) : 0,
            .input = op.getInputType(),
            .cache = op.getInputType(),
            .output = sums ? op.getGradType() : naive.weights,
            .group = 1,
            .gathers = sums && hasEnds,
            .banded = mask.isBanded(),
            .listed = !mask.isClosedForm(),
            .scored = !op.getScore().empty() || op.getDropout(),
            .tiles = tiles};
  }

  /// Returns whether tiles that deep can be either factor of a product.
  bool takes(ScheduleAttr schedule, Problem problem, int64_t depth) const {
    problem.depth = problem.valueDepth = depth;
    TileDepths needed = target.unit.getTileDepths(schedule, problem);
    return needed.keys == depth && needed.values == depth;
  }

  /// No fixed order evens out tiles whose work depends on data.
  WorkOrder chooseOrder(BackwardLoop loop) {
    bool isRagged = op.getQOffsets() || op.getKvOffsets();
    // Nearly all the tiles of `stats` do nothing.
    if (loop != BackwardLoop::Stats && (isRagged || mask.readsData()))
      return WorkOrder::Hardware;
    return mask.isTriangular() && !mask.isBanded() && !isRagged
               ? WorkOrder::Folded
               : WorkOrder::Linear;
  }

  std::optional<LoopPlan> choose(BackwardLoop loop) {
    ScheduleFields given = {.groups = 1};
    // The units of a sum in f16 seldom change.
    given.rescaleThreshold = 1;
    if (!target.pipeline.getCopyEngine())
      given.staging = 0;
    if (loop != BackwardLoop::Spread && loop != BackwardLoop::Dqkv)
      given.order = chooseOrder(loop);

    for (int64_t step : {16, 32, 64}) {
      TileDepths padded = pad(step);
      Problem problem = getProblem(loop, padded);
      auto runs = [&](const Proposal &form) {
        return takes(form.schedule, problem, padded.keys) &&
               takes(form.schedule, problem, padded.values) &&
               canRun(target, form, problem);
      };
      for (TileRows rows : target.rules.listTiles(problem)) {
        given.queries = rows.resident;
        given.keys = rows.streamed;
        given.overlap = rows.overlaps && !problem.tiles->sums.empty();
        SmallVector<Proposal> forms =
            target.rules.complete(target, problem, given);
        if (llvm::all_of(forms, runs))
          return LoopPlan{loop, padded, forms};
      }
    }
    return std::nullopt;
  }

  SmallVector<BackwardLoop> listLoops() const {
    using enum BackwardLoop;
    SmallVector<BackwardLoop> loops(!AttentionBackwardOp(op).hasStats(), Stats);
    loops.append({Dq, Dkv});
    if (llvm::any_of(variables,
                     [](const Variable &each) { return !each.uses.empty(); }))
      loops.push_back(Spread);
    return loops;
  }

  /// Where dK and dV do not fit a thread together, each has warps of its own,
  /// or else a loop.
  SmallVector<LoopPlan> chooseLoops() {
    using enum BackwardLoop;
    SmallVector<std::optional<LoopPlan>> loops;
    for (BackwardLoop loop : listLoops()) {
      loops.push_back(choose(loop));
      if (loop == Dkv && !loops.back())
        loops.back() = choose(Apart);
      if (loop == Dkv && !loops.back()) {
        loops.back() = choose(Dk);
        loops.push_back(choose(Dv));
      }
    }
    SmallVector<LoopPlan> chosen;
    for (const std::optional<LoopPlan> &loop : loops) {
      if (!loop)
        return {};
      chosen.push_back(*loop);
    }
    return chosen;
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
    return {addKernel(getName(loop), tiling, build),
            countBlocks(loop == BackwardLoop::Stats
                            ? getStatsRuns(tiling.schedule)
                            : tiling.schedule,
                        getSide(loop))};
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
    for (const KernelLaunch &each : launches)
      fa::LaunchOp::create(b, each.kernel, each.blocks.str());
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
      Problem problem = getProblem(BackwardLoop::Spread, tiling.depths);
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

  /// Returns the tiling of `round`, which has a tile for each step of `loop`.
  Tiling getRoundTiling(const Tiling &loop) {
    int64_t rows = loop.schedule.getKeys();
    int64_t columns = getSumColumns(loop.depths);
    if (target.unit.transposesParts()) {
      ScheduleFields wide = ScheduleFields::of(naive.schedule);
      wide.queries = rows;
      wide.groups = rows * kWideRowLanes / target.chip.lanes;
      return {wide.get(op.getContext()), {columns, columns}};
    }
    ScheduleFields fields = {.queries = rows,
                             .keys = rows,
                             .groups = rows * loop.schedule.getGroups() /
                                       loop.schedule.getQueries(),
                             .residents = 4,
                             .producer = false,
                             .overlap = false,
                             .turns = false,
                             .order = WorkOrder::Hardware};
    return {fields.get(op.getContext()), {columns, columns}};
  }

  /// The tensors of a tiled plan are aligned, so `rows` can read them in runs.
  KernelLaunch addRows(Tiling tiling, bool isAligned,
                       const std::optional<Relay> &relay) {
    if (isAligned) {
      ScheduleFields wide = ScheduleFields::of(tiling.schedule);
      wide.queries *= target.chip.lanes / kWideRowLanes;
      tiling.schedule = wide.get(op.getContext());
      tiling.depths = pad(std::max<int64_t>(target.chip.lanes, 32));
    }
    auto build = [&](const BackwardBuilder &builder) {
      buildRows(builder);
      if (relay)
        relay->buildReset(builder);
    };
    return {addKernel("rows", tiling, build),
            countBlocks(tiling.schedule, Side::Queries)};
  }

  void addRelay(const Relay &relay, const Tiling &tiling,
                SmallVectorImpl<KernelLaunch> &launches) {
    auto grads = [&](const BackwardBuilder &b) { relay.buildGrads(b); };
    auto round = [&](const BackwardBuilder &b) { relay.buildRound(b); };
    Tiling rounding = getRoundTiling(tiling);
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
               const Loops &loops, const std::optional<Relay> &relay = {}) {
    bool isTiled = !loops.front().second.schedule.getNaive();
    Tiling rows = naive;
    rows.weights = loops.front().second.weights;
    SmallVector<KernelLaunch> launches;
    if (op.getQOffsets() || op.getKvOffsets() || op.getKvLengths())
      launches.push_back(addClear(/*all=*/false));
    launches.push_back(addRows(rows, isTiled, relay));
    SmallVector<Formula> ends;
    if (relay)
      ends.push_back(relay->getEnd());
    for (auto [loop, tiling] : loops) {
      if (loop == BackwardLoop::Spread)
        continue;
      MaskAnalysis along(op.getMask(), getSide(loop) == Side::Queries
                                           ? MaskAnalysis::Keys
                                           : MaskAnalysis::Queries);
      if (loop != BackwardLoop::Stats && isTiled && !along.isClosedForm()) {
        tiling.lists.emplace(op, tiling.schedule, along.dependsOnHead(),
                             /*marks=*/false,
                             relay ? relay->getEnd() : getColumnBytes(op),
                             getSide(loop));
        launches.push_back(addListKernel(site, op, along, *tiling.lists));
        ends.push_back(tiling.lists->getEnd());
      }
      if (loop == BackwardLoop::Dqkv)
        addRelay(*relay, tiling, launches);
      else
        launches.push_back(addLoop(loop, tiling));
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
    for (BackwardLoop loop : listLoops())
      loops.emplace_back(loop, naive);
    addPlan("naive", guard, warning.str(), loops);
  }

  /// Adds `plan` in that `form` to the `loops` that come before it.
  void append(Loops &loops, const LoopPlan &plan, const Proposal &form) {
    Tiling tiling = {form.schedule, plan.depths};
    tiling.weights = op.getInputType();
    tiling.streamsNumbers = streamsNumbers(plan.loop);
    tiling.runsAhead = target.rules.runsAhead(
        form.schedule, getProblem(plan.loop, plan.depths));
    // A branch would keep a derivative's terms in registers.
    tiling.peeks =
        tiling.streamsNumbers && !op.hasStats() && op.getDerivative().empty() &&
        loops.front().second.schedule.getQueries() % form.schedule.getKeys() ==
            0;
    loops.emplace_back(plan.loop, tiling);
  }

  /// In f16, each row of dK has a unit of its own, which dQ could not sum over.
  void addRelayPlan(ArrayRef<LoopPlan> portable, const Guard &copyable) {
    using enum BackwardLoop;
    if (op.getInputType().isF16())
      return;
    std::optional<LoopPlan> all = choose(Dqkv);
    if (!all)
      return;
    Loops loops;
    for (const LoopPlan &each : portable) {
      if (each.loop == Dq)
        append(loops, *all, all->forms.back());
      else if (each.loop == Stats || each.loop == Spread)
        append(loops, each, each.forms.back());
    }
    Tiling rounding = getRoundTiling({all->forms.back().schedule, all->depths});
    Relay relay(op, all->forms.back().schedule, rounding.schedule,
                rounding.depths.keys);
    addPlan("relay", copyable && relay.isCompact(), "", loops, relay);
  }

  /// A plan has one form throughout, so that its loops agree on the scores.
  void addTiledPlans(ArrayRef<LoopPlan> loops, const Guard &copyable) {
    size_t count = SIZE_MAX;
    for (const LoopPlan &each : loops)
      count = std::min(count, each.forms.size());
    for (size_t index : llvm::seq(count)) {
      Guard guard = copyable;
      Loops chosen;
      for (const LoopPlan &each : loops) {
        const Proposal &form = ArrayRef(each.forms).take_back(count)[index];
        guard &= form.guard;
        append(chosen, each, form);
      }
      addPlan("tiled", guard, "", chosen);
    }
  }

  const PlanSite &site;
  const Target &target;
  AttentionBackwardOp op;
  ArrayRef<Variable> variables;
  MaskAnalysis mask;
  TileDepths depths;
  Tiling naive;
};
} // namespace

void fa::addPlans(const PlanSite &site, AttentionBackwardOp op,
                  ArrayRef<Variable> variables) {
  BackwardPlanner(site, op, variables).addPlans();
}
