//===- Tracer.h - Follow an element back through linalg -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LINALGTOFA_TRACER_H
#define FA_CONVERSION_LINALGTOFA_TRACER_H

#include "Sizes.h"

namespace mlir::fa::raising {

/// Index variables that together count through a dimension, outermost first.
/// A dimension of size 1 has none.
using Axes = SmallVector<unsigned, 4>;

/// A value at a symbolic position. `index` has an entry for each dimension of
/// a tensor, or for each loop around a scalar in the body of a `linalg` op.
struct Element {
  Value value;
  SmallVector<Axes, 4> index;

  Operation *getOp() const { return value.getDefiningOp(); }
  /// An operand of the elementwise op that defines this.
  Element getOperand(unsigned number) const;
};

/// Whether `value` is a scalar in the body of a `linalg` op.
bool isInBody(Value value);
/// Whether `op` changes only the precision of floats, to 16 bits or more.
bool isRounding(Operation *op);

/// `init`, combined with `input` at each position of `axes`.
struct Reduction {
  Operation *op, *combiner;
  Element input, init;
  Axes axes;
};

/// How an axis follows from others, past a slice or a broadcast whose source
/// may have the size 1.
struct View {
  Axes over;
  /// How far `over` goes in the op that made the view.
  Size extent;
  Size offset = {0};
  int64_t stride = 1;
  /// Whether the index is 0 if the axis has the size 1.
  bool stretches = false;

  bool operator==(const View &) const = default;
};

struct Axis {
  Size size;
  /// What it was split into.
  Axes parts = {};
  std::optional<View> view = {};
  /// The axis with a view that this is, or is a part of.
  std::optional<unsigned> viewed = {};
};

/// Says where elements come from, so that matching sees scalar formulas and no
/// layouts. For example, `k[(b h), j, d]` may be traced through a collapse to
/// `[b, h, j, d]`, through another to `[b, h0, h1, j, d]`, which splits the
/// axis `h`, and through a broadcast to `[b, h0, j, d]`: grouped heads.
class Tracer {
public:
  explicit Tracer(Sizes &sizes) : sizes(sizes) {}

  /// The element of a tensor at new axes.
  Element start(Value tensor);
  /// Goes back through one op that only moves the element.
  std::optional<Element> step(const Element &element);
  /// Goes back through those and casts, to arithmetic or an opaque value.
  Element resolve(Element element);
  /// The earliest tensor, short of a slice, that holds the element exactly and
  /// in a type that `fa.attention` takes.
  std::optional<Element> findSource(Element element);
  std::optional<APFloat> getConstant(Element element);
  /// With `over`, the reduction must have one loop, which gets those axes.
  std::optional<Reduction> getReduction(Element element,
                                        const Axes *over = nullptr);

  /// Replaces the axes that were split with their parts.
  Axes flatten(ArrayRef<unsigned> axes) const;
  /// Also replaces views with the axes that they follow from.
  Axes getRoots(ArrayRef<unsigned> axes) const;
  Axes getRoots(const Element &element) const;
  /// Whether the element's place depends on any of `axes`, which are roots.
  bool has(const Element &element, ArrayRef<unsigned> axes) const;
  /// Whether both are one value at one place.
  bool isSame(const Element &lhs, const Element &rhs) const;
  Size getSize(ArrayRef<unsigned> axes) const;
  const Axis &getAxis(unsigned axis) const { return table[axis]; }
  Sizes &getSizes() const { return sizes; }

private:
  Axes addAxis(const Size &size, std::optional<unsigned> viewed = {});
  Axes getView(const Size &size, const View &view);
  std::optional<Element> stepThroughSlice(const Element &element);
  std::optional<Element> stepThroughExtract(const Element &element);
  std::optional<Element> stepThroughReshape(const Element &element);
  bool regroup(const Axes &group, ArrayRef<int64_t> dims, Element &source);

  Sizes &sizes;
  SmallVector<Axis, 0> table;
};

} // namespace mlir::fa::raising

#endif // FA_CONVERSION_LINALGTOFA_TRACER_H
