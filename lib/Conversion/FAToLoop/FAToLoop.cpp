//===- FAToLoop.cpp - Chooses the schedules of each op --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Kernel.h"

#include "fa/Dialect/FA/Transforms/Entry.h"
#include "fa/Dialect/FA/Transforms/Regions.h"
#include "fa/Passes.h"
#include "fa/Schedule/Backward.h"
#include "fa/Schedule/Problem.h"
#include "fa/Schedule/Proposals.h"
#include "fa/Schedule/Tuning.h"
#include "fa/Schedule/Verifier.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/Remarks.h"
#include "mlir/Transforms/CSE.h"

namespace mlir::fa {
#define GEN_PASS_DEF_BUILDKERNELSPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

static SmallVector<const Target *> getVariants(const Target &target) {
  if (target.variants.empty())
    return {&target};
  return llvm::to_vector(target.variants);
}

/// Calls `addPlans` for each of a target's `variants`, and leaves those plans
/// to the devices that it stands for.
static void forEachVariant(EntryOp entry, ArrayRef<const Target *> variants,
                           function_ref<void(const Target &)> addPlans) {
  if (variants.front()->variants.empty())
    return addPlans(*variants.front());
  auto b = IRBuilder(entry.getLoc(), *entry.getOps<PlanOp>().begin());
  Formula size = Formula::named("device.subgroup_size");
  SmallVector<std::string> sizes;
  std::optional<Guard> isKnown;
  for (const Target *variant : variants) {
    sizes.push_back(std::to_string(variant->chip.lanes));
    Guard isThis = size == variant->chip.lanes;
    isKnown = isKnown ? *isKnown || isThis : isThis;
    Operation *last = &entry.getBody()->back();
    addPlans(*variant);
    while ((last = last->getNextNode())) {
      auto plan = cast<PlanOp>(last);
      plan.setGuard((isThis && Guard::stored(plan.getGuard())).str());
    }
  }
  require(b, *isKnown,
          "the device has subgroups of " + size.inMessage() +
              ", but there are kernels only for " + llvm::join(sizes, ", "));
}

namespace {
/// What the options of the pass ask for.
struct Wishes {
  ScheduleAttr forced;
  Tuning tuning;
  bool timeline = false;
};

/// The variants of a target that can run their schedules, with those.
using Offers = llvm::MapVector<const Target *, SmallVector<Proposal>>;
} // namespace

/// If no variant can run its schedules, a diagnostic says why the usual one
/// cannot.
static Offers
getOffers(Operation *op, const Target &target, const Problem &problem,
          ScheduleAttr forced,
          function_ref<SmallVector<Proposal>(const Target &)> askRules) {
  auto propose = [&](const Target &variant) -> SmallVector<Proposal> {
    if (forced)
      return {{forced}};
    if (variant.unit.whyNotTiled(problem))
      return {};
    return askRules(variant);
  };
  Offers offers;
  for (const Target *variant : getVariants(target)) {
    SmallVector<Proposal> proposals = propose(*variant);
    if (llvm::all_of(proposals, [&](const Proposal &each) {
          return canRun(*variant, each, problem);
        }))
      offers[variant] = std::move(proposals);
  }
  if (offers.empty())
    for (const Proposal &each : propose(target))
      if (failed(verifySchedule(target, each.schedule, narrow(problem, each),
                                [&] { return op->emitError(); })))
        break;
  return offers;
}

/// Returns null after a diagnostic.
static ScheduleAttr parseTuned(Operation *op, StringRef text) {
  ScheduleAttr schedule = parseSchedule(text, op->getContext());
  if (schedule && !schedule.getNaive())
    return schedule;
  op->emitError("expected a tiled #fa.schedule<...> in the tuning file, but it "
                "has '")
      << text << "'";
  return {};
}

/// Puts the schedule of `tuned` first wherever it can run.
static LogicalResult addTuned(Offers &offers, AttentionOp op,
                              const Problem &problem,
                              const Tuning::Case &tuned) {
  Proposal proposal = {parseTuned(op, tuned.best.schedule),
                       tuned.getGuard(problem.sizes),
                       problem.splits ? 0 : tuned.best.splits};
  if (!proposal.schedule)
    return failure();
  if (proposal.schedule.getReduce() == Reduction::Cluster)
    proposal.guard &=
        Formula::clusterSize() >= narrow(problem, proposal).splits;
  bool isUsed = false;
  for (auto &[variant, proposals] : offers) {
    if (canRun(*variant, proposal, problem)) {
      proposals.insert(proposals.begin(), proposal);
      isUsed = true;
    }
  }
  if (!isUsed)
    emitWarning(op.getLoc(), "the tuned ")
        << proposal.schedule
        << " does not fit this op, and is left out; run fa-tune again";
  return success();
}

static EntryOp plan(AttentionOp op, const Target &target, SymbolTable &symbols,
                    const Wishes &wishes) {
  if (failed(checkRegions(op)))
    return {};
  expandScores(op);
  MaskAnalysis mask(op.getMask());
  ScheduleAttr forced = op.getSchedule().value_or(wishes.forced);
  auto size = op->getAttrOfType<DenseI64ArrayAttr>(kListTilesAttrName);
  if (op->hasAttr(kListTilesAttrName) &&
      (!size || size.size() != 2 ||
       llvm::any_of(size.asArrayRef(),
                    [](int64_t n) { return n < 1 || n > 1024; }))) {
    op.emitOpError("expects ")
        << kListTilesAttrName << " to be two sizes from 1 to 1024";
    return {};
  }
  Problem problem = getProblem(target, op, mask);
  Offers offers = getOffers(op, target, problem, size ? nullptr : forced,
                            [&](const Target &variant) {
                              return variant.rules.propose(variant, problem);
                            });
  if (offers.empty())
    return {};
  if (!forced && !size)
    for (const Tuning::Case *tuned : llvm::reverse(
             wishes.tuning.find(target, Tuning::Pass::Forward, problem)))
      if (failed(addTuned(offers, op, problem, *tuned)))
        return {};
  // On a long row the naive kernel would be too slow.
  if (!forced && problem.pieces > 1 && !problem.batchInvariant)
    for (auto &[variant, proposals] : offers)
      proposals.insert(proposals.begin(),
                       {getNaiveSchedule(*variant, op.getContext()),
                        problem.hasFewQueries() && problem.sizes.keys <= 512});

  EntryOp entry = createEntry(op, target.chip.name, symbols);
  if (!op.getMask().empty()) {
    std::string note = "mask: " + mask.describe();
    entry.setNote(note);
    remark::analysis(op.getLoc(),
                     remark::RemarkOpts::name("mask").category("fa"))
        << note;
  }
  forEachVariant(
      entry, llvm::to_vector(offers.keys()), [&](const Target &variant) {
        PlanSite site = {entry, symbols, variant};
        if (size)
          addListingPlan(site, op, mask, size[0], size[1]);
        else
          addPlans(site, op, mask, offers[&variant], wishes.timeline);
      });
  return entry;
}

/// Replaces `op` with an entry and its kernels.
static LogicalResult plan(KernelOp op, const Target &target,
                          SymbolTable &symbols, const Wishes &wishes) {
  if (wishes.timeline)
    return op.emitOpError("records no timeline; that is for 'fa.attention'");
  // Equal loads would be merged later, which may rule out the schedule.
  IRRewriter rewriter(op.getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, op);
  ScheduleAttr forced = op.getSchedule().value_or(wishes.forced);
  FailureOr<ScheduleFields> given = checkKernel(op, target, forced);
  if (failed(given))
    return failure();
  Problem problem = readProblem(target, op);
  if (std::optional<std::string> why = target.unit.whyNotTiled(problem))
    return op.emitError(*why);
  ScopedDiagnosticHandler explain(op.getContext(), [&](Diagnostic &error) {
    error.attachNote() << "the kernel's tiles have " << given->queries
                       << " rows and its right factors " << given->keys
                       << ", which are its schedule's queries and keys";
    return failure();
  });
  Offers offers =
      getOffers(op, target, problem, forced, [&](const Target &variant) {
        return variant.rules.complete(variant, problem, *given);
      });
  if (offers.empty())
    return failure();
  for (auto &[variant, proposals] : offers)
    for (const Proposal &proposal : proposals)
      if (failed(checkDepths(op, *variant, proposal.schedule, problem)))
        return failure();

  EntryOp entry = createEntry(op, target, symbols);
  forEachVariant(entry, llvm::to_vector(offers.keys()),
                 [&](const Target &variant) {
                   for (const Proposal &proposal : offers[&variant])
                     addPlan({entry, symbols, variant}, op, proposal);
                 });
  symbols.erase(op);
  return success();
}

/// The tuned plans of a backward pass, for each variant of a target.
using TunedPlans = DenseMap<const Target *, SmallVector<BackwardProposal, 0>>;

/// Adds the plan of `tuned` wherever it can run.
static LogicalResult addTuned(TunedPlans &plans, const Target &target,
                              AttentionBackwardOp op,
                              ArrayRef<Variable> variables,
                              const Tuning::Case &tuned) {
  LoopSchedules schedules;
  for (const auto &[loop, text] : tuned.best.loops)
    if (!(schedules[loop] = parseTuned(op, text)))
      return failure();
  bool isUsed = false;
  for (const Target *variant : getVariants(target)) {
    BackwardScheduler scheduler(*variant, op, variables);
    if (std::optional<BackwardProposal> plan = scheduler.complete(schedules)) {
      plan->guard &= tuned.getGuard(scheduler.getProblem().sizes);
      plans[variant].push_back(std::move(*plan));
      isUsed = true;
    }
  }
  if (!isUsed)
    (void)BackwardScheduler(target, op, variables).complete(schedules, [&] {
      return emitWarning(op.getLoc(), "a tuned backward pass does not fit this "
                                      "op, and is left out: ");
    });
  return success();
}

static EntryOp plan(AttentionBackwardOp op, const Target &target,
                    SymbolTable &symbols, const Wishes &wishes) {
  SmallVector<Variable, 0> variables;
  if (failed(checkRegions(op)) || failed(findVariables(op, variables)))
    return {};
  expandScores(op);
  TunedPlans plans;
  for (const Tuning::Case *tuned : wishes.tuning.find(
           target, Tuning::Pass::Backward,
           BackwardScheduler(target, op, variables).getProblem()))
    if (failed(addTuned(plans, target, op, variables, *tuned)))
      return {};
  EntryOp entry = createEntry(op, target.chip.name, symbols);
  forEachVariant(entry, getVariants(target), [&](const Target &variant) {
    addPlans({entry, symbols, variant}, op, variables, plans[&variant]);
  });
  return entry;
}

/// For the ops that take no schedules.
static EntryOp planPlainly(DescriptionOpInterface op, const Target &target,
                           SymbolTable &symbols) {
  EntryOp entry = createEntry(op, target.chip.name, symbols);
  forEachVariant(entry, getVariants(target), [&](const Target &variant) {
    if (auto append = dyn_cast<AppendOp>(*op))
      addPlans({entry, symbols, variant}, append);
    else
      addCombinePlan({entry, symbols, variant}, op);
  });
  return entry;
}

namespace {
struct BuildKernels : fa::impl::BuildKernelsPassBase<BuildKernels> {
  using Base::Base;

  void runOnOperation() override {
    if (failed(run(getOperation())))
      signalPassFailure();
  }

  FailureOr<Wishes> readWishes(const Target &gpu, Location loc) const {
    Wishes wishes = {.timeline = timeline};
    if (timeline && !gpu.pipeline.getCopyEngine()) {
      SmallVector<StringRef> others;
      for (const Target *other : getTargets())
        if (other->pipeline.getCopyEngine())
          others.push_back(other->chip.name);
      return emitError(loc, "a timeline is of roles, which ")
             << gpu.chip.name << " does not have; use "
             << llvm::join(others, " or ");
    }
    if (!schedule.empty()) {
      wishes.forced = parseSchedule(schedule, loc.getContext());
      if (!wishes.forced)
        return emitError(loc, "expected the schedule option to be an "
                              "#fa.schedule<...>, but it is '")
               << schedule << "'";
    }
    if (!tuning.empty())
      if (llvm::Error error = Tuning::read(tuning).moveInto(wishes.tuning))
        return emitError(loc, toString(std::move(error)));
    return wishes;
  }

  LogicalResult run(ModuleOp module) {
    const Target *gpu = lookupTarget(target, module.getLoc());
    if (!gpu)
      return failure();
    SmallVector<DescriptionOpInterface> ops;
    module.walk([&](DescriptionOpInterface op) {
      if (!op->getParentOfType<gpu::GPUModuleOp>() &&
          !op->getParentOfType<KernelOp>())
        ops.push_back(op);
    });
    auto kernels = llvm::to_vector(module.getOps<KernelOp>());
    if (ops.empty() && kernels.empty())
      return success();
    FailureOr<Wishes> wishes = readWishes(*gpu, module.getLoc());
    if (failed(wishes))
      return failure();

    SymbolTable symbols(module);
    for (KernelOp kernel : kernels)
      if (failed(plan(kernel, *gpu, symbols, *wishes)))
        return failure();
    auto build = [&](DescriptionOpInterface op) {
      if (auto attention = dyn_cast<AttentionOp>(*op))
        return plan(attention, *gpu, symbols, *wishes);
      if (auto backward = dyn_cast<AttentionBackwardOp>(*op))
        return plan(backward, *gpu, symbols, *wishes);
      return planPlainly(op, *gpu, symbols);
    };
    if (failed(replaceWithDispatches(ops, symbols, build)))
      return failure();
    module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                    UnitAttr::get(module.getContext()));
    return success();
  }
};
} // namespace
