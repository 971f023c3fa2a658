//===- Tuning.h - Schedules that were measured ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SCHEDULE_TUNING_H
#define FA_SCHEDULE_TUNING_H

#include "fa/Schedule/BackwardLoop.h"
#include "fa/Target/Target.h"

#include "llvm/Support/JSON.h"

#include <map>

namespace mlir::fa {

/// What a tuning file holds. docs/using/tuning.md has the format.
struct Tuning {
  enum class Pass : uint8_t { Forward, Backward };

  /// An empty one is the target's own.
  struct Choice {
    /// For the forward pass: the text of a schedule, and the partitions of the
    /// keys, or 0 for the usual number.
    std::string schedule;
    int64_t splits = 0;
    /// For the backward pass: that of each loop in one of `getSummingLoops`.
    std::map<BackwardLoop, std::string> loops = {};

    bool isDefault() const { return schedule.empty() && loops.empty(); }
    auto operator<=>(const Choice &) const = default;
  };

  struct Trial {
    Choice choice;
    double microseconds = 0;
    /// If not empty, why there is no time.
    std::string failure;
  };

  /// The values of `CallSizes`.
  struct Sizes {
    int64_t batch, heads, queries, keys;

    auto operator<=>(const Sizes &) const = default;
  };

  struct Case {
    std::string target, device;
    /// What `describe` says of the problem.
    llvm::json::Object problem;
    Sizes sizes;
    Choice best;
    std::vector<Trial> trials;

    /// Returns the calls that `best` serves.
    Guard getGuard(const CallSizes &call) const;
  };

  /// Takes the path of a file, or its text, which starts with a brace.
  static llvm::Expected<Tuning> read(StringRef source);
  std::string print() const;

  /// Returns all that a file knows a problem by.
  static llvm::json::Object describe(Pass pass, const Problem &problem);

  /// Returns the cases for `problem` that have a choice, smallest first.
  SmallVector<const Case *> find(const Target &target, Pass pass,
                                 const Problem &problem) const;

  std::vector<Case> cases;
};

} // namespace mlir::fa

#endif // FA_SCHEDULE_TUNING_H
