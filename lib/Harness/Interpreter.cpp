//===- Interpreter.cpp - Evaluates a mask or score region -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Interpreter.h"

#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/APSInt.h"
#include "llvm/ADT/StringSwitch.h"

#include <cmath>

using namespace fa_mlir::harness;
using namespace mlir;
using Scalar = Interpreter::Scalar;
using Function = Interpreter::Function;
using Operands = Interpreter::Operands;

static Scalar makeReal(double real) { return {APInt(), real}; }

static Scalar makeI32(int64_t number) {
  return {APInt(32, number, /*isSigned=*/true)};
}

static APInt orOne(const APInt &divisor) {
  return divisor.isZero() ? divisor + 1 : divisor;
}

static Function decodeInteger(StringRef name) {
  using namespace llvm::APIntOps;
  using enum APInt::Rounding;
  using I = const APInt &;
  auto *function =
      llvm::StringSwitch<APInt (*)(I, I)>(name)
          .Case("addi", [](I a, I b) { return a + b; })
          .Case("subi", [](I a, I b) { return a - b; })
          .Case("muli", [](I a, I b) { return a * b; })
          .Case("andi", [](I a, I b) { return a & b; })
          .Case("ori", [](I a, I b) { return a | b; })
          .Case("xori", [](I a, I b) { return a ^ b; })
          .Case("minsi", [](I a, I b) { return smin(a, b); })
          .Case("maxsi", [](I a, I b) { return smax(a, b); })
          .Case("minui", [](I a, I b) { return umin(a, b); })
          .Case("maxui", [](I a, I b) { return umax(a, b); })
          .Case("divsi", [](I a, I b) { return a.sdiv(orOne(b)); })
          .Case("divui", [](I a, I b) { return a.udiv(orOne(b)); })
          .Case("remsi", [](I a, I b) { return a.srem(orOne(b)); })
          .Case("remui", [](I a, I b) { return a.urem(orOne(b)); })
          .Case("floordivsi",
                [](I a, I b) { return RoundingSDiv(a, orOne(b), DOWN); })
          .Case("ceildivsi",
                [](I a, I b) { return RoundingSDiv(a, orOne(b), UP); })
          .Case("ceildivui",
                [](I a, I b) { return RoundingUDiv(a, orOne(b), UP); })
          .Case("shli", [](I a, I b) { return a.shl(b); })
          .Case("shrsi", [](I a, I b) { return a.ashr(b); })
          .Case("shrui", [](I a, I b) { return a.lshr(b); })
          .Case("absi", [](I a, I) { return a.abs(); })
          .Default(nullptr);
  if (!function)
    return nullptr;
  return
      [function, shifts = name.starts_with("sh")](Operands x, const Place &) {
        I a = x.front()->integer, b = x.back()->integer;
        return Scalar{function(a, b), 0, !shifts || b.ult(b.getBitWidth())};
      };
}

static Function decodeReal(StringRef name) {
  using R = const double *;
  auto *function =
      llvm::StringSwitch<double (*)(R)>(name)
          .Case("addf", [](R x) { return x[0] + x[1]; })
          .Case("subf", [](R x) { return x[0] - x[1]; })
          .Case("mulf", [](R x) { return x[0] * x[1]; })
          .Case("divf", [](R x) { return x[0] / x[1]; })
          .Case("negf", [](R x) { return -x[0]; })
          .Case("extf", [](R x) { return x[0]; })
          .Case("minnumf", [](R x) { return std::fmin(x[0], x[1]); })
          .Case("maxnumf", [](R x) { return std::fmax(x[0], x[1]); })
          .Case(
              "minimumf",
              [](R x) {
                return minimum(APFloat(x[0]), APFloat(x[1])).convertToDouble();
              })
          .Case(
              "maximumf",
              [](R x) {
                return maximum(APFloat(x[0]), APFloat(x[1])).convertToDouble();
              })
          .Case("absf", [](R x) { return std::abs(x[0]); })
          .Case("exp", [](R x) { return std::exp(x[0]); })
          .Case("exp2", [](R x) { return std::exp2(x[0]); })
          .Case("log", [](R x) { return std::log(x[0]); })
          .Case("log2", [](R x) { return std::log2(x[0]); })
          .Case("tanh", [](R x) { return std::tanh(x[0]); })
          .Case("sqrt", [](R x) { return std::sqrt(x[0]); })
          .Case("rsqrt", [](R x) { return 1 / std::sqrt(x[0]); })
          .Case("floor", [](R x) { return std::floor(x[0]); })
          .Case("ceil", [](R x) { return std::ceil(x[0]); })
          .Case("sin", [](R x) { return std::sin(x[0]); })
          .Case("cos", [](R x) { return std::cos(x[0]); })
          .Case("erf", [](R x) { return std::erf(x[0]); })
          .Case("fma", [](R x) { return std::fma(x[0], x[1], x[2]); })
          .Default(nullptr);
  if (!function)
    return nullptr;
  return [function](Operands x, const Place &) {
    std::array<double, 3> reals = {};
    for (auto [real, operand] : llvm::zip(reals, x))
      real = operand->real;
    return makeReal(function(reals.data()));
  };
}

static Function decodeCast(Operation *op, StringRef name) {
  Type from = op->getOperand(0).getType(), to = op->getResult(0).getType();
  bool isSigned = name.contains("si");
  unsigned bits = to.getIntOrFloatBitWidth();
  if (isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op))
    return [=](Operands x, const Place &) {
      const APInt &a = x[0]->integer;
      return Scalar{isSigned ? a.sextOrTrunc(bits) : a.zextOrTrunc(bits)};
    };
  if (isa<arith::SIToFPOp, arith::UIToFPOp>(op))
    return [=](Operands x, const Place &) {
      return makeReal(x[0]->integer.roundToDouble(isSigned));
    };
  if (isa<arith::FPToSIOp, arith::FPToUIOp>(op))
    return [=](Operands x, const Place &) {
      llvm::APSInt result(bits, !isSigned);
      bool isExact = false;
      APFloat::opStatus status =
          APFloat(x[0]->real)
              .convertToInteger(result, APFloat::rmTowardZero, &isExact);
      return Scalar{std::move(result), 0, status != APFloat::opInvalidOp};
    };
  if (isa<arith::BitcastOp>(op) && bits == 32)
    return [isReal = from.isF32()](Operands x, const Place &) {
      APInt word = isReal ? APInt::floatToBits(static_cast<float>(x[0]->real))
                          : x[0]->integer;
      return Scalar{word, word.bitsToFloat()};
    };
  return nullptr;
}

/// Returns an element of `tensor` as a value of `type`, or without an index 0.
static Scalar readElement(const Tensor &tensor, std::optional<int64_t> index,
                          Type type) {
  if (tensor.holdsFloats())
    return makeReal(index ? tensor.get(*index) : 0);
  return {APInt(type.getIntOrFloatBitWidth(),
                index ? tensor.getBits(*index) : 0,
                /*isSigned=*/false, /*implicitTrunc=*/true)};
}

static Function decodeRead(fa::ReadOp op, const Tensor &tensor) {
  return [&tensor, type = op.getType(),
          broadcasts = op.getBroadcast()](Operands x, const Place &) {
    SmallVector<int64_t> position;
    for (const Scalar *coordinate : x)
      position.push_back(coordinate->integer.getSExtValue());
    return readElement(tensor, tensor.locate(position, broadcasts), type);
  };
}

static Function getField(int64_t Place::*field) {
  return
      [field](Operands, const Place &place) { return makeI32(place.*field); };
}

static Function decodeIndex(fa::IndexOp op) {
  switch (op.getKind()) {
  case fa::IndexKind::Row:
    return getField(&Place::row);
  case fa::IndexKind::QLength:
    return getField(&Place::queries);
  case fa::IndexKind::KvLength:
    return getField(&Place::keys);
  case fa::IndexKind::QOffset:
    return getField(&Place::queryOffset);
  case fa::IndexKind::KvOffset:
    return getField(&Place::keyOffset);
  }
  llvm_unreachable("every kind is listed");
}

static Function getConstant(const Scalar &scalar) {
  return [scalar](Operands, const Place &) { return scalar; };
}

/// Returns nothing for an op that it does not know.
static Function decode(Operation *op) {
  if (op->getNumResults() != 1 || !op->getResult(0).getType().isIntOrFloat())
    return nullptr;
  if (APInt integer; matchPattern(op, m_ConstantInt(&integer)))
    return getConstant({integer});
  if (APFloat real(0.0); matchPattern(op, m_ConstantFloat(&real)))
    return getConstant(makeReal(real.convertToDouble()));
  if (auto index = dyn_cast<fa::IndexOp>(op))
    return decodeIndex(index);
  if (isa<fa::VariableOp>(op))
    return [](Operands x, const Place &) { return *x.front(); };
  if (isa<arith::SelectOp>(op))
    return [](Operands x, const Place &) {
      Scalar chosen = *x[x[0]->integer.isZero() ? 2 : 1];
      chosen.isDefined &= x[0]->isDefined;
      return chosen;
    };
  if (auto compare = dyn_cast<arith::CmpIOp>(op))
    return [predicate = compare.getPredicate()](Operands x, const Place &) {
      return Scalar{APInt(1, arith::applyCmpPredicate(predicate, x[0]->integer,
                                                      x[1]->integer))};
    };
  if (auto compare = dyn_cast<arith::CmpFOp>(op))
    return [predicate = compare.getPredicate()](Operands x, const Place &) {
      return Scalar{
          APInt(1, arith::applyCmpPredicate(predicate, APFloat(x[0]->real),
                                            APFloat(x[1]->real)))};
    };
  StringRef name = op->getName().stripDialect();
  if (Function function = decodeInteger(name))
    return function;
  if (Function function = decodeReal(name))
    return function;
  return op->getNumOperands() == 1 ? decodeCast(op, name) : nullptr;
}

static fa_mlir::runtime::Error refuse(Operation *op) {
  return invalid("the reference cannot evaluate '" +
                 op->getName().getStringRef() + "'");
}

Result<Interpreter> Interpreter::create(Region &region,
                                        const Captures &captures) {
  // The first step stands for the score, which `run` sets.
  Interpreter interpreter;
  std::vector<Step> &steps = interpreter.steps;
  steps.push_back({.usesScore = true});
  DenseMap<Value, unsigned> indices = {{region.getArgument(0), 0}};
  auto define = [&](Value value, Step step) {
    indices[value] = steps.size();
    steps.push_back(std::move(step));
  };
  for (auto [argument, field] :
       llvm::zip_equal(region.getArguments().take_back(4),
                       std::array{&Place::batch, &Place::head, &Place::position,
                                  &Place::key}))
    define(argument, {getField(field)});

  for (Operation &op : region.getOps()) {
    Step step = {.selects = isa<arith::SelectOp>(op)};
    auto read = dyn_cast<fa::ReadOp>(op);
    for (Value operand : op.getOperands().drop_front(read ? 1 : 0)) {
      if (!indices.contains(operand)) {
        const Tensor *scalar = captures.lookup(operand);
        Operation *constant = operand.getDefiningOp<arith::ConstantOp>();
        Function outer =
            scalar     ? getConstant(readElement(*scalar, 0, operand.getType()))
            : constant ? decode(constant)
                       : nullptr;
        if (!outer || !operand.getType().isIntOrFloat())
          return refuse(&op);
        define(operand, {std::move(outer)});
      }
      step.operands.push_back(indices.at(operand));
      step.usesScore |= steps[step.operands.back()].usesScore;
    }
    if (isa<fa::YieldOp>(op)) {
      interpreter.yielded = step.operands.front();
      break;
    }
    const Tensor *tensor = read ? captures.lookup(op.getOperand(0)) : nullptr;
    step.function = tensor ? decodeRead(read, *tensor) : decode(&op);
    if (!step.function)
      return refuse(&op);
    if (auto mark = dyn_cast<fa::VariableOp>(op)) {
      // Rounding would lose a nudge.
      step.usesScore = true;
      step.mark = interpreter.marks.size();
      interpreter.marks.push_back({mark.getNumber(), mark.getBroadcast(),
                                   static_cast<unsigned>(steps.size())});
    }
    define(op.getResult(0), std::move(step));
  }
  interpreter.results.resize(steps.size());
  return interpreter;
}

const Scalar &Interpreter::run(const Place &place, double score,
                               Precision precision) {
  results.front().real = score;
  SmallVector<const Scalar *> operands;
  for (auto [step, result] :
       llvm::drop_begin(llvm::zip_equal(steps, results))) {
    operands.clear();
    for (unsigned index : step.operands)
      operands.push_back(&results[index]);
    result = step.function(operands, place);
    if (step.mark)
      result.real += marks[*step.mark].nudge;
    for (const Scalar *operand : operands)
      result.isDefined &= step.selects || operand->isDefined;
    if (precision == Precision::Single || !step.usesScore)
      result.real = static_cast<float>(result.real);
  }
  return results[yielded];
}

SmallVector<int64_t> Interpreter::getIndices(const Mark &mark) const {
  return llvm::map_to_vector(
      ArrayRef(steps[mark.step].operands).drop_front(),
      [&](unsigned index) { return results[index].integer.getSExtValue(); });
}
