//===- Products.cpp - Loads, products and stores, on fragments ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Patterns.h"
#include "Pieces.h"

using namespace mlir;
using namespace mlir::fa;

/// Values that are keys too are fetched as keys.
static Step getFetchStep(LoadOp op) {
  if (isUsedAs(op, TileUse::Queries))
    return Step::FetchQueries;
  return isUsedAs(op, TileUse::Keys) || isUsedAs(op, TileUse::Numbers)
             ? Step::FetchKeys
             : Step::FetchValues;
}

/// Brings a buffer of FP8 into the form that the matrix unit takes: widened to
/// the products' type, or as FP8 values, transposed. A target that needs
/// neither has no role for it.
static Value convert(IRBuilder &b, const Placement &placement, LoadOp op,
                     Value buffer, Step step, int64_t slots) {
  RankedTensorType type = op.getType().clone(placement.problem.input);
  if (isFp8(type.getElementType())) {
    if (step != Step::ConvertValues)
      return buffer;
    type =
        type.clone({type.getDimSize(kColumnAxis), type.getDimSize(kRowAxis)});
  }
  return placement.place(
      step, tile::ConvertOp::create(
                b, placement.target.unit.getBufferType(type), buffer, slots));
}

/// `source` is the sequence of `op`, or that of one of its pieces.
static Value fetch(IRBuilder &b, const Placement &placement, LoadOp op,
                   SequenceOp source, Step step, int64_t slots) {
  tile::BufferType type = placement.target.unit.getBufferType(
      op.getType().clone(source.getElementType()));
  return placement.place(
      step, tile::FetchOp::create(b, type, source, op.getRow(), slots));
}

static Value loadQueries(IRBuilder &b, const Placement &placement, LoadOp op,
                         SequenceOp source) {
  ScheduleAttr schedule = placement.schedule;
  if (placement.target.pipeline.getBlockCopies()) {
    Type element = source.getElementType();
    Layout layout = placement.target.unit.getQueryLayout(
        schedule, op.getType().getDimSize(kColumnAxis), element);
    return tile::LoadOp::create(b, tile::getFragmentType(layout, element),
                                source, op.getRow());
  }
  bool widens = placement.problem.widensQueries;
  int64_t slots = schedule.getQueryStages();
  Value buffer =
      fetch(b, placement, op, source, Step::FetchQueries, widens ? 1 : slots);
  if (widens)
    buffer = convert(b, placement, op, buffer, Step::ConvertQueries, slots);
  if (!schedule.getQueryInRegisters())
    return buffer;
  return tile::ReadOp::create(
      b,
      placement.getFragmentType(
          cast<tile::BufferType>(buffer.getType()).getTile()),
      buffer);
}

static Value loadFactor(IRBuilder &b, const Placement &placement, LoadOp op,
                        SequenceOp source) {
  ScheduleAttr schedule = placement.schedule;
  Step step = getFetchStep(op);
  if (step == Step::FetchQueries)
    return loadQueries(b, placement, op, source);
  bool isKeys = step == Step::FetchKeys;
  Value buffer =
      fetch(b, placement, op, source, step,
            isKeys ? schedule.getStages() + (schedule.getOverlap() &&
                                             isUsedAs(op, TileUse::Values))
                   : placement.target.pipeline.getValueStages(schedule));
  if (placement.target.pipeline.getBlockCopies())
    buffer.getDefiningOp()->setAttr(
        tile::kWaitPlaceAttrName,
        placement.getPlace(isKeys ? Step::AwaitKeys : Step::AwaitValues));
  if (!placement.roles.has(Role::Conversions))
    return buffer;
  return convert(b, placement, op, buffer,
                 isKeys ? Step::ConvertKeys : Step::ConvertValues,
                 schedule.getConvertedStages());
}

static Replacement lowerLoad(IRBuilder &b, const Placement &placement,
                             LoadOp op, Operands<LoadOp>) {
  auto whole = op.getSequence().getDefiningOp<SequenceOp>();
  if (llvm::none_of(op->getUses(), isFactor))
    return {{tile::LoadOp::create(b, placement.getFragmentType(op.getType()),
                                  whole, op.getRow())}};
  if (placement.schedule.getNaive())
    return {{tile::ViewOp::create(
        b, tile::ViewType::get(b.getContext(), op.getType()), whole,
        op.getRow())}};
  if (placement.problem.pieces == 1 || isUsedAs(op, TileUse::Numbers))
    return {{loadFactor(b, placement, op, whole)}};
  SmallVector<Value> pieces;
  for (int64_t piece : llvm::seq(placement.problem.pieces))
    pieces.push_back(loadFactor(b, placement, op, buildPiece(b, whole, piece)));
  return {pieces};
}

/// Builds `lhs * rhs + addend`, of which the last may be null.
static Value multiply(IRBuilder &b, const Placement &placement,
                      RankedTensorType result, Value lhs, Value rhs,
                      bool transposed, Value addend, Step start, Step await) {
  result = placement.getFragmentType(result);
  if (placement.schedule.getNaive())
    return tile::DotOp::create(b, result, lhs, rhs, addend, transposed);
  ScheduleAttr schedule = placement.schedule;
  Value pending = placement.place(
      start, tile::MmaOp::create(
                 b, tile::PendingType::get(b.getContext(), result), lhs, rhs,
                 addend, transposed, schedule.getBands(),
                 start == Step::StartScores ? schedule.getScoreStages() : 1));
  return placement.place(await, tile::AwaitOp::create(b, pending));
}

/// Returns `sum`, which is null or that of the terms before, as an addend.
static Value chain(IRBuilder &b, Value sum) {
  if (auto await = sum ? sum.getDefiningOp<tile::AwaitOp>() : nullptr)
    await->setAttr(tile::kChainedAttrName, b.getUnitAttr());
  return sum;
}

static StringRef getTensorName(Value tile) {
  auto source =
      tile.getDefiningOp<LoadOp>().getSequence().getDefiningOp<SequenceOp>();
  return source.getTensor().getDefiningOp<ArgumentOp>().getName();
}

static Value lowerScores(IRBuilder &b, const Placement &placement, ScoresOp op,
                         Operands<ScoresOp> operands) {
  // The terms have one order whichever tensor is on the left, so that all
  // kernels agree on a score to the last bit.
  bool isMirrored =
      getTensorName(op.getQueries()) < getTensorName(op.getKeys());
  Value sum;
  for (auto [lhs, rhs] : getTerms(operands.getKeys().size()))
    sum = multiply(b, placement, op.getType(),
                   operands.getQueries()[isMirrored ? rhs : lhs],
                   operands.getKeys()[isMirrored ? lhs : rhs],
                   /*transposed=*/true, chain(b, sum),
                   op->hasAttr(kAsWrittenAttrName) ? Step::AwaitScores
                                                   : Step::StartScores,
                   Step::AwaitScores);
  // The last term is the largest.
  if (operands.getKeys().size() > 1)
    sum.getDefiningOp<tile::AwaitOp>().getPending().getDefiningOp()->setAttr(
        tile::kShortSumsAttrName, b.getUnitAttr());
  return sum;
}

/// Tensor cores round their sums towards zero, and that would add up over a
/// long row. So the product of f32s starts from zero, and joins `partial`
/// after.
static Value accumulatePrecisely(IRBuilder &b, const Placement &placement,
                                 AccumulateOp op,
                                 Operands<AccumulateOp> operands) {
  SmallVector<Value> weights = operands.getWeights();
  if (placement.problem.pieces > 1)
    weights = splitIntoPieces(b, weights.front());
  Value sum;
  for (auto [lhs, rhs] : getTerms(weights.size()))
    sum = multiply(b, placement, op.getType(), weights[lhs],
                   operands.getValues()[rhs], /*transposed=*/false,
                   chain(b, sum), Step::StartOutput, Step::AwaitOutput);
  return arith::AddFOp::create(b, only(operands.getPartial()), sum,
                               arith::FastMathFlags::contract);
}

static Value lowerAccumulate(IRBuilder &b, const Placement &placement,
                             AccumulateOp op, Operands<AccumulateOp> operands) {
  if (placement.problem.isPrecise() && !placement.schedule.getNaive())
    return accumulatePrecisely(b, placement, op, operands);
  // Weights that are changed after the softmax are narrowed when its own are.
  if (auto narrow =
          only(operands.getWeights()).getDefiningOp<arith::TruncFOp>();
      narrow && narrow.getFastmath() == arith::FastMathFlags::afn)
    placement.place(Step::NarrowWeights, narrow);
  bool adds = !matchPattern(op.getPartial(), m_AnyZeroFloat());
  bool transposed = isFp8(op.getWeights().getType().getElementType()) &&
                    placement.roles.has(Role::Conversions);
  return multiply(b, placement, op.getType(), only(operands.getWeights()),
                  only(operands.getValues()), transposed,
                  adds ? only(operands.getPartial()) : Value(),
                  Step::StartOutput, Step::AwaitOutput);
}

/// Builds a read of a column of numbers as `layout`, or null if they are in no
/// buffer.
template <typename Op>
static Value readNumbers(IRBuilder &b, const Placement &placement, Op op,
                         Operands<Op> operands, const Layout &layout) {
  Value numbers = only(operands.getNumbers());
  if (!isa<tile::BufferType>(numbers.getType()))
    return {};
  bool isEarly =
      std::none_of(op->getBlock()->begin(), op->getIterator(),
                   [](Operation &each) { return isa<ScoresOp>(each); });
  auto read =
      tile::ReadOp::create(b, tile::getFragmentType(layout, b.getF32Type()),
                           numbers, 0, op.getColumn(), /*transposed=*/true);
  return placement.place(isEarly ? Step::ReadNumbers : Step::AwaitScores, read);
}

static Value lowerSpreadDown(IRBuilder &b, const Placement &placement,
                             SpreadDownOp op, Operands<SpreadDownOp> operands) {
  RankedTensorType type = placement.getFragmentType(op.getType());
  Value row = readNumbers(b, placement, op, operands,
                          tile::getLayout(type).reduce(kRowAxis));
  return row ? tile::BroadcastOp::create(b, type, row, kRowAxis) : Value();
}

static Value lowerPeek(IRBuilder &b, const Placement &placement, PeekOp op,
                       Operands<PeekOp> operands) {
  Layout everyone = {{},
                     {{placement.target.chip.lanes, {0, 0}}},
                     {{placement.getSoftmaxWarps(), {0, 0}}}};
  Value first = readNumbers(b, placement, op, operands, everyone);
  if (!first)
    return {};
  // The products need not wait for the read.
  return tile::AnyOp::create(
      b, placement.place(Step::PassTurn,
                         compare(b, arith::CmpFPredicate::UNE, first, 0)));
}

/// Returns the buffer of that type through which the stores of `roles` pass.
static Value getStaging(IRBuilder &b, tile::RolesOp roles,
                        tile::BufferType type) {
  for (auto other : roles->getBlock()->getOps<tile::AllocOp>())
    if (other.getType() == type &&
        llvm::all_of(other->getUsers(), llvm::IsaPred<tile::StoreOp>))
      return other;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToEnd(&roles.getBodies().front().front());
  tile::AwaitStoresOp::create(b);
  b.setInsertionPoint(roles);
  return tile::AllocOp::create(b, type);
}

static void lowerStore(IRBuilder &b, const Placement &placement, StoreOp op,
                       Operands<StoreOp> operands) {
  ScheduleAttr schedule = placement.schedule;
  RankedTensorType type = op.getTile().getType();
  Value staging;
  if (!schedule.getNaive() && schedule.getStaging() && type.getRank() == 2)
    staging = getStaging(b, op->getParentOfType<tile::RolesOp>(),
                         placement.target.unit.getBufferType(type.clone(
                             {schedule.getQueries(), schedule.getStaging()})));
  tile::StoreOp::create(b, only(operands.getTile()), op.getSequence(),
                        op.getRow(), staging);
}

void fa::populateProductPatterns(RewritePatternSet &patterns,
                                 const Placement &placement) {
  addLowering(patterns, placement, lowerLoad);
  addLowering(patterns, placement, lowerScores);
  addLowering(patterns, placement, lowerAccumulate);
  addLowering(patterns, placement, lowerSpreadDown);
  addLowering(patterns, placement, lowerPeek);
  addLowering(patterns, placement, lowerStore);
}
