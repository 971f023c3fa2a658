//===- Schedules.cpp - The default schedules of AMD's GPUs ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// None of these has been timed. They follow the estimate of
// `fa-compile --report`; see README.md.

#include "CDNA.h"

#include "../Common/Lockstep.h"

#include "fa/Schedule/Proposals.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::amd;

/// Returns the schedule in which each wave takes one MFMA's rows.
static ScheduleFields getTile(int64_t groups, int64_t mmaRows, Type operand) {
  return {.queries = groups * kGroupWaves * mmaRows,
          .keys = 64,
          .groups = groups,
          .mmaRows = mmaRows == kWide ? 0 : mmaRows,
          .producer = false,
          .rescaleThreshold = isFp8(operand) ? 2 : 8,
          .staging = 0};
}

namespace {
struct CdnaRules final : ScheduleRules {
  explicit CdnaRules(bool isCdna4) : isCdna4(isCdna4) {}

  SmallVector<Proposal> propose(const Target &target,
                                const Problem &problem) const override {
    Proposer proposer = {target, problem, Lockstep::fit};
    Type operand = target.unit.getOperandType(problem.input);
    if (problem.isPrecise()) {
      proposer.fit = fitPrecise;
      return proposer.proposeOneTile(
          getTile(1, getDepth(problem) > 128 ? kNarrow : kWide, operand));
    }
    // Only with few rows does a wave have the registers for a deeper O.
    if (getDepth(problem) > 256)
      return proposer.proposeLatent(getTile(1, kNarrow, operand));

    SmallVector<ScheduleFields> packed = {getTile(1, kWide, operand)};
    ScheduleFields decode = getTile(1, kNarrow, operand);
    decode.queries = kNarrow;
    decode.slices = kGroupWaves;
    decode.keys = 128;
    decode.overlap = false;
    decode.order = WorkOrder::Hardware;
    if (!isFp8(operand) && !problem.batchInvariant &&
        Lockstep::fit(target, decode, problem).getStages() == 2)
      packed.insert(packed.begin(), decode);

    // Two waves on a SIMD have room for neither a deep O nor many reads.
    ScheduleFields prefill =
        getTile(getDepth(problem) > 128 || problem.keyWords > 0 ? 1 : 2, kWide,
                operand);
    // Without transposing reads, V on its way takes the last registers.
    if (!isCdna4 && prefill.groups == 2 && getDepth(problem) > 64 &&
        (problem.scored || problem.banded))
      prefill.keys = kWide;
    chooseWorkItems(prefill, problem, kWide);
    return proposer.proposeWithoutClusters(
        packed, Lockstep::fit(target, prefill, problem));
  }

  SmallVector<Proposal> complete(const Target &target, const Problem &problem,
                                 ScheduleFields given) const override {
    bool isWide =
        given.queries % (kGroupWaves * kWide) == 0 && given.keys % kWide == 0;
    int64_t groupRows = kGroupWaves * (isWide ? kWide : kNarrow);
    given.groups = given.queries % (2 * groupRows) == 0 ? 2 : 1;
    given.mmaRows = isWide ? 0 : kNarrow;
    given.producer = given.turns = false;
    return {{fitWithSameTiles(target, problem, given)}};
  }

  SmallVector<TileRows> listTiles(const Problem &problem) const override {
    if (problem.isPrecise())
      return {{kGroupWaves * kNarrow, kWide}, {kGroupWaves * kNarrow, kNarrow}};
    return {{kGroupWaves * kWide, kWide, getDepth(problem) <= 128}};
  }

  bool isCdna4;
};
} // namespace

std::unique_ptr<ScheduleRules> amd::createRules(const CdnaChip &chip) {
  return std::make_unique<CdnaRules>(chip.isCdna4);
}
