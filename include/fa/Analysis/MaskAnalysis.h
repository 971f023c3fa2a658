//===- MaskAnalysis.h - Which tiles a mask leaves -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_ANALYSIS_MASKANALYSIS_H
#define FA_ANALYSIS_MASKANALYSIS_H

#include "fa/Analysis/Intervals.h"

#include <vector>

namespace mlir::fa {

/// Solves the comparisons of a mask region for the position on one axis, and
/// builds the integer code that finds the visible positions. It errs on the
/// safe side: a condition that it cannot solve may hold anywhere. `Intervals`
/// classifies single tiles of such masks.
class MaskAnalysis {
public:
  enum Axis : uint8_t { Queries = kQueryArgument, Keys = kKeyArgument };
  /// Whether a position counts if any of a place's pairs with it may be
  /// visible, or only if all are sure to be where `getUnsolved` hold.
  enum Certainty : uint8_t { Possibly, Surely };

  /// `mask` is the region of an `fa.attention`; an empty one hides nothing.
  explicit MaskAnalysis(Region &mask, Axis axis = Keys);

  /// Narrows the interval that `place` has on the axis to what is visible. If
  /// nothing is, the result has `first > last`.
  Interval buildVisible(IRBuilder &b, const Place &place,
                        Certainty certainty) const;

  /// Returns the conditions without a closed form that the mask intersects with
  /// the others.
  ArrayRef<Value> getUnsolved() const { return unsolved; }
  /// Returns the reads of integers, such as document ids, through which alone
  /// the axis enters those conditions, to be compared with the other axis.
  SmallVector<Value> getLabels() const;
  /// Returns whether what is visible from one position of the other axis has
  /// no gaps, and `buildVisible` finds it exactly.
  bool isClosedForm() const;
  /// Returns whether the same holds of all that is visible from any run of such
  /// positions, in all heads, unless `buildHasWidth` says that nothing is.
  bool showsOneRun() const;
  /// Builds whether the bounds that move with the other axis leave anything
  /// between them, at a `place` that has one position of that axis.
  Int buildHasWidth(IRBuilder &b, const Place &place) const;
  /// Returns whether an end of what is visible moves with the other axis, and
  /// whether the first does.
  bool isTriangular() const;
  bool isBanded() const;
  bool dependsOnHead() const;
  /// Returns whether the mask reads tensors by position.
  bool readsData() const;

  /// Says in a sentence what was proved, and what that saves.
  std::string describe() const;

  struct Condition {
    /// `Level` is the same all along the axis. `Bound` compares a term that
    /// rises or falls along the axis with one that is level.
    enum Kind : uint8_t { Level, Bound, All, Any, Unknown };

    Kind kind;
    /// A `Level` is `term != negated`. A `Bound` is `term >= limit + margin`,
    /// or if `negated`, `term <= limit - margin`.
    Value term = {}, limit = {};
    bool negated = false;
    int64_t margin = 0;
    std::vector<Condition> parts = {};
    /// Whether it may hide the start of the axis, and the end.
    bool hidesFirst = false, hidesLast = false;
    bool isClosedForm = true;
  };

private:
  friend class MaskReader;
  friend class MaskSolver;

  /// What is known of a value before the call.
  struct Facts {
    /// A bit for each argument of the region that it depends on.
    unsigned arguments = 0;
    /// A bound on its absolute value, if it is an `i32` that cannot wrap.
    int64_t magnitude = int64_t{1} << 31;
  };

  Facts findFacts(Operation *op) const;
  bool dependsOn(Value value, unsigned argument) const;
  Axis getOther() const { return axis == Keys ? Queries : Keys; }
  /// Returns the conditions that must all hold, and that depend on the other
  /// axis.
  SmallVector<const Condition *> getMoving() const;
  /// Returns 1 or -1 if `value` is that multiple of `argument` plus what does
  /// not depend on it, and 0 if it does not at all.
  std::optional<int> getSlope(Value value, unsigned argument) const;
  bool isDiagonal(const Condition &bound) const;
  bool movesWithOther(const Condition &condition, bool onlyFirst) const;

  Region &mask;
  Axis axis;
  DenseMap<Value, Facts> facts;
  /// The whole mask, and all of it but `unsolved`.
  Condition condition = {Condition::All}, solved = {Condition::All};
  SmallVector<Value> unsolved;
};

} // namespace mlir::fa

#endif // FA_ANALYSIS_MASKANALYSIS_H
