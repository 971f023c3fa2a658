//===- BackwardLoop.h - The loops of the backward pass --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SCHEDULE_BACKWARDLOOP_H
#define FA_SCHEDULE_BACKWARDLOOP_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

namespace mlir::fa {

/// What a loop with products computes. `Apart` is `Dkv` with dK delegated.
enum class BackwardLoop : uint8_t {
  Stats,
  Dq,
  Spread,
  Dk,
  Dv,
  Dkv,
  Apart,
  Dqkv
};

/// The numbers that a loop reads of each query.
constexpr int64_t kQueryNumbers = 4;
/// The workspace has those for a step of this many queries past the last.
constexpr int64_t kLongestStep = 256;

inline StringLiteral getName(BackwardLoop loop) {
  constexpr StringLiteral kNames[] = {"stats", "dq",  "spread",    "dk",
                                      "dv",    "dkv", "dkv_apart", "dqkv"};
  return kNames[static_cast<size_t>(loop)];
}

/// Returns whether the keys stay, and the queries stream past them.
inline bool keepsKeys(BackwardLoop loop) { return loop >= BackwardLoop::Dk; }

/// Returns each set of loops that sums dQ, dK and dV, the relay first. Where dK
/// and dV do not fit a thread together, each has warps of its own, or a loop.
inline ArrayRef<ArrayRef<BackwardLoop>> getSummingLoops() {
  using enum BackwardLoop;
  static constexpr BackwardLoop kRelay[] = {Dqkv}, kTogether[] = {Dq, Dkv},
                                kApart[] = {Dq, Apart}, kEach[] = {Dq, Dk, Dv};
  static constexpr ArrayRef<BackwardLoop> kAll[] = {kRelay, kTogether, kApart,
                                                    kEach};
  return kAll;
}

} // namespace mlir::fa

#endif // FA_SCHEDULE_BACKWARDLOOP_H
