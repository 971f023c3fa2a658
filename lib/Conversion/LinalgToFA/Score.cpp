//===- Score.cpp - Write the scores as a score region ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Score.h"

#include "fa/Dialect/FA/Transforms/Regions.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::raising;

ScoreBuilder::ScoreBuilder(ImplicitLocOpBuilder &b, const Tracer &tracer,
                           const Expressions &all, Tables &tables,
                           Arranger &arranger, const Attention &found)
    : b(b), tracer(tracer), all(all), tables(tables), arranger(arranger),
      found(found), scalars(b) {
  for (const Expression *part : getPostOrder(found.scores)) {
    if (tracer.isSame(part->element, found.product->element) ||
        llvm::any_of(part->operands,
                     [&](auto *operand) { return chain.contains(operand); }))
      chain.insert(part);
  }
}

//===----------------------------------------------------------------------===//
// To read or to compute
//===----------------------------------------------------------------------===//

/// A small tensor costs 1, and one that has rows and keys this for each bit.
static constexpr double kCostOfBit = 1e3;
/// For what is slow, or may round otherwise than it did: a last resort.
static constexpr double kCostOfDoubt = 1e9;
static constexpr double kImpossible = std::numeric_limits<double>::infinity();

static bool isReadable(Type type) {
  return isa<BFloat16Type, Float16Type, Float32Type>(type) ||
         (type.isSignlessInteger() &&
          llvm::is_contained({1U, 8U, 16U, 32U, 64U},
                             type.getIntOrFloatBitWidth()));
}

/// A region stands in f32 for any of these floats, and in i64 for `index`.
static bool isComputable(Type type) {
  return isReadable(type) || type.isF64() || type.isIndex();
}

/// Whether `op` gives floats that it was given, or that are exact.
static bool keepsFloats(Operation *op) {
  return isa<arith::SelectOp, arith::ExtFOp, arith::NegFOp, math::AbsFOp,
             arith::MaximumFOp, arith::MinimumFOp, tensor::ExtractOp>(op) ||
         (isa<arith::UIToFPOp, arith::SIToFPOp>(op) &&
          getElementTypeOrSelf(op->getOperand(0)).isInteger(1));
}

ScoreBuilder::Use ScoreBuilder::getOperand(Use use,
                                           const Expression *operand) const {
  const Expression *user = use.getPointer();
  bool decides = use.getInt() || !isa<FloatType>(user->getType()) ||
                 isa<math::FloorOp, math::CeilOp>(user->getOp());
  // The scores are rounded otherwise than they were in any case.
  return {operand, decides && isa<FloatType>(operand->getType()) &&
                       !chain.contains(operand)};
}

double ScoreBuilder::getCostToRead(const Expression *expression) const {
  const std::optional<Element> &holder = expression->holder;
  if (!holder || found.doomed.contains(holder->getOp()) ||
      !isReadable(expression->getType()))
    return kImpossible;
  if (!tracer.has(*holder, arranger.rows) ||
      !tracer.has(*holder, arranger.keys))
    return 1;
  return kCostOfBit * expression->getType().getIntOrFloatBitWidth();
}

double ScoreBuilder::getCostToCompute(Use use) {
  auto [expression, isExact] = std::pair(use.getPointer(), use.getInt());
  Type type = expression->getType();
  Value value = expression->element.value;
  Operation *op = expression->getOp();
  if (!isComputable(type))
    return kImpossible;
  if (auto real = dyn_cast_or_null<FloatAttr>(expression->constant)) {
    double wide = real.getValueAsDouble(), narrow = static_cast<float>(wide);
    bool fits =
        isExact ? narrow == wide : std::isinf(narrow) == std::isinf(wide);
    return fits ? 0 : kImpossible;
  }
  if (expression->kind == Expression::Opaque) {
    if (isa<TensorType>(value.getType()))
      return chain.contains(expression) || (!type.isF64() && tables.find(value))
                 ? 0
                 : kImpossible;
    auto isOutside = [](Size::Unknown unknown) {
      return !isInBody(unknown.first);
    };
    bool isAtHand =
        isInBody(value)
            ? type.isIndex() &&
                  llvm::all_of(tracer.getSizes().get(value).unknowns, isOutside)
            : !found.doomed.contains(op);
    return isAtHand && !(isExact && type.isF64()) ? 0 : kImpossible;
  }
  if (expression->kind != Expression::Computed)
    return 0;

  double cost = 0;
  if (auto extract = dyn_cast<tensor::ExtractOp>(op)) {
    if (!isReadable(type) || extract.getIndices().size() > 6 ||
        found.doomed.contains(extract.getTensor().getDefiningOp()))
      return kImpossible;
    cost = 1;
  } else if ((!isSupportedInRegion(op) && !isa<affine::AffineApplyOp>(op)) ||
             isa<arith::BitcastOp>(op)) {
    return kImpossible;
  }
  bool rounds = isa<FloatType>(type) && !keepsFloats(op);
  if (rounds && (type.isF64() || (isExact && !type.isF32())))
    return kImpossible;
  bool isPlain = isa<arith::ArithDialect>(op->getDialect());
  if (rounds && (isExact || !isPlain) && !chain.contains(expression) &&
      !all.getRoots(expression).empty())
    cost += kCostOfDoubt;
  for (const Expression *operand : expression->operands)
    cost += choose(getOperand(use, operand)).cost;
  return cost;
}

ScoreBuilder::Choice ScoreBuilder::choose(Use use) {
  if (auto known = choices.find(use); known != choices.end())
    return known->second;
  const Expression *expression = use.getPointer();
  double read = getCostToRead(expression), compute = getCostToCompute(use);
  // A tie goes to the tensor, unless a condition may be behind it.
  bool reads = read == compute ? !isa<FloatType>(expression->getType()) ||
                                     expression->operands.empty() ||
                                     !keepsFloats(expression->getOp())
                               : read < compute;
  return choices[use] = {std::min(read, compute), reads};
}

bool ScoreBuilder::isPossible() {
  auto isFinite = [&](const Expression *expression) {
    return std::isfinite(choose({expression, false}).cost);
  };
  return isFinite(found.scores) &&
         llvm::all_of(found.scales,
                      [&](const Scale &s) { return isFinite(s.number); });
}

//===----------------------------------------------------------------------===//
// The leaves
//===----------------------------------------------------------------------===//

/// Brings in a scalar from outside, from where a region takes i32 and f32.
Value ScoreBuilder::capture(Value scalar) {
  auto convert = [&](Value value, Type type, int64_t shift = 0) {
    ImplicitLocOpBuilder outside(b.getLoc(), op);
    auto to = [&](Value from, Type result) {
      return convertScalarToDtype(outside, b.getLoc(), from, result, false);
    };
    if (shift)
      value = arith::ShRSIOp::create(
          outside, to(value, b.getI64Type()),
          arith::ConstantIntOp::create(outside, shift, 64));
    return to(value, type);
  };
  Type type = scalar.getType(), i32 = b.getI32Type();
  if (isa<FloatType>(type))
    return convert(scalar, b.getF32Type());
  if (!type.isIndex() && !type.isInteger(64))
    return scalars.resize(convert(scalar, i32), type.getIntOrFloatBitWidth());
  Value high = scalars.resize(convert(scalar, i32, 32), 64),
        low = scalars.resize(convert(scalar, i32), 64, /*isSigned=*/false);
  return scalars.make<arith::OrIOp>(
      scalars.make<arith::ShLIOp>(high, scalars.getInteger(32)), low);
}

Value ScoreBuilder::buildSize(const Size &size) {
  if (size.isStatic())
    return scalars.getInteger(size.factor);
  for (auto &[known, value] : builtSizes)
    if (known == size)
      return value;
  Value value;
  Size rows = tracer.getSize(arranger.rows),
       keys = tracer.getSize(arranger.keys);
  if (size == rows || size == keys) {
    value = IndexOp::create(b, size == rows ? IndexKind::QLength
                                            : IndexKind::KvLength);
    value = scalars.resize(scalars.bound(value, kMaxLength), 64);
  } else if (tracer.getSizes().isSum(keys, size, rows)) {
    // The length of a cache, before the queries' own keys joined it.
    Value total = buildSize(keys);
    value = scalars.make<arith::SubIOp>(total, buildSize(rows));
  } else {
    ImplicitLocOpBuilder outside(b.getLoc(), op);
    value = capture(getValueOrCreateConstantIndexOp(outside, b.getLoc(),
                                                    size.build(outside)));
    // No memory has room for more.
    if (tracer.getSizes().isCount(size))
      scalars.bound(value, int64_t{1} << 56);
  }
  builtSizes.emplace_back(size, value);
  return value;
}

Value ScoreBuilder::buildIndex(const Axes &axes) {
  const Axes *groups[] = {&arranger.batch, &arranger.heads, &arranger.rows,
                          &arranger.keys};
  auto getPosition = [&](unsigned number) {
    return scalars.resize(b.getBlock()->getArgument(1 + number), 64);
  };
  for (auto [number, group] : llvm::enumerate(groups))
    if (!group->empty() && tracer.flatten(axes) == *group)
      return getPosition(number);
  Indexer indexer{scalars, tracer, nullptr,
                  [&](const Size &size) { return buildSize(size); }};
  indexer.getRoot = [&](unsigned axis) {
    const Axes **group = llvm::find_if(
        groups, [&](auto *group) { return llvm::is_contained(*group, axis); });
    return indexer.pick(getPosition(group - groups), **group, axis);
  };
  return indexer.build(axes);
}

Value ScoreBuilder::buildConstant(TypedAttr constant) {
  if (auto real = dyn_cast<FloatAttr>(constant))
    constant = b.getF32FloatAttr(static_cast<float>(real.getValueAsDouble()));
  else if (constant.getType().isIndex())
    constant = b.getI64IntegerAttr(cast<IntegerAttr>(constant).getInt());
  return arith::ConstantOp::create(b, constant);
}

Value ScoreBuilder::buildTable(const Table &table,
                               const Expression *expression) {
  Value sum = scalars.getInteger(table.base);
  for (auto [stride, axes] :
       llvm::zip(table.strides, expression->element.index))
    sum = scalars.make<arith::AddIOp>(
        sum, scalars.make<arith::MulIOp>(buildIndex(axes),
                                         scalars.getInteger(stride)));
  if (table.runs.empty())
    return scalars.resize(sum, expression->getType().getIntOrFloatBitWidth());
  auto reaches = [&](const Table::Run &run) {
    return scalars.make<arith::CmpIOp>(arith::CmpIPredicate::sge, sum,
                                       scalars.getInteger(run.start));
  };
  ArrayRef<Table::Run> runs = table.runs;
  Value value = buildConstant(runs[0].value);
  if (runs.size() == 3 && runs[0].value == runs[2].value)
    return scalars.make<arith::SelectOp>(
        scalars.make<arith::AndIOp>(reaches(runs[1]),
                                    scalars.invert(reaches(runs[2]))),
        buildConstant(runs[1].value), value);
  for (const Table::Run &run : runs.drop_front())
    value = scalars.make<arith::SelectOp>(reaches(run),
                                          buildConstant(run.value), value);
  return value;
}

Value ScoreBuilder::widen(Value read) {
  if (!isa<BFloat16Type, Float16Type>(read.getType()))
    return read;
  return arith::ExtFOp::create(b, b.getF32Type(), read);
}

Value ScoreBuilder::buildRead(const Element &element) {
  Value tensor;
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(op);
    tensor = arranger.arrangeLikeScores(element);
    if (tracer.getRoots(element).empty())
      tensor = tensor::ExtractOp::create(
          b, tensor,
          SmallVector<Value>(4, arith::ConstantIndexOp::create(b, 0)));
  }
  if (!isa<TensorType>(tensor.getType()))
    return capture(tensor);
  return widen(
      buildBroadcastRead(b, tensor, b.getBlock()->getArguments().drop_front()));
}

//===----------------------------------------------------------------------===//
// The arithmetic
//===----------------------------------------------------------------------===//

Value ScoreBuilder::buildAffine(AffineExpr formula, ValueRange dims,
                                ValueRange symbols) {
  if (auto constant = dyn_cast<AffineConstantExpr>(formula))
    return scalars.getInteger(constant.getValue());
  if (auto dim = dyn_cast<AffineDimExpr>(formula))
    return dims[dim.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(formula))
    return symbols[symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(formula);
  Value lhs = buildAffine(binary.getLHS(), dims, symbols),
        rhs = buildAffine(binary.getRHS(), dims, symbols);
  if (formula.getKind() == AffineExprKind::Add)
    return scalars.make<arith::AddIOp>(lhs, rhs);
  if (formula.getKind() == AffineExprKind::Mul)
    return scalars.make<arith::MulIOp>(lhs, rhs);
  if (formula.getKind() == AffineExprKind::CeilDiv)
    return scalars.make<arith::CeilDivSIOp>(lhs, rhs);
  Value quotient = scalars.make<arith::FloorDivSIOp>(lhs, rhs);
  if (formula.getKind() == AffineExprKind::FloorDiv)
    return quotient;
  return scalars.make<arith::SubIOp>(
      lhs, scalars.make<arith::MulIOp>(quotient, rhs));
}

Value ScoreBuilder::buildComputed(Use use) {
  const Expression *expression = use.getPointer();
  Operation *model = expression->getOp();
  SmallVector<Value> operands;
  for (const Expression *operand : expression->operands)
    operands.push_back(build(getOperand(use, operand)));
  Type type = expression->getType();
  if (auto extract = dyn_cast<tensor::ExtractOp>(model)) {
    for (Value &index : operands)
      index = scalars.resize(index, 32);
    return widen(ReadOp::create(b, type, extract.getTensor(), operands,
                                /*broadcast=*/false));
  }
  if (auto apply = dyn_cast<affine::AffineApplyOp>(model)) {
    AffineMap map = apply.getAffineMap();
    return buildAffine(map.getResult(0), operands,
                       ValueRange(operands).drop_front(map.getNumDims()));
  }
  if (isRounding(model))
    return operands[0];
  if (isa<FloatType>(type))
    type = b.getF32Type();
  else if (type.isIndex())
    type = b.getI64Type();
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(model))
    return scalars.resize(operands[0], type.getIntOrFloatBitWidth(),
                          isa<arith::IndexCastOp>(model));
  return scalars.makeLike(model, operands, type);
}

Value ScoreBuilder::build(Use use) {
  if (Value known = built.lookup(use))
    return known;
  const Expression *expression = use.getPointer();
  Value source = expression->element.value, value;
  if (choose(use).reads)
    value = buildRead(*expression->holder);
  else if (expression->kind == Expression::Constant)
    value = buildConstant(expression->constant);
  else if (expression->kind == Expression::Index)
    value = buildIndex(expression->getIndexAxes());
  else if (expression->kind == Expression::Computed)
    value = buildComputed(use);
  else if (isa<TensorType>(source.getType()))
    value = buildTable(*tables.find(source), expression);
  else if (source.getType().isIndex() || source.getType().isInteger(64))
    value = buildSize(tracer.getSizes().get(source));
  else
    value = capture(source);
  return built[use] = value;
}

Value ScoreBuilder::build(AttentionOp attention) {
  op = attention;
  Block *block = addBlock(b, op.getScore(), b.getF32Type());
  for (auto [position, axes, limit] :
       llvm::zip(block->getArguments().drop_front(),
                 std::array{arranger.batch, arranger.heads, arranger.rows,
                            arranger.keys},
                 std::array<int64_t, 4>{INT32_MAX, INT32_MAX, kMaxLength,
                                        kMaxLength})) {
    Size size = tracer.getSize(axes);
    scalars.bound(
        position,
        (size.isStatic() ? std::clamp<int64_t>(size.factor, 1, limit) : limit) -
            1);
  }
  Value score = block->getArgument(0);
  for (auto [number, divides] : found.scales) {
    Value factor = build({number, false});
    score = divides ? scalars.make<arith::DivFOp>(score, factor)
                    : scalars.make<arith::MulFOp>(score, factor);
  }
  for (const Expression *part : chain)
    if (part->kind == Expression::Opaque)
      built[{part, false}] = score;
  return build({found.scores, false});
}
