//===- Tables.h - Constant tensors that follow from their indices ---------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LINALGTOFA_TABLES_H
#define FA_CONVERSION_LINALGTOFA_TABLES_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Value.h"

namespace mlir::fa::raising {

/// A formula for the elements of a constant, such as an iota or a triangle that
/// a front end has folded. It starts from `sum(strides * index)`.
struct Table {
  SmallVector<int64_t> strides;
  /// Without `runs`, the element is that sum plus this.
  int64_t base = 0;
  /// Otherwise it is the value of the last run that starts at or before it.
  struct Run {
    int64_t start;
    TypedAttr value;
  };
  SmallVector<Run, 3> runs = {};
};

/// Looks at each constant once, however many layers use it.
class Tables {
public:
  std::optional<Table> find(Value tensor);

private:
  DenseMap<Attribute, std::optional<Table>> known;
};

} // namespace mlir::fa::raising

#endif // FA_CONVERSION_LINALGTOFA_TABLES_H
