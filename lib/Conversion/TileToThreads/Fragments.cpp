//===- Fragments.cpp - Arithmetic on one thread's registers ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Thread.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

static Value pick(IRBuilder &b, Value elements, ArrayRef<int64_t> indices) {
  return vector::ShuffleOp::create(b, elements, elements, indices);
}

/// Returns the two terms of an iota: the thread's, and each register's.
static std::pair<Int, Int> splitIota(IRBuilder &b, const Thread &thread,
                                     IotaOp op) {
  const Layout &layout = getLayout(op.getType());
  SmallVector<int32_t> offsets;
  for (int64_t index : llvm::seq(layout.registers.getCount()))
    offsets.push_back(
        static_cast<int32_t>(layout.registers.locate(index)[op.getAxis()]));
  Value origin =
      vector::BroadcastOp::create(b, getElementsType(op.getType()),
                                  thread.getOrigin(b, layout)[op.getAxis()]);
  return {{b, origin},
          {b, arith::ConstantOp::create(b, b.getI32VectorAttr(offsets))}};
}

static Value lowerIota(IRBuilder &b, const Thread &thread, IotaOp op,
                       Operands<IotaOp>) {
  auto [origin, offsets] = splitIota(b, thread, op);
  return origin + offsets;
}

/// Moves the thread's term of `iota < bound` to the other side, where it is
/// paid for once a row, and leaves a constant.
static Value compareIota(IRBuilder &b, const Thread &thread, IotaOp iota,
                         arith::CmpIPredicate predicate, Value bound) {
  auto [origin, offsets] = splitIota(b, thread, iota);
  // All negative bounds act alike, and this one cannot overflow.
  Value floor = arith::ConstantOp::create(
      b, DenseElementsAttr::get(cast<VectorType>(bound.getType()), -1));
  return arith::CmpIOp::create(b, predicate, offsets,
                               Int(b, bound).max(floor) - origin);
}

/// Returns the greatest of `slices` in each place, or either if one is NaN.
/// Floats are ordered as their bits are, as long as the greatest has no sign.
/// The rare warp that finds a sign looks again, for the least magnitude.
static Value maxByBits(IRBuilder &b, const Thread &thread,
                       ArrayRef<Value> slices) {
  auto floats = cast<VectorType>(slices.front().getType());
  auto bits = llvm::map_to_vector(slices, [&](Value slice) {
    return Int(
        b, arith::BitcastOp::create(b, floats.clone(b.getI32Type()), slice));
  });
  // Two chains of odd lengths take three operands an instruction throughout.
  auto fold = [&](function_ref<Int(Int, Int)> combine) {
    auto middle = bits.begin() + (bits.size() / 2 | 1);
    Int first =
        std::accumulate(bits.begin() + 1, middle, bits.front(), combine);
    return combine(first,
                   std::accumulate(middle + 1, bits.end(), *middle, combine));
  };
  Int most = fold([](Int lhs, Int rhs) { return lhs.max(rhs); });
  Int signs = Int::constant(b, 0);
  for (Value each : vector::ToElementsOp::create(b, most).getResults())
    signs = signs | each;
  auto lookAgain = [&]() -> SmallVector<Value> {
    Int least = fold([&](Int lhs, Int rhs) {
      return Int(b, arith::MinUIOp::create(b, lhs, rhs));
    });
    Int zero(
        b, arith::ConstantOp::create(b, b.getZeroAttr(Value(most).getType())));
    return {(most < zero).select(least, most)};
  };
  return arith::BitcastOp::create(
      b, floats,
      buildIf(b, thread.emitter.any(b, signs < 0), Value(most), lookAgain)
          .getResult(0));
}

static Value lowerReduce(IRBuilder &b, const Thread &thread, ReduceOp op,
                         Operands<ReduceOp> operands) {
  auto combine = [&](Value lhs, Value rhs) -> Value {
    if (!lhs || !rhs)
      return lhs ? lhs : rhs;
    if (op.getCombiner() != Combiner::Max)
      return arith::AddFOp::create(b, lhs, rhs);
    // Magnitudes are taken before the mask. A hidden key's NaN must not replace
    // the greatest and then give way to a lesser one.
    if (op.getSource().getDefiningOp<math::AbsFOp>())
      return arith::MaxNumFOp::create(b, lhs, rhs);
    return thread.emitter.maxRoughly(b, lhs, rhs);
  };

  // Slice k has the k-th register of every line.
  const Layout &layout = getLayout(op.getSource().getType());
  const Layout &reduced = getLayout(op.getType());
  SmallVector<SmallVector<int64_t>> members(reduced.registers.getCount());
  for (auto [index, line] :
       llvm::enumerate(getLines(layout, reduced, op.getAxis())))
    members[line].push_back(static_cast<int64_t>(index));
  // Several chains a line hide the latency of the arithmetic. Those of a thread
  // with one line go in pairs, which some targets add in one instruction.
  std::array<Value, 4> chains;
  size_t count = op.getCombiner() == Combiner::Max ? chains.size() : 2;
  bool pairs = op.getCombiner() == Combiner::Sum && members.size() == 1 &&
               members.front().size() % 2 == 0;
  if (ArrayRef<int64_t> line = members.front(); pairs) {
    SmallVector<SmallVector<int64_t>> halves(2);
    for (auto [k, index] : llvm::enumerate(line))
      halves[k % 2].push_back(index);
    members = halves;
  }
  auto getSlice = [&](size_t k) {
    return pick(b, only(operands.getSource()),
                llvm::map_to_vector(
                    members, [&](ArrayRef<int64_t> line) { return line[k]; }));
  };
  auto indices = llvm::seq(members.front().size());
  // Fewer slices would not repay the vote.
  constexpr size_t kManySlices = 16;
  if (thread.chip.comparesIntegersFaster && op.getInThread() &&
      op.getCombiner() == Combiner::Max && indices.size() >= kManySlices)
    return maxByBits(b, thread, llvm::map_to_vector(indices, getSlice));
  for (size_t k : indices)
    chains[k % count] = combine(chains[k % count], getSlice(k));
  Value result = combine(chains[0], chains[1]);
  result = combine(result, combine(chains[2], chains[3]));
  if (pairs)
    result = combine(pick(b, result, {0}), pick(b, result, {1}));
  if (op.getInThread())
    return op.getCombiner() == Combiner::Sum ? thread.emitter.anchor(b, result)
                                             : result;

  for (int64_t mask :
       layout.getButterflies(op.getAxis()).value_or(SmallVector<int64_t>()))
    result = combine(result, mapElements(b, result, [&](Value own) {
                       return gpu::ShuffleOp::create(
                                  b, own, static_cast<int32_t>(mask),
                                  static_cast<int32_t>(thread.lanes),
                                  gpu::ShuffleMode::XOR)
                           .getShuffleResult();
                     }));
  return result;
}

static Value lowerBroadcast(IRBuilder &b, const Thread &, BroadcastOp op,
                            Operands<BroadcastOp> operands) {
  Type source = op.getSource().getType();
  return pack(
      b,
      pick(b, unpack(b, only(operands.getSource()), source),
           getLines(getLayout(op.getType()), getLayout(source), op.getAxis())),
      op.getType());
}

static Value lowerCast(IRBuilder &, const Thread &, tile::CastOp,
                       Operands<tile::CastOp> operands) {
  return only(operands.getSource());
}

/// Splits `x` into an integer and a fraction, and takes the power of the
/// fraction from a cubic with a relative error of 1e-4.
static Value buildCubicExp2(IRBuilder &b, Value x) {
  constexpr double kCoefficients[] = {0.05500893, 0.24221096, 0.69328293, 1};
  // A sum with this has the biased exponent of the power in its low bits.
  constexpr double kRound = 0x1.8p23 + 127;
  constexpr int32_t kMantissaBits = 23;
  auto number = [&](double value) { return buildFloat(b, x.getType(), value); };
  x = arith::MaximumFOp::create(b, x, number(-127));
  x = arith::MinimumFOp::create(b, x, number(128));
  Value rounded = arith::AddFOp::create(b, x, number(kRound));
  Value fraction = arith::SubFOp::create(
      b, x, arith::SubFOp::create(b, rounded, number(kRound)));
  Value power = number(kCoefficients[0]);
  for (double coefficient : llvm::drop_begin(kCoefficients))
    power = math::FmaOp::create(b, power, fraction, number(coefficient));
  VectorType integers = cast<VectorType>(x.getType()).clone(b.getI32Type());
  Value bits = arith::ShLIOp::create(
      b, arith::BitcastOp::create(b, integers, rounded),
      arith::ConstantOp::create(
          b, DenseElementsAttr::get(integers, kMantissaBits)));
  return arith::MulFOp::create(b, power,
                               arith::BitcastOp::create(b, x.getType(), bits));
}

/// The cubic takes pairs of registers, for targets that compute with pairs.
static Value lowerExp2(IRBuilder &b, const Thread &thread, tile::Exp2Op op,
                       Operands<tile::Exp2Op> operands) {
  Value source = only(operands.getSource());
  int64_t count = getElementsType(op.getType()).getNumElements();
  SmallVector<Value> powers;
  uint64_t owed = 0;
  for (int64_t first = 0; first < count; first += 2) {
    Value pair =
        pick(b, source,
             llvm::to_vector(llvm::seq(first, std::min(first + 2, count))));
    owed += op.getPolynomial();
    if (owed >= 100)
      pair = buildCubicExp2(b, pair);
    else
      pair = mapElements(b, pair, [&](Value x) {
        return thread.emitter.approximate(b, Approximation::Exp2, x);
      });
    owed %= 100;
    llvm::append_range(powers,
                       vector::ToElementsOp::create(b, pair).getResults());
  }
  return vector::FromElementsOp::create(b, source.getType(), powers);
}

/// The same as on fragments, for a thread's own scalars and vectors.
template <typename Op, Approximation function>
static Value lowerOwn(IRBuilder &b, const Thread &thread, Op op,
                      Operands<Op> operands) {
  if (isFragment(op.getType()) || !getElementTypeOrSelf(op.getType()).isF32())
    return {};
  auto approximate = [&](Value x) {
    return thread.emitter.approximate(b, function, x);
  };
  Value x = only(operands.getOperand());
  return op.getType().isF32() ? approximate(x) : mapElements(b, x, approximate);
}

static Value lowerAny(IRBuilder &b, const Thread &thread, AnyOp,
                      Operands<AnyOp> operands) {
  Int any = Int::constant(b, 0, 1);
  for (Value element :
       vector::ToElementsOp::create(b, only(operands.getSource())).getResults())
    any = any | element;
  return thread.emitter.any(b, any);
}

static Value lowerSplat(IRBuilder &b, const Thread &, tensor::SplatOp op,
                        Operands<tensor::SplatOp> operands) {
  return pack(b,
              vector::BroadcastOp::create(b, getElementsType(op.getType()),
                                          only(operands.getInput())),
              op.getType());
}

static Value lowerConstant(IRBuilder &b, const Thread &, arith::ConstantOp op,
                           Operands<arith::ConstantOp>) {
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  if (!splat)
    return {};
  return pack(b,
              arith::ConstantOp::create(
                  b, splat.resizeSplat(getElementsType(op.getType()))),
              op.getType());
}

static Value lowerMma(IRBuilder &b, const Thread &thread, MmaOp op,
                      Operands<MmaOp> operands) {
  SmallVector<Value> values = llvm::map_to_vector(operands.getOperands(), only);
  // Pieces take fewer registers once narrowed, so a chain starts only then.
  if (auto await =
          op->hasOneUse() ? dyn_cast<AwaitOp>(*op->user_begin()) : nullptr;
      await && getNextProduct(await) && !op.getAddend() &&
      isFragment(op.getLhs().getType()) && thread.products->isAsynchronous(op))
    thread.emitter.keepOrder(b, values.front());
  return thread.products->mma(b, op, MmaOp::Adaptor(values, op), thread.warp);
}

namespace {
struct LowerAwait : OpConversionPattern<AwaitOp> {
  LowerAwait(const TypeConverter &converter, MLIRContext *context,
             const Thread &thread)
      : OpConversionPattern(converter, context), thread(thread) {}

  LogicalResult
  matchAndRewrite(AwaitOp op, OpAdaptor operands,
                  ConversionPatternRewriter &rewriter) const override {
    if (auto product = op.getPending().getDefiningOp<MmaOp>();
        product &&
        (getNextProduct(op) || !thread.products->isAsynchronous(product))) {
      rewriter.replaceOp(op, operands.getPending());
      return success();
    }
    // Arithmetic between a product and its await is there to run beside it.
    Operation *before = op->getPrevNode();
    while (isa_and_present<TurnOp, WaitOp, ReleaseOp>(before))
      before = before->getPrevNode();
    IRBuilder b(op.getLoc(), rewriter);
    if (before && !isa<AwaitOp>(before) && before->getNumResults() != 0 &&
        isFragment(before->getResultTypes().front()))
      thread.emitter.keepOrder(b,
                               rewriter.getRemappedValue(before->getResult(0)));
    rewriter.replaceOp(
        op, thread.products->await(b, operands.getPending(),
                                   static_cast<int64_t>(op.getYounger())));
    return success();
  }

  const Thread &thread;
};

/// Applies an elementwise op to the thread's elements.
struct LowerElementwise : OpTraitConversionPattern<OpTrait::Elementwise> {
  LowerElementwise(const TypeConverter &converter, MLIRContext *context,
                   const Thread &thread)
      : OpTraitConversionPattern(converter, context), thread(thread) {}

  LogicalResult
  matchAndRewrite(Operation *op, ArrayRef<Value> operands,
                  ConversionPatternRewriter &rewriter) const override {
    if (op->getNumResults() != 1 || !isFragment(op->getResultTypes().front()))
      return failure();
    IRBuilder b(op->getLoc(), rewriter);
    SmallVector<Value> inputs;
    for (auto [operand, type] : llvm::zip(operands, op->getOperandTypes()))
      inputs.push_back(isFragment(type) ? unpack(b, operand, type) : operand);
    Type type = op->getResultTypes().front();
    if (narrowsWeights(op))
      rewriter.replaceOp(
          op, thread.emitter.anchor(
                  b, pack(b,
                          thread.emitter.narrowRoughly(
                              b, inputs.front(), getElementTypeOrSelf(type)),
                          type)));
    else
      rewriter.replaceOp(op, pack(b, apply(b, op, inputs), type));
    return success();
  }

  static bool narrowsWeights(Operation *op) {
    auto narrow = dyn_cast<arith::TruncFOp>(op);
    return narrow && narrow.getFastmath() == arith::FastMathFlags::afn &&
           getElementTypeOrSelf(narrow.getIn()).isF32() &&
           getRegistersType(narrow.getType()).getElementType().isInteger();
  }

  Value apply(IRBuilder &b, Operation *op, ArrayRef<Value> inputs) const {
    if (auto compare = dyn_cast<arith::CmpIOp>(op);
        compare && compare.getPredicate() <= arith::CmpIPredicate::sge)
      if (auto iota = compare.getLhs().getDefiningOp<IotaOp>())
        return compareIota(b, thread, iota, compare.getPredicate(), inputs[1]);
    if (auto division = dyn_cast<arith::DivFOp>(op);
        division && getElementTypeOrSelf(division.getType()).isF32() &&
        bitEnumContainsAll(division.getFastmath(),
                           arith::FastMathFlags::arcp) &&
        matchPattern(division.getLhs(), m_OneFloat()))
      return mapElements(b, inputs[1], [&](Value element) {
        return thread.emitter.invertRoughly(b, element);
      });
    if (isa<math::TanhOp>(op) && op->hasAttr(kCoarseAttrName) &&
        thread.chip.hasTanh)
      return mapElements(b, inputs.front(), [&](Value element) {
        return thread.emitter.tanhCoarsely(b, element);
      });
    VectorType type = getElementsType(op->getResultTypes().front());
    if (!isa<math::Exp2Op, math::Log2Op>(op) || !type.getElementType().isF32())
      return cloneAs(b, op, inputs, type)->getResult(0);
    auto function =
        isa<math::Exp2Op>(op) ? Approximation::Exp2 : Approximation::Log2;
    return mapElements(b, inputs.front(), [&](Value element) {
      return thread.emitter.approximate(b, function, element);
    });
  }

  const Thread &thread;
};
} // namespace

void fa::populateFragmentPatterns(RewritePatternSet &patterns,
                                  const TypeConverter &converter,
                                  const Thread &thread) {
  patterns.add<LowerElementwise>(converter, patterns.getContext(), thread);
  patterns.add<LowerAwait>(converter, patterns.getContext(), thread);
  addLowering(patterns, thread, lowerIota);
  addLowering(patterns, thread, lowerReduce);
  addLowering(patterns, thread, lowerBroadcast);
  addLowering(patterns, thread, lowerCast);
  addLowering(patterns, thread, lowerExp2);
  addLowering(patterns, thread, lowerOwn<math::Exp2Op, Approximation::Exp2>);
  addLowering(patterns, thread, lowerOwn<math::Log2Op, Approximation::Log2>);
  addLowering(patterns, thread, lowerAny);
  addLowering(patterns, thread, lowerSplat);
  addLowering(patterns, thread, lowerConstant);
  addLowering(patterns, thread, lowerMma);
}
