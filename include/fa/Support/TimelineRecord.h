//===- TimelineRecord.h - What a kernel's timeline holds ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SUPPORT_TIMELINERECORD_H
#define FA_SUPPORT_TIMELINERECORD_H

#include "llvm/ADT/StringRef.h"

namespace mlir::fa::timeline {

enum class Role : uint8_t { Softmax, Loads, Conversions, Products, Correction };
constexpr llvm::StringLiteral kRoleNames[] = {"softmax", "loads", "conversions",
                                              "products", "correction"};

/// Those for Q are followed by those for K and V.
enum class Activity : uint8_t {
  Work,
  WaitForQ,
  WaitForRoomForQ = WaitForQ + 3,
  WaitForProduct = WaitForRoomForQ + 3,
  WaitForTurn,
  WaitAtBarrier,
  WaitForHandover,
  Merge,
  Store,
};
constexpr llvm::StringLiteral kActivityNames[] = {"work",
                                                  "wait for Q",
                                                  "wait for K",
                                                  "wait for V",
                                                  "wait for room for Q",
                                                  "wait for room for K",
                                                  "wait for room for V",
                                                  "wait for a product",
                                                  "wait for its turn",
                                                  "wait at a barrier",
                                                  "wait for a handover",
                                                  "merge partitions",
                                                  "store"};

/// What one warp writes. Memory that it does not reach keeps its contents.
struct Track {
  static constexpr int64_t kEvents = 4094;

  uint32_t startNanoseconds, role;
  uint32_t endNanoseconds, endCycles;
  /// Each says what the warp does from then on. The last is overwritten by all
  /// that do not fit.
  struct Event {
    uint32_t cycles, activity;
  } events[kEvents];
};

/// The end of a plan's workspace.
struct Record {
  static constexpr int64_t kBlocks = 16, kWarps = 32, kSpares = 32768;

  Track tracks[kBlocks][kWarps];
  /// The warps of later blocks have room for one event, which nobody reads. To
  /// share one place would slow them down.
  char spares[kSpares][32];
};

} // namespace mlir::fa::timeline

#endif // FA_SUPPORT_TIMELINERECORD_H
