//===- Pipelines.cpp - Roles and orders around a copy engine --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Nvidia.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

// CUDA C++ Programming Guide, "Technical Specifications per Compute
// Capability", for 9.0 and 10.0.
constexpr int64_t kBlockRegisters = 65536, kMaxRegisters = 255;
/// What `setmaxnreg` counts in, and the fewest that it leaves a thread.
constexpr int64_t kRegisterStep = 8, kMinRegisters = 24;
constexpr int64_t kConverterRegisters = 40;
/// Of a tensor map.
constexpr int64_t kMaxStrideBits = 40;

int64_t nvidia::getLaunchRegisters(int64_t threads) {
  return std::min(kMaxRegisters,
                  kBlockRegisters / threads / kRegisterStep * kRegisterStep);
}

static int64_t getStartRegisters(const Roles &roles, ScheduleAttr schedule) {
  return getLaunchRegisters(roles.countWarps() * kLanes *
                            schedule.getResidents());
}

/// Gathering rows takes addresses in every lane, and more for many panels. A
/// loop with no sum has registers to spare.
static int64_t getLoadRegisters(const Problem &problem) {
  if (!problem.gathers && problem.valueDepth > 0)
    return kMinRegisters;
  bool onlyScores =
      problem.valueDepth == 0 && problem.tiles && problem.tiles->scores == 1;
  return problem.depth > kMaxMmaColumns || onlyScores ? 56 : 40;
}

/// Given what the other roles need, gives the softmax all the registers that it
/// can use, and the role of the kind `heir` those that are left.
static void shareRegisters(Roles &roles, Role::Kind heir,
                           ScheduleAttr schedule) {
  int64_t start = getStartRegisters(roles, schedule),
          pool = start * roles.countWarps();
  for (Role &role : llvm::drop_begin(roles)) {
    pool -= role.warps * role.registers;
    if (start == kMaxRegisters)
      role.registers = 0;
  }
  if (start == kMaxRegisters)
    return;
  Role &softmax = roles.front();
  softmax.registers = std::min(kMaxRegisters, pool / softmax.warps) /
                      kRegisterStep * kRegisterStep;
  pool -= softmax.warps * softmax.registers;
  if (int64_t index = roles.find(heir))
    roles[index].registers =
        std::min(start, roles[index].registers + pool / kGroupWarps);
}

int64_t nvidia::getSoftmaxRegisters(const Roles &roles, ScheduleAttr schedule) {
  int64_t registers = roles.front().registers;
  return registers ? registers : getStartRegisters(roles, schedule);
}

namespace {
/// Tiles come and go by TMA.
struct TmaPipeline : LoopPipeline {
  Guard getCopyGuard(StringRef tensor, RankedTensorType type) const final {
    int64_t limit =
        (int64_t{1} << kMaxStrideBits) / getBytes(type.getElementType());
    Guard guard = LoopPipeline::getCopyGuard(tensor, type);
    for (int64_t dim : llvm::seq(type.getRank() - 1))
      guard &= Formula::stride(tensor, dim) < limit;
    return guard;
  }

  const CopyEngine *getCopyEngine() const final { return &getPtxEngine(); }
  const Signals *getSignals() const final { return &getPtxSignals(); }

  /// Checks that the copy engine can store O for warps of `warpRows` rows.
  static LogicalResult verifyStaging(const Chip &chip, ScheduleAttr schedule,
                                     const Problem &problem, int64_t warpRows,
                                     EmitError emitError) {
    int64_t panel = kSwizzleBytes / getBytes(problem.output);
    if (schedule.getStaging() % panel != 0)
      return emitError() << "schedule has staging = " << schedule.getStaging()
                         << ", but " << chip.name << " needs a multiple of "
                         << panel;
    if (schedule.getStaging() && warpRows % schedule.getHeads() != 0)
      return emitError() << "schedule packs " << schedule.getHeads()
                         << " heads, so it needs staging = 0 or a divisor of "
                         << warpRows;
    return success();
  }
};

struct Producer final : TmaPipeline {
  LogicalResult verify(const Target &target, ScheduleAttr schedule,
                       const Problem &problem,
                       EmitError emitError) const override {
    if (problem.relays() && schedule.getOverlap())
      return emitError() << "a schedule for 'fa.add_product' on "
                         << target.chip.name << " needs overlap = false";
    return verifyStaging(target.chip, schedule, problem, kWarpRows, emitError);
  }

  Roles getRoles(const Target &target, ScheduleAttr schedule,
                 const Problem &problem) const override {
    Roles roles = {{Role::Softmax, schedule.getGroups() * kGroupWarps}};
    if (!schedule.getProducer())
      return roles;
    int64_t loads = getLoadRegisters(problem);
    if (problem.relays()) {
      // A release takes half as long as a send, so it has a warp of its own.
      roles.append({{Role::Loads, kGroupWarps - 2, loads},
                    {Role::Sends, 1, loads},
                    {Role::Tells, 1, loads}});
      shareRegisters(roles, Role::Softmax, schedule);
      return roles;
    }
    bool converts = target.unit.needsConverter(schedule, problem);
    // A fifth group would leave three too few registers for FP8 products.
    if (converts && schedule.getGroups() > 2 && !problem.widens() &&
        !problem.gathers) {
      loads += kRegisterStep;
      roles.append({{Role::Loads, kGroupWarps / 2, loads},
                    {Role::Conversions, kGroupWarps / 2, loads}});
      shareRegisters(roles, Role::Softmax, schedule);
      return roles;
    }
    roles.push_back({Role::Loads, kGroupWarps, loads});
    if (problem.delegates()) {
      roles.front().warps *= 2;
      shareRegisters(roles, Role::Loads, schedule);
      roles.front().warps /= 2;
      roles.insert(
          std::next(roles.begin()),
          {Role::Delegate, roles.front().warps, roles.front().registers});
      return roles;
    }
    // A deep O and the product that is flushed into it leave none to spare.
    if (converts)
      roles.push_back({Role::Conversions, kGroupWarps,
                       problem.widens() || problem.valueDepth <= 64
                           ? kConverterRegisters
                           : kMinRegisters});
    shareRegisters(roles, roles.back().kind, schedule);
    return roles;
  }

  LoopOrder getOrder(ScheduleAttr schedule) const override {
    using enum Step;
    // Tiles arrive in the order in which they are used.
    // Numbers are read before the products, which would hold their loads up.
    LoopOrder order = {
        {FetchKeys, FetchValues, ConvertKeys, ConvertValues, ReadNumbers},
        {FetchValues, ConvertValues, StartOutput, AwaitOutput}};
    order.steps.append(getProductOrder(schedule));
    Step *place = order.steps.end();
    // A product that is flushed does not read O.
    if (schedule.getFlush())
      place = std::next(llvm::find(order.steps, AwaitOutput));
    else if (schedule.getLateRescale() || !schedule.getOverlap())
      place = llvm::find(order.steps, StartOutput);
    order.steps.insert(place, Rescale);
    if (schedule.getLateRescale() || schedule.getFlush())
      order.late.push_back(Rescale);
    return order;
  }

  /// Returns the order of the softmax groups' steps, but for the rescale. With
  /// overlap, the second product is that of the step before. It reads the old
  /// weights, so the new ones are narrowed into their registers once it is
  /// done.
  static SmallVector<Step> getProductOrder(ScheduleAttr schedule) {
    using enum Step;
    if (!schedule.getOverlap())
      return {TakeTurn, StartScores,   PassTurn,    AwaitScores,
              Weigh,    NarrowWeights, StartOutput, AwaitOutput};
    // The scores must outlast the weights, which leaves them no other
    // registers.
    if (schedule.getSpeculate())
      return {TakeTurn,    StartOutput, StartScores, PassTurn,
              AwaitOutput, AwaitScores, Weigh,       NarrowWeights};
    if (schedule.getLateWeights())
      return {TakeTurn,    StartScores, StartOutput, PassTurn,
              AwaitScores, AwaitOutput, Weigh,       NarrowWeights};
    return {TakeTurn,    StartScores, StartOutput, PassTurn,
            AwaitScores, Weigh,       AwaitOutput, NarrowWeights};
  }
};

struct Issuer final : TmaPipeline {
  LogicalResult verify(const Target &target, ScheduleAttr schedule,
                       const Problem &problem,
                       EmitError emitError) const override {
    // These are for products in registers.
    const std::pair<bool, StringRef> options[] = {
        {!schedule.getProducer(), "producer = false"},
        {schedule.getResidents() > 1, "residents above 1"},
        {schedule.getQueryInRegisters(), "query_in_registers"},
        {schedule.getLateRescale(), "late_rescale"},
        {schedule.getLateWeights(), "late_weights"},
        {schedule.getFlush(), "flush"}};
    for (auto [isSet, name] : options)
      if (isSet)
        return emitError() << "schedule has " << name << ", which "
                           << target.chip.name
                           << " does not take; leave it out";
    return verifyStaging(target.chip, schedule, problem, kLanes, emitError);
  }

  Roles getRoles(const Target &target, ScheduleAttr schedule,
                 const Problem &problem) const override {
    constexpr int64_t kIssueRegisters = 40, kCorrectionRegisters = 80;
    // A warp that gathers for two needs a step more, another for the pages of a
    // long tile, and another to keep its place in a balanced run.
    bool isLong = problem.gathers && schedule.getKeys() > 128;
    int64_t loads = getLoadRegisters(problem) +
                    kRegisterStep * (1 + isLong + schedule.isBalanced());
    // One softmax group cannot use all that the others would give up.
    int64_t groups = schedule.getGroups(),
            last = std::max(kIssueRegisters * kMaxIssuerGroups / groups, loads);
    bool converts = target.unit.needsConverter(schedule, problem);
    Roles roles = {{Role::Softmax, groups * kGroupWarps}};
    if (schedule.getCorrection())
      roles.push_back({Role::Correction, kGroupWarps, kCorrectionRegisters});
    if (converts)
      roles.push_back({Role::Conversions, kGroupWarps, kConverterRegisters});
    bool sends = problem.relays() && groups == 1;
    roles.append({{Role::Loads, sends ? 1 : kIssuerLoadWarps, last},
                  {Role::Products, groups, last}});
    if (sends)
      roles.append({{Role::Sends, 1, last}, {Role::Tells, 1, last}});
    else if (groups < kMaxIssuerGroups)
      roles.push_back({Role::Idle, kMaxIssuerGroups - groups, last});
    shareRegisters(roles, converts ? Role::Conversions : Role::Correction,
                   schedule);
    return roles;
  }

  /// With one place for the scores, the product that reads the weights in it
  /// must come first. The softmax runs as it is written.
  LoopOrder getOrder(ScheduleAttr schedule) const override {
    using enum Step;
    LoopOrder order = {{FetchKeys, FetchValues, ConvertKeys, ConvertValues},
                       {StartOutput, AwaitOutput}};
    if (!schedule.getOverlap()) {
      order.steps.append({TakeTurn, StartScores, PassTurn, StartOutput});
    } else if (schedule.getScoreStages() == 1) {
      order.steps.append({TakeTurn, StartOutput, StartScores, PassTurn});
    } else {
      order.steps.append({TakeTurn, StartScores, StartOutput, PassTurn});
      order.late.append({FetchValues, ConvertValues});
    }
    return order;
  }
};
} // namespace

const LoopPipeline &nvidia::getProducerPipeline() {
  static const Producer pipeline;
  return pipeline;
}

const LoopPipeline &nvidia::getIssuerPipeline() {
  static const Issuer pipeline;
  return pipeline;
}
