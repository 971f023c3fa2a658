//===- Gradients.h - The float64 reference for gradients ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_GRADIENTS_H
#define FA_HARNESS_GRADIENTS_H

#include "fa/Harness/Accuracy.h"

namespace fa_mlir::harness {

/// The right results of a backward pass. They are held to the rule of
/// `Accuracy`, with a yardstick that rounds the weights and the scores'
/// gradients. docs/reference/training.md gives the least sizes that they count
/// as.
class GradientReference {
public:
  /// `out` must be right. With a `sample`, that is needed only in its rows, and
  /// only what they add to is measured; `keepSample` must have come first.
  static Result<GradientReference>
  compute(Description &description, const runtime::Entry &entry,
          const Tensors &tensors, std::optional<Reference::Sample> sample = {});

  /// Zeroes the gradients of O and of the LSE outside the rows of `sample`. The
  /// others then add nothing to any gradient.
  static void keepSample(const runtime::Entry &entry, Tensors &tensors,
                         Reference::Sample sample);

  /// Measures each output among `tensors`, and gives its name.
  std::vector<std::pair<std::string, Accuracy>>
  measure(const runtime::Entry &entry, const Tensors &tensors) const;

private:
  struct Expected {
    int64_t index;
    /// The second is the root sum of the squares of the terms.
    double exact, terms;
    float yardstick;
  };

  llvm::StringMap<std::vector<Expected>> gradients;
};

} // namespace fa_mlir::harness

#endif // FA_HARNESS_GRADIENTS_H
