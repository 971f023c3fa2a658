//===- SharedMemory.h - What a schedule keeps in shared memory ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SCHEDULE_SHAREDMEMORY_H
#define FA_SCHEDULE_SHAREDMEMORY_H

#include "fa/Analysis/Allocation.h"
#include "fa/Target/Target.h"

namespace mlir::fa {

/// The weights of an `fa.add_product` are used a trip after they are written,
/// and in lockstep before that trip writes its own.
inline int64_t getSharedWeightSlots(const Target &target) {
  return target.pipeline.getCopyEngine() ? 2 : 1;
}

/// Places the buffers that a tiled schedule implies. Rules try many schedules
/// for each that is built, so this cannot wait for a kernel.
Allocation allocateShared(const Target &target, ScheduleAttr schedule,
                          const Problem &problem);
/// Returns whether a tiled schedule fits `bytes`, or by default a processor.
bool fitsSharedMemory(const Target &target, ScheduleAttr schedule,
                      const Problem &problem,
                      std::optional<int64_t> bytes = {});

/// Returns whether merges take the memory of the channels. Those are idle after
/// the key loop, unless a copy engine goes on to the block's next tile.
bool overlaysMerges(const Target &target, ScheduleAttr schedule);

/// Returns the buffer through which a tiled schedule seals and unseals opaque
/// fragments, or null if it has none.
tile::BufferType getSealingBuffer(const Target &target, ScheduleAttr schedule,
                                  const Problem &problem);
/// Returns the one in which those abreast exchange rows' maxima, and votes.
tile::BufferType getExchangeBuffer(const Target &target, ScheduleAttr schedule,
                                   const Problem &problem);
/// Returns the one through which slices exchange `columns` of f32.
tile::BufferType getMergeBuffer(const Target &target, MLIRContext *context,
                                int64_t rows, int64_t columns);

} // namespace mlir::fa

#endif // FA_SCHEDULE_SHAREDMEMORY_H
