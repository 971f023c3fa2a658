//===- Thread.h - What one thread of a kernel knows -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_TILETOTHREADS_THREAD_H
#define FA_CONVERSION_TILETOTHREADS_THREAD_H

#include "fa/Analysis/Hazards.h"
#include "fa/Support/Lowering.h"
#include "fa/Target/Emitter.h"
#include "fa/Target/Target.h"

namespace mlir::fa {

/// The thread's place in its block, and where things are in shared memory.
struct Thread {
  const Chip &chip;
  const Emitter &emitter;
  /// One of these fills the buffers.
  const CopyEngine *engine;
  const BlockCopies *copies;
  /// The target's matrix unit is one of these.
  const RegisterProducts *products;
  const TensorMemory *tensorMemory;
  const OpaqueProducts *opaqueProducts;
  /// Null where blocks cannot wait for each other.
  const Signals *signals;
  int64_t lanes, groupWarps;
  Value lane, warp, sharedBase;

  /// Offsets in shared memory, by the op that needs the memory.
  using Offsets = DenseMap<Operation *, int64_t>;
  Offsets bufferOffsets = Offsets(), barrierOffsets = Offsets();
  /// The thread's cursors in each channel, and where their uses need ordering.
  llvm::MapVector<tile::ChannelOp, Value> cursors = {};
  Hazards hazards = {};

  /// Builds `if (warp == number) body()`.
  void buildForWarp(IRBuilder &b, int64_t number,
                    function_ref<void()> body) const {
    buildIf(b, Int(b, warp) == number, body);
  }

  /// Builds `body` for one thread of the block's first warp.
  void buildForFirst(IRBuilder &b, function_ref<void()> body) const {
    buildForWarp(b, 0, [&] { buildIf(b, emitter.electLane(b), body); });
  }

  /// Makes one warp set up the barriers of `owner`, which count `arrivals`.
  void initBarriers(IRBuilder &b, Operation *owner, int64_t warpNumber,
                    ArrayRef<int64_t> arrivals) const;

  /// Builds the coordinates of this thread's register 0.
  std::array<Int, 2> getOrigin(IRBuilder &b, const Layout &layout) const;
  /// Builds the condition that no other thread comes before this one among the
  /// holders of its elements.
  Int isFirstHolder(IRBuilder &b, const Layout &layout) const;
};

/// Builds how far the digits of `index` move along `axis`.
Int locate(const Digits &digits, Int index, unsigned axis);

/// Returns the vector of a fragment's elements that one thread holds.
VectorType getElementsType(Type fragment);
/// Returns the same as it is kept in registers: narrow floats go in `i32`s.
VectorType getRegistersType(Type fragment);
/// Convert between the two.
Value unpack(IRBuilder &b, Value registers, Type fragment);
Value pack(IRBuilder &b, Value elements, Type fragment);

/// Builds the vector of `fn` of each element.
Value mapElements(IRBuilder &b, Value elements, function_ref<Value(Value)> fn);
/// Returns for each register of `layout` the one of `reduced` in its line.
SmallVector<int64_t> getLines(const Layout &layout, const Layout &reduced,
                              unsigned axis);

/// Builds the `value` of the warp's lane number `lane`.
Int readLane(IRBuilder &b, const Thread &thread, Int value, Int lane);
/// Builds the sum of `value` over this lane and those before it.
Int sumUpToLane(IRBuilder &b, const Thread &thread, Int value);

struct SlotToFill {
  Int buffer, barrier;
  /// Builds the wait until the slot is empty.
  function_ref<void()> acquire;
};

/// Starts this warp's copies for `op`, whose channel has gatherers.
void copyRows(IRBuilder &b, const Thread &thread, tile::CommitOp op,
              const SlotToFill &slot);

/// Writes a thread's `elements` of a fragment to a buffer.
void writeElements(IRBuilder &b, const Thread &thread, Value elements,
                   const Layout &layout, Int buffer, tile::BufferType type,
                   int64_t firstColumn);
/// Write and read them in the order of a relay's sums.
Value readSum(IRBuilder &b, const Thread &thread, Type fragment, Space space,
              Int address);
void writeSum(IRBuilder &b, const Thread &thread, Value elements, Type fragment,
              Int buffer);

/// Builds an FP8 element, given as an `i8`, as an `f32`.
Value widenFp8(IRBuilder &b, const Emitter &emitter, Value byte);
/// Does this warp's share of `op`, from the buffer at `source` to `target`.
void convertBuffer(IRBuilder &b, const Thread &thread, tile::FillOp op,
                   Int source, Int target);

/// Writes the fragment of `op` to the slot at `address`.
void writeSlot(IRBuilder &b, const Thread &thread, tile::PutOp op,
               Value registers, Int address);

/// Replace `op` with the loops of a block of `warps`.
void lowerCutWork(CutWorkOp op, tile::RolesOp roles, const Thread &thread,
                  int64_t warps);
void lowerListTiles(ListTilesOp op, const Thread &thread, int64_t warps);
/// Replaces `op` with the loads of a warp.
void lowerRankList(RankListOp op, const Thread &thread);

/// Replaces each role's copy of an `fa.work_queue` with a loop.
LogicalResult lowerWorkQueue(tile::RolesOp roles, const Thread &thread);

void populateRelayPatterns(RewritePatternSet &patterns, const Thread &thread);
void populateConvertPatterns(RewritePatternSet &patterns, const Thread &thread);
void populateReadPatterns(RewritePatternSet &patterns, const Thread &thread);
void populateReadRangePatterns(RewritePatternSet &patterns,
                               const Thread &thread);
void populateRunPatterns(RewritePatternSet &patterns, const Thread &thread);
void populateModifyPatterns(RewritePatternSet &patterns, const Thread &thread);
void populateMergePartsPatterns(RewritePatternSet &patterns,
                                const Thread &thread);
void populateScatterAddPatterns(RewritePatternSet &patterns,
                                const Thread &thread);
void populateDotPatterns(RewritePatternSet &patterns, const Thread &thread);
void populateOpaquePatterns(RewritePatternSet &patterns,
                            TypeConverter &converter, const Thread &thread);
void populateReduceScatterPatterns(RewritePatternSet &patterns,
                                   const Thread &thread);
void populateFragmentPatterns(RewritePatternSet &patterns,
                              const TypeConverter &converter,
                              const Thread &thread);
void populateMemoryPatterns(RewritePatternSet &patterns, const Thread &thread);
/// Channels and barriers, for a target with block copies or a copy engine.
void populateLockstepPatterns(RewritePatternSet &patterns,
                              const Thread &thread);
void populateSyncPatterns(RewritePatternSet &patterns, const Thread &thread);
void populateTensorMemoryPatterns(RewritePatternSet &patterns,
                                  const Thread &thread);

/// Builds prefetches of what the role that loads will copy in its first
/// `steps`, and makes that role admit the next kernel.
LogicalResult buildPrefetches(IRBuilder &b, tile::RolesOp op,
                              const Thread &thread, int64_t steps);
/// Makes each role write a `timeline::Record` at the formula `address`.
void recordTimeline(tile::RolesOp op, const Thread &thread, StringRef address);

/// Returns whether only the first warp of a role runs its `body`.
bool runsOnOneWarp(Block &body);
/// Replaces `op` with a branch on the warp.
void lowerRoles(tile::RolesOp op, const Thread &thread);

} // namespace mlir::fa

#endif // FA_CONVERSION_TILETOTHREADS_THREAD_H
