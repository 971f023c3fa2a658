//===- LoopPipeline.h - Who runs each step, and when ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_LOOPPIPELINE_H
#define FA_TARGET_LOOPPIPELINE_H

#include "fa/Target/Problem.h"

namespace mlir::fa {

class BlockCopies;
class CopyEngine;
class Signals;
struct Target;

/// What some consecutive warps of a block do.
struct Role {
  enum Kind : uint8_t {
    Softmax,
    Delegate,
    Loads,
    Conversions,
    Correction,
    Products,
    Sends,
    Tells,
    Idle
  };

  Kind kind;
  int64_t warps;
  /// Registers a thread, where 0 is whatever the kernel starts with.
  int64_t registers = 0;
};

/// The roles of a block, in the order of their warps. The softmax is the first.
struct Roles : SmallVector<Role> {
  using SmallVector::SmallVector;

  /// Returns the number of the role of that kind, or else the softmax's, which
  /// does what has no role of its own.
  int64_t find(Role::Kind kind) const;
  bool has(Role::Kind kind) const { return find(kind) != 0; }
  int64_t countWarps() const;
};

/// The kinds of step that are given a place. A loop may have any number of each
/// kind, and all its other ops follow their operands. "Queries" and "keys" are
/// the factors of an `fa.scores`; "values" and "output" are the right factor
/// and the result of an `fa.accumulate`. An `fa.add_product` has an output too,
/// its part, which is then sent, behind the wait for the peers.
enum class Step : uint8_t {
  AwaitKeys,
  AwaitValues,
  FetchQueries,
  FetchKeys,
  FetchValues,
  ConvertQueries,
  ConvertKeys,
  ConvertValues,
  ReadNumbers,
  TakeTurn,
  StartScores,
  PassTurn,
  AwaitScores,
  Weigh,
  SumWeights,
  NarrowWeights,
  Rescale,
  StartOutput,
  AwaitOutput,
  ReadPart,
  Send,
  Tell,
};

/// One trip through a loop.
struct LoopOrder {
  /// The kinds of step, in order. Those that are not listed run last, as they
  /// are written.
  SmallVector<Step> steps;
  /// The kinds that `overlap` puts off until the next trip.
  SmallVector<Step> late;
};

/// How the warps of a block copy tiles, and wait for them and for each other.
/// Its methods are for tiled schedules.
class LoopPipeline {
public:
  virtual ~LoopPipeline() = default;

  virtual LogicalResult verify(const Target &target, ScheduleAttr schedule,
                               const Problem &problem,
                               EmitError emitError) const = 0;
  virtual Roles getRoles(const Target &target, ScheduleAttr schedule,
                         const Problem &problem) const = 0;
  virtual LoopOrder getOrder(ScheduleAttr schedule) const = 0;
  /// Returns the buffers for each stream of values.
  virtual int64_t getValueStages(ScheduleAttr schedule) const {
    return schedule.getStages();
  }
  /// Returns when `tensor` can be copied. By default that is in aligned chunks
  /// of 16 bytes.
  virtual Guard getCopyGuard(StringRef tensor, RankedTensorType type) const;

  /// Return what fills buffers, which is of one of these two kinds.
  virtual const CopyEngine *getCopyEngine() const { return nullptr; }
  virtual const BlockCopies *getBlockCopies() const { return nullptr; }
  /// Returns how blocks wait for each other, if they may.
  virtual const Signals *getSignals() const { return nullptr; }
};

} // namespace mlir::fa

#endif // FA_TARGET_LOOPPIPELINE_H
