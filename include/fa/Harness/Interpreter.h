//===- Interpreter.h - Evaluates a mask or score region -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_INTERPRETER_H
#define FA_HARNESS_INTERPRETER_H

#include "fa/Harness/Tensor.h"

#include "mlir/IR/Region.h"
#include "llvm/ADT/APInt.h"

#include <functional>

namespace fa_mlir::harness {

/// One query row and one key.
struct Place {
  int64_t batch, head, row, position, key;
  /// Of the sequence.
  int64_t queries, keys, queryOffset, keyOffset;
};

/// Whether a score, and what is computed from it, is rounded to f32. Any other
/// float always is.
enum class Precision : uint8_t { Single, Double };

class Interpreter {
public:
  /// The argument that stands for each value from outside the region.
  using Captures = llvm::DenseMap<mlir::Value, const Tensor *>;

  struct Scalar {
    llvm::APInt integer;
    double real = 0;
    /// Not after a shift past the width, or a float that no integer holds.
    bool isDefined = true;
  };
  using Operands = llvm::ArrayRef<const Scalar *>;
  using Function = std::function<Scalar(Operands, const Place &)>;

  static Result<Interpreter> create(mlir::Region &region,
                                    const Captures &captures);

  /// Returns what the region yields. A mask ignores `score`.
  const Scalar &run(const Place &place, double score = 0,
                    Precision precision = Precision::Single);

  /// An `fa.variable`, and what is added to it in each run.
  struct Mark {
    uint64_t number;
    bool broadcasts;
    unsigned step;
    double nudge = 0;
  };
  std::vector<Mark> marks;
  /// Returns the indices that `mark` had in the last run.
  llvm::SmallVector<int64_t> getIndices(const Mark &mark) const;

private:
  /// An op or an outer value. Its result has the step's index.
  struct Step {
    Function function;
    llvm::SmallVector<unsigned, 3> operands;
    bool usesScore = false, selects = false;
    std::optional<size_t> mark = {};
  };

  std::vector<Step> steps;
  std::vector<Scalar> results;
  unsigned yielded = 0;
};

} // namespace fa_mlir::harness

#endif // FA_HARNESS_INTERPRETER_H
