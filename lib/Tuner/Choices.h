//===- Choices.h - The schedules that a search may try --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TUNER_CHOICES_H
#define FA_TUNER_CHOICES_H

#include "fa/Dialect/FA/Transforms/Variables.h"
#include "fa/Schedule/Tuning.h"

namespace fa_mlir::tuner {

using mlir::fa::Tuning;
using Choices = std::vector<Tuning::Choice>;

/// The choices that fit a target's resources, for one op and shape.
class Space {
public:
  virtual ~Space() = default;

  /// Returns what the target proposes, for any sizes.
  virtual Choices getProposed() const = 0;
  /// Returns those that differ from `choice` in one decision.
  virtual Choices getNeighbours(const Tuning::Choice &choice) const = 0;
};

std::unique_ptr<Space> createSpace(const mlir::fa::Target &target,
                                   const mlir::fa::Problem &problem,
                                   Tuning::Sizes sizes);
std::unique_ptr<Space>
createSpace(const mlir::fa::Target &target, mlir::fa::AttentionBackwardOp op,
            llvm::ArrayRef<mlir::fa::Variable> variables);

} // namespace fa_mlir::tuner

#endif // FA_TUNER_CHOICES_H
