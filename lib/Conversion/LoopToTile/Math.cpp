//===- Math.cpp - Math functions without calls ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A call would serialise the products in flight. So each function becomes a few
// of the approximate instructions that every target has, and reduces its
// argument to the range in which those are good.

#include "Patterns.h"
#include "RowMath.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/IR/Iterators.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::arith;

namespace {
/// Builds arithmetic on scalars, or on tensors of one shape.
struct MathBuilder : IRBuilder {
  explicit MathBuilder(Operation *op)
      : IRBuilder(op->getLoc(), op), f32(op->getResultTypes().front()),
        i32(withElement(getI32Type())), i64(withElement(getI64Type())) {}

  Type withElement(Type element) const {
    auto shaped = dyn_cast<ShapedType>(f32);
    return shaped ? shaped.clone(element) : element;
  }

  Value number(double value) { return buildFloat(*this, f32, value); }
  Int integer(Type type, int64_t value) {
    // The overload that takes an `int64_t` leaves a negative `i32` too wide.
    APInt bits = APInt(64, value).trunc(
        getElementTypeOrSelf(type).getIntOrFloatBitWidth());
    return {*this, createScalarOrSplatConstant(*this, getLoc(), type, bits)};
  }
  /// Builds an op whose second operand is a constant.
  template <typename Op>
  Int with(Value lhs, int64_t rhs) {
    return {*this, Op::create(*this, lhs, Value(integer(lhs.getType(), rhs)))};
  }
  Int bitsOf(Value value) {
    return {*this, BitcastOp::create(*this, i32, value)};
  }
  Int isBelow(Value lhs, int64_t rhs) {
    return {*this, CmpIOp::create(*this, CmpIPredicate::ult, lhs,
                                  integer(lhs.getType(), rhs))};
  }
  Int hasBit(Value bits, int64_t bit) {
    return {*this,
            CmpIOp::create(*this, CmpIPredicate::ne, with<AndIOp>(bits, bit),
                           integer(bits.getType(), 0))};
  }

  Value select(Value condition, Value ifTrue, Value ifFalse) {
    return createOrFold<SelectOp>(condition, ifTrue, ifFalse);
  }
  Value multiply(Value lhs, Value rhs) {
    return createOrFold<MulFOp>(lhs, rhs);
  }
  Value fma(Value lhs, Value rhs, Value addend) {
    return math::FmaOp::create(*this, lhs, rhs, addend);
  }
  /// The coefficients start with that of the highest power.
  Value polynomial(Value x, ArrayRef<double> coefficients) {
    Value sum = number(coefficients.front());
    for (double coefficient : coefficients.drop_front())
      sum = fma(sum, x, number(coefficient));
    return sum;
  }

  Type f32, i32, i64;
};
} // namespace

constexpr int64_t kFractionBits = 23, kLeastNormalBits = 1 << kFractionBits;

//===----------------------------------------------------------------------===//
// Sine and cosine
//===----------------------------------------------------------------------===//

/// Returns the fraction of a turn that `|x| >= 1` radians leave, in units of
/// 2^-64. With `|x| = m * 2^(e - 23)`, that is `m` times the 64 bits of
/// `2^-23 / (2 pi)` from bit `e` on: the bits before them make whole turns, and
/// those after them less than 2^-40 of one (Payne and Hanek's reduction).
static Int getTurns(MathBuilder &b, Value x) {
  constexpr uint32_t kWords[] = {0x00000051, 0x7cc1b727, 0x220a94fe,
                                 0x13abe8fa, 0x9a6ee06d, 0xb14acc9e};
  constexpr int64_t kBias = 127;
  Int bits = b.bitsOf(x);
  Int exponent = b.with<SubIOp>(b.with<ShRUIOp>(bits, kFractionBits), kBias);
  Int mantissa = b.with<OrIOp>(b.with<AndIOp>(bits, kLeastNormalBits - 1),
                               kLeastNormalBits);

  Int isOdd = b.hasBit(exponent, 32), isLate = b.hasBit(exponent, 64);
  auto widen = [&](Value word) {
    return Int(b, ExtUIOp::create(b, b.i64, word));
  };
  auto getWord = [&](size_t offset) {
    auto at = [&](size_t index) {
      return b.integer(b.i32, static_cast<int32_t>(kWords[index + offset]));
    };
    Value early = b.select(isOdd, at(1), at(0));
    return widen(b.select(isLate, b.select(isOdd, at(3), at(2)), early));
  };
  Int head = b.with<ShLIOp>(getWord(0), 32);
  head = head | getWord(1);
  Int shift = widen(b.with<AndIOp>(exponent, 31));
  Int tail = b.with<ShRUIOp>(ShLIOp::create(b, getWord(2), shift), 32);
  Int window = tail | Value(ShLIOp::create(b, head, shift));
  return window * widen(mantissa);
}

static Value buildSine(MathBuilder &b, Value x, bool isCosine) {
  constexpr int64_t kEighth = 1 << 29, kQuarter = 1 << 30;
  constexpr double kRadians = 2 * std::numbers::pi / 0x1p32;
  // The nearest quarter turn, and the radians from there.
  Int turns = getTurns(b, x);
  Int high = b.with<AddIOp>(
      TruncIOp::create(b, b.i32, b.with<ShRUIOp>(turns, 32)), kEighth);
  Value coarse = SIToFPOp::create(
      b, b.f32, b.with<SubIOp>(b.with<AndIOp>(high, kQuarter - 1), kEighth));
  Value fine = UIToFPOp::create(b, b.f32, TruncIOp::create(b, b.i32, turns));
  Value rest =
      b.multiply(b.fma(fine, b.number(0x1p-32), coarse), b.number(kRadians));

  Value size = math::AbsFOp::create(b, x);
  Value isLarge = compare(b, CmpFPredicate::OGE, size, 1);
  rest = b.select(isLarge, rest, size);
  Int quarter(
      b, b.select(isLarge, b.with<ShRUIOp>(high, 30), b.integer(b.i32, 0)));
  if (isCosine)
    quarter = b.with<AddIOp>(quarter, 1);

  // Up to 1, the next terms of these series are below f32's rounding.
  Value square = b.multiply(rest, rest);
  Value sine =
      b.fma(b.polynomial(square, {1 / 362880., -1 / 5040., 1 / 120., -1 / 6.}),
            b.multiply(square, rest), rest);
  Value cosine = b.polynomial(
      square, {-1 / 3628800., 1 / 40320., -1 / 720., 1 / 24., -1 / 2., 1});
  Int sign = b.with<ShLIOp>(quarter, 30);
  if (!isCosine)
    sign = sign ^ b.bitsOf(x);
  sign = b.with<AndIOp>(sign, INT32_MIN);
  Int result = b.bitsOf(b.select(b.hasBit(quarter, 1), cosine, sine)) ^ sign;
  Value isFinite = compare(b, CmpFPredicate::OLT, size, INFINITY);
  return b.select(isFinite, BitcastOp::create(b, b.f32, result), b.number(NAN));
}

//===----------------------------------------------------------------------===//
// Subnormal arguments
//===----------------------------------------------------------------------===//

/// Returns a size that `value` has at least, unless it is zero.
static double getLeastSize(Value value, int depth = 6) {
  Operation *op = value.getDefiningOp();
  if (APFloat number(0.F); matchPattern(value, m_ConstantFloat(&number)))
    return number.isZero() ? INFINITY : std::abs(number.convertToDouble());
  if (!op || depth == 0)
    return 0;
  if (isa<SIToFPOp, UIToFPOp, math::FloorOp, math::CeilOp>(op))
    return 1;
  auto of = [&](unsigned operand) {
    return getLeastSize(op->getOperand(operand), depth - 1);
  };
  if (isa<math::AbsFOp, NegFOp>(op))
    return of(0);
  if (isa<MaximumFOp, MaxNumFOp, MinimumFOp, MinNumFOp>(op))
    return std::min(of(0), of(1));
  if (isa<MulFOp>(op))
    return of(0) * of(1);
  // What a constant leaves in a sum is a multiple of half its last place.
  if (APFloat term(0.F); isa<AddFOp, SubFOp>(op))
    for (Value operand : op->getOperands())
      if (matchPattern(operand, m_ConstantFloat(&term)))
        return std::abs(term.convertToDouble()) * 0x1p-25;
  return 0;
}

/// The instructions take a subnormal for zero, which makes a logarithm or a
/// reciprocal infinite. As an integer, its bits are 2^149 times its value.
/// Returns whether `x` is one, and then replaces it by that integer.
static Value liftSubnormal(MathBuilder &b, Value &x) {
  if (getLeastSize(x) >= std::numeric_limits<float>::min())
    return b.integer(b.withElement(b.getI1Type()), 0);
  Int bits = b.bitsOf(x), isSubnormal = b.isBelow(bits, kLeastNormalBits);
  x = b.select(isSubnormal, SIToFPOp::create(b, b.f32, bits), x);
  return isSubnormal;
}

static Value buildLog2(MathBuilder &b, Value x) {
  Value isLifted = liftSubnormal(b, x);
  Value log = math::Log2Op::create(b, x, kApproximate);
  return b.select(isLifted, SubFOp::create(b, log, b.number(149)), log);
}

static Value buildRsqrt(MathBuilder &b, Value x) {
  Value isLifted = liftSubnormal(b, x);
  Value root = math::RsqrtOp::create(b, x, kApproximate);
  return b.select(
      isLifted, b.multiply(root, b.number(0x1p74 * std::numbers::sqrt2)), root);
}

/// Returns `sum + whole * unit` for a `whole` of up to 8 bits. It needs no
/// fused multiply-add, which Vulkan does not promise.
static Value addMultiple(MathBuilder &b, Value sum, Value whole, double unit,
                         bool smallFirst) {
  double large = std::round(unit * 0x1p15) / 0x1p15, small = unit - large;
  for (double part : {smallFirst ? small : large, smallFirst ? large : small})
    sum = b.fma(whole, b.number(part), sum);
  return sum;
}

/// Returns `unit` times the binary logarithm. The instruction's error grows
/// with its result, so it gets only a fraction near 1.
static Value buildPreciseLog(MathBuilder &b, Value x, double unit) {
  constexpr int64_t kRootOfHalf = 0x3f3504f3, kInfinity = 0x7f800000;
  Value isLifted = liftSubnormal(b, x);
  Int bits = b.bitsOf(x);
  Int exponent = b.isBelow(b.with<SubIOp>(bits, 1), kInfinity - 1)
                     .select(b.with<ShRSIOp>(b.with<SubIOp>(bits, kRootOfHalf),
                                             kFractionBits),
                             b.integer(b.i32, 0));
  Value fraction = BitcastOp::create(
      b, b.f32, bits - b.with<ShLIOp>(exponent, kFractionBits));
  Value whole = SIToFPOp::create(
      b, b.f32, b.select(isLifted, b.with<SubIOp>(exponent, 149), exponent));
  return addMultiple(
      b, times(b, math::Log2Op::create(b, fraction, kApproximate), unit), whole,
      unit, /*smallFirst=*/true);
}

//===----------------------------------------------------------------------===//
// Quotients and roots
//===----------------------------------------------------------------------===//

/// Returns the values of `kernel` that are rounded or compared further on.
/// There an error in the last place is no small one: `floor(49 / 49)` is not 0.
static DenseSet<Value> findDecisive(gpu::GPUFuncOp kernel) {
  DenseSet<Value> decisive;
  kernel.walk<WalkOrder::PostOrder, ReverseIterator>([&](Operation *op) {
    if (isa<math::FloorOp, math::CeilOp, FPToSIOp, FPToUIOp, CmpFOp>(op) ||
        (op->hasTrait<OpTrait::Elementwise>() &&
         decisive.contains(op->getResult(0))))
      decisive.insert_range(op->getOperands());
  });
  return decisive;
}

/// Takes one step of Newton's towards `estimate * factor == product`, which
/// finds a solution that f32 holds exactly.
static Value refine(MathBuilder &b, Value estimate, Value factor, Value product,
                    Value slope) {
  Value residue = b.fma(NegFOp::create(b, estimate), factor, product);
  Value step = b.multiply(residue, slope);
  Value helps =
      compare(b, CmpFPredicate::OLT, math::AbsFOp::create(b, step), INFINITY);
  helps = AndIOp::create(b, helps, compare(b, CmpFPredicate::ONE, step, 0));
  return b.select(helps, AddFOp::create(b, estimate, step), estimate);
}

/// Returns whether `op` is `1 / (exp(-c * |x|) + 1)`, which needs no scaling.
static bool isInverseNearOne(Operation *op) {
  APFloat rate(0.F);
  auto decay = m_Op<math::ExpOp>(
      m_Op<MulFOp>(m_Op<math::AbsFOp>(), m_ConstantFloat(&rate)));
  return matchPattern(op, m_Op<DivFOp>(m_OneFloat(),
                                       m_Op<AddFOp>(decay, m_OneFloat()))) &&
         rate.isNegative();
}

static Value buildExp(MathBuilder &b, Value x) {
  // A power of 2 joins the change of base without rounding.
  APFloat rate(1.F);
  if (auto product = x.getDefiningOp<MulFOp>();
      product && matchPattern(product.getRhs(), m_ConstantFloat(&rate)) &&
      llvm::is_contained({-1, 0, 1}, rate.getExactLog2Abs()))
    return math::Exp2Op::create(
        b, times(b, product.getLhs(),
                 rate.convertToDouble() * std::numbers::log2e));
  return math::Exp2Op::create(b, times(b, x, std::numbers::log2e));
}

/// The rounding of an exponent grows with it, so its whole part goes apart.
static Value buildPreciseExp(MathBuilder &b, Value x) {
  Value whole = math::FloorOp::create(
      b, b.fma(x, b.number(std::numbers::log2e), b.number(0.5)));
  whole = MinNumFOp::create(b, MaxNumFOp::create(b, whole, b.number(-126)),
                            b.number(127));
  Value rest =
      addMultiple(b, x, whole, -std::numbers::ln2, /*smallFirst=*/false);
  return b.multiply(
      math::Exp2Op::create(b, whole),
      math::Exp2Op::create(b, times(b, rest, std::numbers::log2e)));
}

static Value buildQuotient(MathBuilder &b, Value x, Value y, bool isDecisive) {
  // A divisor and its reciprocal must both be normal. Scaling takes `x` out of
  // range only where the quotient is.
  Value size = b.createOrFold<math::AbsFOp>(y);
  auto isPast = [&](CmpFPredicate predicate, double bound) {
    return b.createOrFold<CmpFOp>(predicate, size, b.number(bound));
  };
  Value scale = b.select(isPast(CmpFPredicate::OGT, 0x1p96), b.number(0x1p-32),
                         b.number(1));
  scale =
      b.select(isPast(CmpFPredicate::OLT, 0x1p-96), b.number(0x1p32), scale);
  x = b.multiply(x, scale);
  y = b.multiply(y, scale);
  Value inverse = DivFOp::create(b, b.number(1), y, kApproximate);
  if (!isDecisive)
    return b.multiply(x, inverse);
  return refine(b, DivFOp::create(b, x, y, kApproximate), y, x, inverse);
}

static Value buildRoot(MathBuilder &b, Value x, bool isDecisive) {
  Value root = math::SqrtOp::create(b, x, kApproximate);
  if (!isDecisive)
    return root;
  return refine(b, root, root, x,
                DivFOp::create(b, b.number(0.5), root, kApproximate));
}

/// Shares its exponential and its quotient with `buildTanhSlope`. Its relative
/// error, up to 5e-6, is too large for scores in f32.
static void expandQuickTanh(math::TanhOp op, bool needsSlope) {
  MathBuilder b(op);
  Value x = op.getOperand(), size = math::AbsFOp::create(b, x);
  Value decay = math::ExpOp::create(b, times(b, size, -2));
  Value share =
      DivFOp::create(b, b.number(1), AddFOp::create(b, decay, b.number(1)));
  Int sign = b.with<AndIOp>(b.bitsOf(x), INT32_MIN);
  Value far = BitcastOp::create(b, b.f32,
                                b.bitsOf(b.polynomial(share, {2, -1})) | sign);
  auto below = [&](double bound, ArrayRef<double> terms) {
    Value near = b.multiply(x, b.polynomial(b.multiply(x, x), terms));
    return SelectOp::create(b, compare(b, CmpFPredicate::OLT, size, bound),
                            near, far);
  };
  // These have the least relative error below `kNearTanh`, which is 7e-7.
  constexpr double kNear[] = {-0.04475062, 0.13205358, -0.33328161, 1};
  SelectOp result =
      needsSlope ? below(1 / 16., {-1 / 3., 1}) : below(kNearTanh, kNear);
  if (!needsSlope)
    result->setAttr(kQuickTanhAttrName, b.getUnitAttr());
  op.replaceAllUsesWith(result.getResult());
}

static void expand(Operation *op, bool isPrecise, bool isDecisive) {
  MathBuilder b(op);
  Value x = op->getOperand(0);
  isDecisive |= isPrecise;
  Value expanded =
      TypeSwitch<Operation *, Value>(op)
          .Case<math::SinOp, math::CosOp>(
              [&](auto) { return buildSine(b, x, isa<math::CosOp>(op)); })
          .Case([&](math::ExpOp) {
            return isPrecise ? buildPreciseExp(b, x) : buildExp(b, x);
          })
          .Case([&](math::Log2Op) {
            return isPrecise ? buildPreciseLog(b, x, 1) : buildLog2(b, x);
          })
          .Case([&](math::LogOp) {
            return isPrecise ? buildPreciseLog(b, x, std::numbers::ln2)
                             : times(b, buildLog2(b, x), std::numbers::ln2);
          })
          .Case([&](math::SqrtOp) { return buildRoot(b, x, isDecisive); })
          .Case([&](math::RsqrtOp) { return buildRsqrt(b, x); })
          .Case([&](DivFOp division) {
            return buildQuotient(b, x, division.getRhs(), isDecisive);
          });
  op->getResult(0).replaceAllUsesWith(expanded);
}

void fa::expandMath(gpu::GPUFuncOp kernel, const Placement &placement) {
  const Problem &problem = placement.problem;
  bool isPrecise = problem.isPrecise();
  // The weights are then rounded to 16 bits or fewer.
  bool isRough = !isPrecise && !placement.schedule.getNaive();
  DenseSet<Value> decisive = findDecisive(kernel);
  // They are erased last, so that no new value takes the place of one of those.
  SmallVector<Operation *> functions;
  kernel.walk([&](math::TanhOp op) {
    if (!placement.target.chip.hasTanh)
      op->removeAttr(kCoarseAttrName);
    if (isRough && getElementTypeOrSelf(op.getType()).isF32() &&
        !op->hasAttr(kCoarseAttrName))
      functions.push_back(op);
  });
  size_t quick = functions.size();
  for (Operation *op : functions)
    expandQuickTanh(cast<math::TanhOp>(op),
                    /*needsSlope=*/problem.tiles->scores > 1);

  DenseSet<Operation *> inverses;
  kernel.walk([&](Operation *op) {
    if (op->getNumResults() != 1 ||
        !getElementTypeOrSelf(op->getResult(0)).isF32())
      return;
    if (isInverseNearOne(op) && !decisive.contains(op->getResult(0)))
      inverses.insert(op);
    else if (isa<math::SinOp, math::CosOp, math::ExpOp, math::Log2Op,
                 math::LogOp, math::SqrtOp, math::RsqrtOp, DivFOp>(op))
      functions.push_back(op);
  });
  for (Operation *op : llvm::drop_begin(functions, quick))
    expand(op, isPrecise, decisive.contains(op->getResult(0)));
  for (Operation *op : functions)
    op->erase();

  RewritePatternSet patterns(kernel.getContext());
  populateMathPolynomialApproximationPatterns(patterns, [](StringRef name) {
    return name == "math.tanh" || name == "math.erf";
  });
  SmallVector<Operation *> rest;
  kernel.walk([&](Operation *op) {
    if (isa<math::TanhOp, math::ErfOp>(op) && !op->hasAttr(kCoarseAttrName))
      rest.push_back(op);
  });
  FrozenRewritePatternSet approximations(std::move(patterns));
  (void)applyOpPatternsGreedily(
      rest, approximations,
      GreedyRewriteConfig()
          .setStrictness(GreedyRewriteStrictness::ExistingOps)
          .enableFolding(false));
  // Their divisors are near 1.
  kernel.walk([&](DivFOp op) {
    op.setFastmath(inverses.contains(op) ? kApproximate | FastMathFlags::arcp
                                         : kApproximate);
  });
}
