//===- SharedMemory.cpp - What a schedule keeps in shared memory ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Schedule/SharedMemory.h"

#include "fa/Target/Emitter.h"

using namespace mlir;
using namespace mlir::fa;

bool fa::overlaysMerges(const Target &target, ScheduleAttr schedule) {
  return schedule.hasBlockPerTile() || !target.pipeline.getCopyEngine();
}

/// Each warp has the rows of one matrix. They are as wide as the banks, or half
/// that where second buffers need the room.
tile::BufferType fa::getSealingBuffer(const Target &target,
                                      ScheduleAttr schedule,
                                      const Problem &problem) {
  if (!target.unit.getOpaqueProducts() || !schedule.getMmaRows() ||
      schedule.getOpenMatrices() || schedule.getNaive())
    return {};
  int64_t columns =
      schedule.getStages() > 1 && target.chip.lanes <= 2 * schedule.getMmaRows()
          ? 16
          : 32;
  int64_t warps = getRoles(target, schedule, problem).countWarps();
  return target.unit.getBufferType(
      RankedTensorType::get({warps * schedule.getMmaRows(), columns},
                            Float32Type::get(schedule.getContext())));
}

tile::BufferType fa::getExchangeBuffer(const Target &target,
                                       ScheduleAttr schedule,
                                       const Problem &problem) {
  int64_t shares =
      target.unit.getAbreastLayout(schedule, schedule.getKeys(), problem.cache)
          .warps.back()
          .size;
  return getMergeBuffer(target, schedule.getContext(), schedule.getQueries(),
                        2 * std::max(shares, target.chip.groupWarps));
}

/// On some targets a buffer's rows are at least 32 bytes long.
tile::BufferType fa::getMergeBuffer(const Target &target, MLIRContext *context,
                                    int64_t rows, int64_t columns) {
  return target.unit.getBufferType(RankedTensorType::get(
      {rows, std::max<int64_t>(columns, 8)}, Float32Type::get(context)));
}

namespace {
/// Lists a schedule's buffers, in the order in which its kernel has them.
class Buffers {
public:
  Buffers(const Target &target, ScheduleAttr schedule, const Problem &problem)
      : target(target), schedule(schedule), problem(problem),
        tiles(getLoopTiles(target, schedule, problem)),
        valueDepth(target.unit.getTileDepths(schedule, problem).values) {}

  Allocation allocate() {
    bool overlays = overlaysMerges(target, schedule);
    if (!overlays)
      addMerges(Allocation::Always);
    addScratch();
    addChannels();
    if (overlays)
      addMerges(Allocation::Merge);
    bool hasEngine = target.pipeline.getCopyEngine();
    if (hasEngine)
      memory.addBytes(2 * slots * CopyEngine::kBarrierBytes);
    // The handovers of one product's scores have fewer barriers than this.
    constexpr int64_t kHandoverBytes = 256;
    if (target.unit.getTensorMemory())
      memory.addBytes(kHandoverBytes * std::max<int64_t>(1, tiles.scores));
    if (problem.relays() || schedule.getOrder() == WorkOrder::Drawn)
      memory.addBytes(WorkQueueOp::kSharedBytes);
    if (schedule.isBalanced())
      memory.addBytes(CutWorkOp::kSharedBytes,
                      Allocation::getLifeOfCut(hasEngine));
    return memory;
  }

private:
  tile::BufferType getBuffer(int64_t rows, int64_t columns, Type element) {
    return target.unit.getBufferType(
        RankedTensorType::get({rows, columns}, element));
  }

  void addScratch() {
    int64_t queries = schedule.getQueries();
    if (schedule.getStaging())
      for (Type element : SetVector<Type>(llvm::from_range, tiles.stores))
        memory.add(getBuffer(queries, schedule.getStaging(), element),
                   1 + tiles.delegates);
    if (schedule.getAbreast()) {
      memory.add(getExchangeBuffer(target, schedule, problem));
      memory.add(getBuffer(queries, schedule.getKeys(), problem.input));
    }
    if (tile::BufferType sealing = getSealingBuffer(target, schedule, problem))
      memory.add(sealing);
  }

  void addChannel(int64_t rows, int64_t columns, Type element, int64_t count) {
    memory.add(getBuffer(rows, columns, element), count, Allocation::Loop);
    slots += count;
  }

  void addChannels() {
    // Without a copy engine, Q goes straight to registers.
    if (target.pipeline.getCopyEngine()) {
      for (int64_t columns : tiles.queries) {
        if (problem.widensQueries)
          addChannel(schedule.getQueries(), columns, problem.cache, 1);
        addChannel(schedule.getQueries(), columns, problem.input,
                   schedule.getQueryStages());
      }
    }
    int64_t keys = schedule.getKeys(),
            converted = schedule.getConvertedStages();
    bool converts = getRoles(target, schedule, problem).has(Role::Conversions);
    auto addStream = [&](int64_t columns, int64_t stages) {
      addChannel(keys, columns, problem.cache, stages);
      if (converts && problem.widens())
        addChannel(keys, columns, problem.input, converted);
    };
    for (auto [columns, isReused] : llvm::zip_longest(tiles.keys, tiles.reused))
      addStream(*columns, schedule.getStages() + (schedule.getOverlap() &&
                                                  isReused.value_or(false)));
    for (int64_t columns : tiles.values)
      addStream(columns, target.pipeline.getValueStages(schedule));
    if (converts && !problem.widens())
      addChannel(valueDepth, keys, problem.input, converted);
    Type f32 = Float32Type::get(schedule.getContext());
    for (int64_t columns : tiles.numbers)
      addChannel(keys, columns, f32, schedule.getStages());
    if (tiles.delegates)
      addChannel(schedule.getQueries(), keys, f32, 1);
    for (int64_t columns : tiles.parts) {
      int64_t count = getSharedWeightSlots(target);
      if (target.pipeline.getCopyEngine()) {
        addChannel(schedule.getQueries(), keys, problem.input, count);
        addChannel(keys, columns, f32, 1);
      } else {
        addChannel(keys, schedule.getQueries(), problem.input, count);
      }
    }
  }

  void addMerges(Allocation::Life life) {
    auto add = [&](int64_t rows, bool movesO) {
      MLIRContext *context = schedule.getContext();
      if (movesO)
        memory.add(getMergeBuffer(target, context, rows, valueDepth), 1, life);
      memory.add(getMergeBuffer(target, context, rows, 2), 1, life);
    };
    // Groups read each other's O from tensor memory, if it is there.
    int64_t rows = schedule.getStackedRows(),
            amongGroups = std::min(schedule.getSlices(), schedule.getGroups());
    if (amongGroups > 1)
      add(rows, !target.unit.getTensorMemory());
    if (schedule.getSlices() > amongGroups)
      add(rows / amongGroups, /*movesO=*/true);
    if (schedule.getReduce() == Reduction::Cluster)
      memory.addBytes(4 * schedule.getQueries() * (valueDepth + 2), life);
  }

  const Target &target;
  ScheduleAttr schedule;
  const Problem &problem;
  LoopTiles tiles;
  int64_t valueDepth, slots = 0;
  Allocation memory;
};
} // namespace

Allocation fa::allocateShared(const Target &target, ScheduleAttr schedule,
                              const Problem &problem) {
  return Buffers(target, schedule, problem).allocate();
}

bool fa::fitsSharedMemory(const Target &target, ScheduleAttr schedule,
                          const Problem &problem,
                          std::optional<int64_t> bytes) {
  return allocateShared(target, schedule, problem).getBytes() <=
         bytes.value_or(target.chip.getSharedBytes(schedule.getResidents()));
}
