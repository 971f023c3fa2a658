//===- Accuracy.h - The float64 reference and the accuracy rule -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_ACCURACY_H
#define FA_HARNESS_ACCURACY_H

#include "fa/Harness/Description.h"

namespace fa_mlir::harness {

/// A kernel's errors against the reference, and what the rule allows.
///
/// The yardstick is the reference's computation in f32, with `exp(s - max)`
/// rounded to the type of Q and the output to the output type. A kernel may
/// have twice its RMS error and four times its worst. As the yardstick can
/// happen to be exact, a quarter of the input type's epsilon (RMS) and a half
/// (worst), relative to the output's size, always pass.
struct Accuracy {
  double rms, rmsLimit;
  double worst, worstLimit;
  /// The LSE's worst error as a share of its tolerance: 2e-3, or 1e-3 of its
  /// size if that is more.
  double lse;

  /// Never true of a NaN.
  bool holds() const {
    return rms <= rmsLimit && worst <= worstLimit && lse <= 1;
  }
  /// For people. The second leaves out the LSE.
  std::string describe() const;
  std::string describeErrors() const;
};

/// The right results for some rows, to measure any number of kernels by.
class Reference {
public:
  /// At most this many are taken, evenly spread: of the heads of all sequences,
  /// and of the query rows of each.
  struct Sample {
    int64_t heads = INT64_MAX, rows = INT64_MAX;
  };

  static Result<Reference> compute(Description &description,
                                   const runtime::Entry &entry,
                                   const Tensors &tensors, Sample sample);

  bool empty() const { return rows.empty(); }

  /// Measures the outputs among `tensors`.
  Accuracy measure(const runtime::Entry &entry, const Tensors &tensors) const;
  /// Puts the right results in `out` and `lse`, as a backward pass takes them.
  void write(const runtime::Entry &entry, Tensors &tensors) const;

private:
  struct Expected {
    /// The indices of the row's first element in O, and of its LSE.
    int64_t outIndex, lseIndex;
    std::vector<double> exact;
    std::vector<float> yardstick;
    double max, lse;
  };

  std::vector<Expected> rows;
};

} // namespace fa_mlir::harness

#endif // FA_HARNESS_ACCURACY_H
