//===- Entry.h - From an op to an entry -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_TRANSFORMS_ENTRY_H
#define FA_DIALECT_FA_TRANSFORMS_ENTRY_H

#include "fa/Dialect/FA/IR/FA.h"

namespace mlir::fa {

/// Returns the operands that the caller of the compiled op passes: all but the
/// constant scalars.
SmallVector<NamedOperand> getEntryArguments(DescriptionOpInterface op);

/// Returns the rows of the output, over all heads.
Formula getRowCount(DescriptionOpInterface op);
/// Returns the same for any dense or ragged tensor that has a depth.
Formula getRowCount(const NamedOperand &tensor);
Formula getElementCount(const NamedOperand &tensor);

/// Work items are counted in an i32, with room for one more round.
constexpr int64_t kMaxItems = int64_t{1} << 30;

/// Adds an entry with nothing but its `arguments` to the module of `symbols`.
EntryOp createEntry(Location loc, StringRef label,
                    ArrayRef<NamedOperand> arguments, StringRef target,
                    SymbolTable &symbols);
/// Adds an entry for `op`. It also has the requirements, and a plan for calls
/// that have nothing to compute.
EntryOp createEntry(DescriptionOpInterface op, StringRef target,
                    SymbolTable &symbols);

/// Build a requirement of an entry.
void require(ImplicitLocOpBuilder &b, const Guard &condition,
             const Twine &message);
void requireAtMost(ImplicitLocOpBuilder &b, const Twine &what,
                   const Formula &count, int64_t limit);
/// Builds the plan for the calls that have nothing to compute.
void buildEmptyPlan(ImplicitLocOpBuilder &b, const Guard &guard);

/// The symbol of a kernel, and the blocks that run it.
struct KernelLaunch {
  StringRef kernel;
  Formula blocks;
  /// The formulas that stand for names in its parameters, if any.
  DictionaryAttr bindings = {};
};

/// Appends a plan of one launch to `entry`.
PlanOp appendPlan(EntryOp entry, StringRef name, const Guard &guard,
                  StringRef warning, const KernelLaunch &launch);

/// Replaces each of `ops` with a call of an entry from `build`, which returns
/// null after a diagnostic. An op that is the same as an earlier one gets a
/// copy of that one's entry, and so shares its kernels.
LogicalResult
replaceWithDispatches(ArrayRef<DescriptionOpInterface> ops,
                      SymbolTable &symbols,
                      function_ref<EntryOp(DescriptionOpInterface)> build);

} // namespace mlir::fa

#endif // FA_DIALECT_FA_TRANSFORMS_ENTRY_H
