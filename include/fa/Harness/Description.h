//===- Description.h - What a description means ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_DESCRIPTION_H
#define FA_HARNESS_DESCRIPTION_H

#include "fa/Harness/Interpreter.h"

#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringMap.h"

namespace fa_mlir::harness {

/// Reads an `fa.attention` or its backward op with none of the compiler's help,
/// so that a mistake there does not agree with itself.
class Description {
public:
  /// Finds the op that `entry` came from, and its operands among `tensors`.
  /// `module` and `tensors` must outlive the result.
  static Result<Description> find(mlir::ModuleOp module,
                                  const runtime::Entry &entry,
                                  const Tensors &tensors);

  bool isTopLeft();
  bool hasLengthsBeforeAppend();

  /// These are empty where a region's result is undefined.
  std::optional<bool> isVisible(const Place &place);
  /// Returns the score for the dot product of a query and a key.
  std::optional<double> getScore(double dot, const Place &place,
                                 Precision precision);

  /// The derivative of a score by one element of a tensor.
  struct Partial {
    /// The tensor's gradient, and the index there.
    const Tensor *gradient;
    int64_t index;
    double slope;
  };
  /// Returns the derivative of that score by `dot`, from differences. Sets
  /// `partials` to those by whatever else has a gradient.
  double differentiate(double dot, const Place &place,
                       llvm::SmallVectorImpl<Partial> &partials);

  /// Returns what dropout multiplies a weight by.
  double getDropout(const Place &place) const;
  /// Returns the sink of a head, or -inf.
  double getSink(int64_t head) const;
  double getValueScale(int64_t head) const;

private:
  Status bind(const runtime::Entry &entry, const Tensors &tensors);
  bool passes(mlir::Attribute mask, const Place &place) const;
  uint64_t getDocument(const Place &place, int64_t position) const;

  /// Returns the element of the operand `name` at the last coordinates of
  /// `position`, with broadcasting, or `otherwise` if there is no `name`.
  double read(llvm::StringRef name, llvm::ArrayRef<int64_t> position,
              double otherwise) const;

  mlir::fa::AttentionOpInterface op;
  llvm::StringMap<const Tensor *> operands;
  /// The scalar operands that are not arguments.
  std::vector<std::unique_ptr<Tensor>> constants;
  std::optional<Interpreter> maskRegion, scoreRegion;
  /// The query heads that share a key head.
  int64_t group = 1;
  /// What is added to the score before its function.
  double nudge = 0;
};

} // namespace fa_mlir::harness

#endif // FA_HARNESS_DESCRIPTION_H
