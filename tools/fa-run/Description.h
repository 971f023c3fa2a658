//===- Description.h - What a description means ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TOOLS_FA_RUN_DESCRIPTION_H
#define FA_TOOLS_FA_RUN_DESCRIPTION_H

#include "Tensor.h"

#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/IR/BuiltinOps.h"

namespace fa_mlir::run {

/// Reads an `fa.attention` with none of the compiler's help, so that a mistake
/// there does not agree with itself.
class Description {
public:
  Description() = default;

  /// Finds the op that `entry` came from. `module` must outlive the result.
  static Result<Description> find(mlir::ModuleOp module,
                                  const runtime::Entry &entry);

  /// Returns the scale, unless it is an argument.
  std::optional<double> getFixedScale();

  /// Returns whether the batch index or the head can change the mask.
  bool maskVariesByHead();

  /// Returns which of `keys` keys the query in `row` of `rows` sees. A
  /// row past those is padding, and sees none.
  Result<std::vector<bool>> getVisibleKeys(int64_t batch, int64_t head,
                                           int64_t row, int64_t rows,
                                           int64_t keys);

private:
  explicit Description(mlir::fa::AttentionOp op) : op(op) {}

  Result<bool> evaluateMask(llvm::ArrayRef<int64_t> arguments);

  mlir::fa::AttentionOp op;
};

} // namespace fa_mlir::run

#endif // FA_TOOLS_FA_RUN_DESCRIPTION_H
