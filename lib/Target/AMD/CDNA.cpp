//===- CDNA.cpp - The shapes of AMD's matrix cores ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CDNA.h"

#include "../Common/Lockstep.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::amd;

/// The waves of a SIMD share this many registers a lane.
constexpr int64_t kSimdRegisters = 512;

namespace {
class MatrixCores final : public MatrixUnit {
public:
  MatrixCores(const CdnaChip &chip, const Emitter &emitter)
      : chip(chip), mfma(createMfma(chip, emitter)) {}

  std::optional<std::string>
  whyNotTiled(const Problem &problem) const override {
    constexpr TileDepths kFp8Depths = {256, 256};
    return whyNotInChunks(chip, problem,
                          isFp8(problem.input) ? kFp8Depths : kLatentDepths);
  }

  /// Merged slices share out the columns of O, a run for each lane at a time.
  TileDepths getTileDepths(ScheduleAttr schedule,
                           const Problem &problem) const override {
    MfmaShape shape = getShape(schedule);
    return {roundUp(problem.depth, shape.getQueryStep(problem.input)),
            roundUp(problem.valueDepth,
                    std::lcm(shape.size,
                             4 * shape.getParts() * schedule.getSlices()))};
  }

  Type getOperandType(Type input) const override {
    return MfmaShape{chip, kWide}.getOperandType(input);
  }
  Layout getProductLayout(ScheduleAttr schedule, int64_t columns,
                          Type) const override {
    return getShape(schedule).getProductLayout(
        {schedule.getStackedRows(), columns},
        schedule.getGroups() * kGroupWaves);
  }
  Layout getQueryLayout(ScheduleAttr schedule, int64_t columns,
                        Type element) const override {
    return getShape(schedule).getQueryLayout(
        {schedule.getQueries(), columns}, element,
        schedule.getGroups() * kGroupWaves, schedule.getSlices());
  }

  bool transposesParts() const override { return true; }

  /// The waves share out the depth, and each keeps its share of the values.
  std::optional<PartLayouts> getPartLayouts(ScheduleAttr schedule,
                                            int64_t columns,
                                            Type element) const override {
    MfmaShape shape = {chip, columns / kGroupWaves};
    if (schedule.getGroups() > 1 || schedule.getStack() > 1 ||
        (shape.size != kWide && shape.size != kNarrow) ||
        schedule.getKeys() % shape.size != 0)
      return std::nullopt;
    return PartLayouts{
        shape.getProductLayout({columns, schedule.getKeys()}, kGroupWaves),
        shape.getQueryLayout({columns, schedule.getQueries()}, element,
                             kGroupWaves, /*stack=*/1)};
  }

  /// On gfx950 a transposing read takes 64 bytes of four rows, which fill the
  /// banks. On gfx942 a read of V takes 128 bytes of one row, and one of K
  /// every other row, which is like every row under banks of twice the width.
  tile::BufferType getBufferType(RankedTensorType tile) const override {
    constexpr int64_t kBankBytes = 256;
    int64_t rowBytes =
        tile.getDimSize(kColumnAxis) * getBytes(tile.getElementType());
    return tile::BufferType::get(
        tile.getContext(), tile,
        !chip.isCdna4 && rowBytes % 128 == 0 ? 128 : 64, kBankBytes);
  }

  const RegisterProducts *getRegisterProducts() const override {
    return mfma.get();
  }

  LogicalResult verify(const Target &target, ScheduleAttr schedule,
                       const Problem &problem,
                       EmitError emitError) const override {
    if (schedule.getTurns() && schedule.getGroups() > 1 &&
        (schedule.getGroups() != 2 || !schedule.getOverlap() ||
         schedule.getStages() != 2))
      return needs(chip, emitError)
             << "turns = false, unless it has two groups, two "
                "stages and overlap";

    int64_t waves = schedule.getGroups() * kGroupWaves,
            slices = schedule.getSlices(), rows = getShape(schedule).size;
    if (waves % slices != 0 || schedule.getStackedRows() % (waves * rows) != 0)
      return emitError() << "schedule has " << schedule.getQueries()
                         << " queries in " << slices << " slices, but "
                         << chip.name << " needs a multiple of " << rows
                         << " rows of one slice in each of its " << waves
                         << " waves";
    int64_t needed = countRegisters(target, schedule, problem),
            budget = kSimdRegisters /
                     (schedule.getGroups() * schedule.getResidents());
    if (needed > budget)
      return emitError() << "schedule needs " << needed
                         << " registers a lane, but " << chip.name
                         << " leaves its waves " << budget
                         << "; use fewer keys, queries or groups";
    return success();
  }

  int64_t getKeyStep(ScheduleAttr schedule,
                     const Problem &problem) const override {
    MfmaShape shape = getShape(schedule);
    return schedule.getSlices() *
           std::max(shape.size, shape.getDepth(getOperandType(problem.input)));
  }

private:
  MfmaShape getShape(ScheduleAttr schedule) const {
    return {chip, schedule.getMmaRows() == kNarrow ? kNarrow : kWide};
  }

  /// Returns the registers that a lane needs.
  int64_t countRegisters(const Target &target, ScheduleAttr schedule,
                         const Problem &problem) const {
    LoopTiles tiles = getLoopTiles(target, schedule, problem);
    int64_t keys = schedule.getKeys() / schedule.getSlices(),
            bytes = getBytes(getOperandType(problem.input));
    int64_t bytesPerRow =
        4 * ((problem.isPrecise() ? 2 : 1) * llvm::sum_of(tiles.sums) +
             keys * tiles.scores) +
        bytes * (llvm::sum_of(tiles.queries) + llvm::sum_of(tiles.parts)) +
        (schedule.getOverlap() ? 2 : 1) * bytes * keys * tiles.weights;
    // Operands on their way from LDS, maxima, sums and addresses.
    constexpr int64_t kOtherRegisters = 48;
    return schedule.getStackedRows() / (schedule.getGroups() * kGroupWaves) *
               bytesPerRow / (4 * kLanes) +
           kOtherRegisters;
  }

  const CdnaChip &chip;
  std::unique_ptr<RegisterProducts> mfma;
};
} // namespace

std::unique_ptr<MatrixUnit> amd::createMatrixCores(const CdnaChip &chip,
                                                   const Emitter &emitter) {
  return std::make_unique<MatrixCores>(chip, emitter);
}
