//===- Choices.cpp - The schedules that a search may try ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The fields that trade accuracy for speed stay as the target proposes them.

#include "Choices.h"

#include "fa/Schedule/Backward.h"
#include "fa/Schedule/Verifier.h"

using namespace mlir;
using namespace mlir::fa;
using namespace ::fa_mlir::tuner;

static std::string spell(Attribute schedule) {
  return llvm::formatv("{0}", schedule);
}

static void addOnce(Choices &choices, Tuning::Choice choice) {
  if (!llvm::is_contained(choices, choice))
    choices.push_back(std::move(choice));
}

/// Returns what one decision can make of `old`, whether or not that is valid.
static std::vector<ScheduleFields> listChanges(const ScheduleFields &old,
                                               const Target &target,
                                               const Problem &problem) {
  using Fields = ScheduleFields;
  std::vector<Fields> changed;
  auto change = [&](auto edit) { edit(changed.emplace_back(old)); };
  auto vary =
      [&]<typename T>(T Fields::*field,
                      std::initializer_list<std::type_identity_t<T>> values) {
        for (T value : values)
          change([&](Fields &fields) { fields.*field = value; });
      };

  // A group keeps its rows, or else the groups stay.
  for (int64_t groups : {old.groups - 1, old.groups + 1, 2 * old.groups})
    change([&](Fields &fields) {
      fields.queries = old.queries / old.groups * groups;
      fields.groups = groups;
    });
  vary(&Fields::queries, {old.queries / 2, 2 * old.queries});
  vary(&Fields::keys, {old.keys / 2, old.keys - 32, old.keys + 16,
                       old.keys + 32, old.keys + 48, 2 * old.keys});
  vary(&Fields::heads, {1, problem.group});
  for (int64_t Fields::*count : {&Fields::stages, &Fields::queryStages,
                                 &Fields::residents, &Fields::scoreStages})
    vary(count, {old.*count - 1, old.*count + 1});
  if (isFp8(problem.cache))
    vary(&Fields::convertedStages,
         {old.convertedStages - 1, old.convertedStages + 1});
  vary(&Fields::prefetch, {0, 1, 2, 4, 8, 16});
  for (int64_t rows : target.chip.mmaRows)
    vary(&Fields::mmaRows, {rows});
  for (bool Fields::*flag :
       {&Fields::queryInRegisters, &Fields::producer, &Fields::correction,
        &Fields::overlap, &Fields::speculate})
    vary(flag, {!(old.*flag)});
  if (old.groups > 1)
    vary(&Fields::turns, {!old.turns});
  if (old.overlap) {
    vary(&Fields::lateRescale, {!old.lateRescale});
    vary(&Fields::lateWeights, {!old.lateWeights});
  }
  vary(&Fields::staging, {0, 64, 128});
  vary(&Fields::order, {WorkOrder::Linear, WorkOrder::Folded,
                        WorkOrder::Hardware, WorkOrder::Balanced});
  if (problem.unsolved)
    vary(&Fields::order, {WorkOrder::Drawn});
  vary(&Fields::reduce,
       {Reduction::None, Reduction::Cluster, Reduction::Workspace});
  return changed;
}

namespace {
class ForwardSpace final : public Space {
public:
  ForwardSpace(const Target &target, const Problem &problem,
               Tuning::Sizes sizes)
      : target(target), problem(problem), sizes(sizes) {}

  Choices getProposed() const override {
    Choices choices;
    for (const Proposal &proposal : target.rules.propose(target, problem))
      add(choices, ScheduleFields::of(proposal.schedule), proposal.splits);
    return choices;
  }

  Choices getNeighbours(const Tuning::Choice &choice) const override {
    ScheduleAttr schedule =
        parseSchedule(choice.schedule, problem.input.getContext());
    if (!schedule)
      return {};
    ScheduleFields old = ScheduleFields::of(schedule);
    Choices choices = {choice};
    for (const ScheduleFields &fields : listChanges(old, target, problem))
      add(choices, fields, choice.splits);

    // Many more blocks than any device has processors never pay.
    constexpr int64_t kMaxBlocks = 1024;
    int64_t tiles =
        sizes.batch * (sizes.heads / old.heads) *
        llvm::divideCeilSigned(sizes.queries, schedule.getPositions());
    for (int64_t splits : {0, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64})
      if (splits * tiles <= kMaxBlocks)
        add(choices, old, splits);
    choices.erase(choices.begin());
    return choices;
  }

private:
  void add(Choices &choices, const ScheduleFields &fields,
           int64_t splits) const {
    ScheduleAttr schedule = fields.getIfValid(problem.input.getContext());
    if (fields.reduce == Reduction::None || problem.splits ||
        fields.order == WorkOrder::Balanced)
      splits = 0;
    // The inputs that are drawn have no V that is a view of K.
    if (!schedule || fields.sharedValues || splits * fields.keys > sizes.keys ||
        !canRun(target, {.schedule = schedule, .splits = splits}, problem))
      return;
    addOnce(choices, {spell(schedule), splits});
  }

  const Target &target;
  const Problem &problem;
  Tuning::Sizes sizes;
};

class BackwardSpace final : public Space {
public:
  BackwardSpace(const Target &target, AttentionBackwardOp op,
                ArrayRef<Variable> variables)
      : target(target), scheduler(target, op, variables),
        problem(scheduler.getProblem()) {}

  Choices getProposed() const override {
    Choices choices;
    for (ArrayRef<BackwardLoop> summing : getSummingLoops()) {
      for (const BackwardProposal &proposal : scheduler.propose(summing)) {
        LoopSchedules schedules;
        for (const LoopSchedule &each : proposal.loops)
          if (llvm::is_contained(summing, each.loop))
            schedules[each.loop] = each.schedule;
        add(choices, schedules);
      }
    }
    return choices;
  }

  Choices getNeighbours(const Tuning::Choice &choice) const override {
    MLIRContext *context = problem.input.getContext();
    LoopSchedules old;
    for (const auto &[loop, text] : choice.loops)
      if (!(old[loop] = parseSchedule(text, context)))
        return {};
    Choices choices = {choice};
    for (auto [loop, schedule] : old) {
      ScheduleFields fields = ScheduleFields::of(schedule);
      std::vector<ScheduleFields> changed =
          listChanges(fields, target, problem);
      // These loops hold more of each pair, so their steps are short.
      changed.emplace_back(fields).keys -= 16;
      LoopSchedules schedules = old;
      for (const ScheduleFields &each : changed)
        if ((schedules[loop] = each.getIfValid(context)))
          add(choices, schedules);
    }
    choices.erase(choices.begin());
    return choices;
  }

private:
  void add(Choices &choices, const LoopSchedules &schedules) const {
    if (failed(scheduler.complete(schedules)))
      return;
    Tuning::Choice choice;
    for (auto [loop, schedule] : schedules)
      choice.loops[loop] = spell(schedule);
    addOnce(choices, std::move(choice));
  }

  const Target &target;
  BackwardScheduler scheduler;
  Problem problem;
};
} // namespace

std::unique_ptr<Space> fa_mlir::tuner::createSpace(const Target &target,
                                                   const Problem &problem,
                                                   Tuning::Sizes sizes) {
  return std::make_unique<ForwardSpace>(target, problem, sizes);
}

std::unique_ptr<Space>
fa_mlir::tuner::createSpace(const Target &target, AttentionBackwardOp op,
                            ArrayRef<Variable> variables) {
  return std::make_unique<BackwardSpace>(target, op, variables);
}
