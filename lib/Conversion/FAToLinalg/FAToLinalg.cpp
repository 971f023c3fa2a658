//===- FAToLinalg.cpp - Attention as plain linalg -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Passes.h"
#include "fa/Support/Int.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"

#include <cmath>

namespace mlir::fa {
#define GEN_PASS_DEF_CONVERTFATOLINALGPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

/// The query rows whose scores exist at one time. They are the innermost loop
/// of both products, so that an element of K or V is widened once for them all,
/// and so that the products vectorize without reordering any sum.
constexpr int64_t kBlockRows = 32;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

namespace {
/// An operand in Einstein's notation. The letters are `r` for a query row, `j`
/// for a key and `d` for a column of Q, K or V.
struct Indexed {
  Value tensor;
  StringRef letters;
};

/// A slice of a tensor, without the dimensions that it holds fixed.
class Slice {
public:
  Slice(IRBuilder &b, Value tensor)
      : b(b), tensor(tensor),
        sizes(tensor::getMixedSizes(b, b.getLoc(), tensor)),
        offsets(sizes.size(), b.getIndexAttr(0)),
        strides(sizes.size(), b.getIndexAttr(1)), fixed(sizes.size()) {}

  Slice &narrow(unsigned dim, Value first, OpFoldResult count) {
    offsets[dim] = first;
    sizes[dim] = count;
    return *this;
  }
  Slice &fix(unsigned dim, Value index) {
    fixed.set(dim);
    return narrow(dim, index, b.getIndexAttr(1));
  }

  Value read() const {
    SmallVector<int64_t> shape;
    for (auto [dim, size] : llvm::enumerate(decomposeMixedValues(sizes).first))
      if (!fixed[dim])
        shape.push_back(size);
    return tensor::ExtractSliceOp::create(
        b, cast<RankedTensorType>(tensor.getType()).clone(shape), tensor,
        offsets, sizes, strides);
  }
  /// Returns the whole tensor, with `part` in place of the slice.
  Value write(Value part) const {
    return tensor::InsertSliceOp::create(b, part, tensor, offsets, sizes,
                                         strides);
  }

private:
  IRBuilder &b;
  Value tensor;
  SmallVector<OpFoldResult> sizes, offsets, strides;
  llvm::SmallBitVector fixed;
};

/// Consecutive query rows of one head.
struct RowBlock {
  Value batch, head, first, count;
};

/// Computes in f64: a running f32 sum over a long row would not meet the
/// accuracy rule for f32 inputs.
class AttentionLowering {
public:
  explicit AttentionLowering(AttentionOp op)
      : op(op), b(op.getLoc(), op), queries(size(op.getQuery(), kRowDim)),
        keys(size(op.getKey(), kRowDim)), heads(size(op.getQuery(), kHeadDim)),
        keyHeads(size(op.getKey(), kHeadDim)),
        scale(op.getScale() ? widen(op.getScale())
                            : real(1 / std::sqrt(op.getDepth()))) {}

  /// Returns what replaces the results of the op.
  ValueRange build() {
    Value zero = index(0), one = index(1), step = index(kBlockRows);
    scf::LoopNest nest = scf::buildLoopNest(
        b, b.getLoc(), {zero, zero, zero},
        {size(op.getQuery(), kBatchDim), heads, queries}, {one, one, step},
        op.getDpsInits(),
        [&](OpBuilder &body, Location, ValueRange at, ValueRange outputs) {
          OpBuilder::InsertionGuard guard(b);
          b.setInsertionPointToEnd(body.getInsertionBlock());
          Value left = arith::SubIOp::create(b, queries, at[2]);
          Value count = arith::MinSIOp::create(b, left, step);
          return attend({at[0], at[1], at[2], count}, outputs);
        });
    return nest.loops.front().getResults();
  }

private:
  /// Returns `outputs` with the results of `rows` in them.
  scf::ValueVector attend(const RowBlock &rows, ValueRange outputs) {
    Value scores = buildScores(rows);

    // A finite start keeps `exp(score - max)` from being NaN in a row that sees
    // nothing. It is below any score that f32 operands can give.
    Value lowest = filled({rows.count}, std::numeric_limits<double>::lowest());
    Value max = generic("jr", {{scores, "jr"}}, {lowest, "r"}, [&](auto x) {
      return arith::MaximumFOp::create(b, x[0], x[1]);
    });
    Value weights = generic("jr", {{max, "r"}}, {scores, "jr"}, [&](auto x) {
      return math::ExpOp::create(b, arith::SubFOp::create(b, x[1], x[0]));
    });
    Value sum =
        generic("jr", {{weights, "jr"}}, {filled({rows.count}, 0), "r"},
                [&](auto x) { return arith::AddFOp::create(b, x[0], x[1]); });
    Value partial = product(
        {readKeyHead(op.getValue(), rows), "jd"}, {weights, "jr"},
        {filled({b.getIndexAttr(op.getValueDepth()), rows.count}, 0), "dr"});

    Slice out = sliceRows(outputs[0], rows, kHeadDim, kRowDim);
    scf::ValueVector results = {out.write(generic(
        "rd", {{partial, "dr"}, {sum, "r"}}, {out.read(), "rd"}, [&](auto x) {
          Value zero = real(0), mean = arith::DivFOp::create(b, x[0], x[1]);
          Value isEmpty =
              arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, x[1], zero);
          return narrow(arith::SelectOp::create(b, isEmpty, zero, mean),
                        op.getOutputType());
        }))};
    if (!op.getLse())
      return results;

    Slice lse = sliceRows(outputs[1], rows, kLseHeadDim, kLseRowDim);
    results.push_back(lse.write(
        generic("r", {{max, "r"}, {sum, "r"}}, {lse.read(), "r"}, [&](auto x) {
          Value log = math::LogOp::create(b, x[1]);
          return narrow(arith::AddFOp::create(b, x[0], log), b.getF32Type());
        })));
    return results;
  }

  /// Returns the scaled scores by key and row, with -inf for the hidden keys.
  Value buildScores(const RowBlock &rows) {
    Value query = generic(
        "rd",
        {{sliceRows(op.getQuery(), rows, kHeadDim, kRowDim).read(), "rd"}},
        {empty({b.getIndexAttr(op.getDepth()), rows.count}), "dr"},
        [&](auto x) { return widen(x[0]); });
    Value dots =
        product({readKeyHead(op.getKey(), rows), "jd"}, {query, "dr"},
                {filled({getAsOpFoldResult(keys), rows.count}, 0), "jr"});
    return generic("jr", {}, {dots, "jr"}, [&](auto x) -> Value {
      Value score = arith::MulFOp::create(b, x[0], scale);
      if (!op.getNamedMask() && op.getMask().empty())
        return score;
      Value key = linalg::IndexOp::create(b, 0);
      Value row = linalg::IndexOp::create(b, 1);
      Value visible = buildMask(rows, row, key);
      return arith::SelectOp::create(b, visible, score, real(-kInfinity));
    });
  }

  /// Returns whether the row numbered `row` among `rows` sees `key`.
  Value buildMask(const RowBlock &rows, Value row, Value key) {
    Value position = arith::AddIOp::create(b, rows.first, row);
    if (op.getAlignment() != Alignment::TopLeft)
      position = arith::AddIOp::create(b, position,
                                       arith::SubIOp::create(b, keys, queries));
    SmallVector<Value> arguments = {rows.batch, rows.head, position, key};
    for (Value &argument : arguments)
      argument = arith::IndexCastOp::create(b, b.getI32Type(), argument);
    if (MaskAttrInterface mask = op.getNamedMaskAttr())
      return mask.buildCondition(b, arguments[2], arguments[3]);

    Block &mask = op.getMask().front();
    IRMapping mapping;
    mapping.map(mask.getArguments(), arguments);
    for (Operation &inner : mask.without_terminator())
      b.clone(inner, mapping);
    return mapping.lookupOrDefault(mask.getTerminator()->getOperand(0));
  }

  Slice sliceRows(Value tensor, const RowBlock &rows, unsigned headDim,
                  unsigned rowDim) {
    return Slice(b, tensor)
        .fix(kBatchDim, rows.batch)
        .fix(headDim, rows.head)
        .narrow(rowDim, rows.first, rows.count);
  }

  /// Returns the part of K or V that `rows` attend to.
  Value readKeyHead(Value tensor, const RowBlock &rows) {
    // To upstream's verifier, even an empty slice of no keys is out of bounds.
    auto type = cast<RankedTensorType>(tensor.getType());
    if (type.getDimSize(kRowDim) == 0)
      return tensor::EmptyOp::create(
          b, ArrayRef<int64_t>{0, type.getDimSize(kDepthDim)},
          type.getElementType());
    Value group = b.createOrFold<arith::DivUIOp>(heads, keyHeads);
    Value head = b.createOrFold<arith::DivUIOp>(rows.head, group);
    return Slice(b, tensor)
        .fix(kBatchDim, rows.batch)
        .fix(kHeadDim, head)
        .read();
  }

  /// Builds a `linalg.generic` with the loops `loops`, outermost first. Those
  /// that `output` lacks are reductions.
  Value generic(StringRef loops, ArrayRef<Indexed> inputs, Indexed output,
                function_ref<Value(ValueRange)> buildBody) {
    SmallVector<Value> tensors;
    SmallVector<AffineMap> maps;
    auto addMap = [&](StringRef letters) {
      SmallVector<unsigned> dims;
      for (char letter : letters)
        dims.push_back(loops.find(letter));
      maps.push_back(AffineMap::getMultiDimMapWithTargets(loops.size(), dims,
                                                          b.getContext()));
    };
    for (const Indexed &input : inputs) {
      tensors.push_back(input.tensor);
      addMap(input.letters);
    }
    addMap(output.letters);

    SmallVector<utils::IteratorType> iterators;
    for (char letter : loops)
      iterators.push_back(output.letters.contains(letter)
                              ? utils::IteratorType::parallel
                              : utils::IteratorType::reduction);
    auto result = linalg::GenericOp::create(
        b, output.tensor.getType(), tensors, output.tensor, maps, iterators,
        [&](OpBuilder &body, Location, ValueRange elements) {
          OpBuilder::InsertionGuard guard(b);
          b.setInsertionPointToEnd(body.getInsertionBlock());
          linalg::YieldOp::create(b, buildBody(elements));
        });
    return result.getResult(0);
  }

  /// Adds the product of `input`, which is K or V, and `factor` to `output`.
  Value product(Indexed input, Indexed factor, Indexed output) {
    return generic("jdr", {input, factor}, output, [&](auto x) {
      return arith::AddFOp::create(b, x[2],
                                   arith::MulFOp::create(b, widen(x[0]), x[1]));
    });
  }

  Value empty(ArrayRef<OpFoldResult> sizes) {
    return tensor::EmptyOp::create(b, sizes, b.getF64Type());
  }
  Value filled(ArrayRef<OpFoldResult> sizes, double number) {
    Value value = real(number);
    return linalg::FillOp::create(b, value, empty(sizes)).getResult(0);
  }

  Value widen(Value value) {
    return arith::ExtFOp::create(b, b.getF64Type(), value);
  }
  /// Goes through f32, since few machines or libraries round f64 to 16 bits.
  Value narrow(Value value, Type type) {
    value = arith::TruncFOp::create(b, b.getF32Type(), value);
    return type.isF32() ? value : arith::TruncFOp::create(b, type, value);
  }

  Value real(double number) { return buildFloat(b, b.getF64Type(), number); }
  Value index(int64_t number) {
    return arith::ConstantIndexOp::create(b, number);
  }
  Value size(Value tensor, unsigned dim) {
    return b.createOrFold<tensor::DimOp>(tensor, dim);
  }

  AttentionOp op;
  IRBuilder b;
  Value queries, keys, heads, keyHeads, scale;
};

struct ConvertFAToLinalg
    : fa::impl::ConvertFAToLinalgPassBase<ConvertFAToLinalg> {
  void runOnOperation() override {
    getOperation()->walk([](AttentionOp op) {
      op->replaceAllUsesWith(AttentionLowering(op).build());
      op.erase();
    });
  }
};
} // namespace
