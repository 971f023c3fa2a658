//===- Problem.cpp - What schedules know of an op -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Schedule/Problem.h"

#include "fa/Analysis/Loops.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Math/IR/Math.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;

//===----------------------------------------------------------------------===//
// From a description
//===----------------------------------------------------------------------===//

Formula fa::getPagedCapacity() {
  return Formula::size("page_table", 1) * Formula::size("k", kRowDim) *
         min(Formula::size("k", kBatchDim), 1);
}

template <typename Op>
static CallSizes getSizes(Op op) {
  Formula batch = getBatchSize(op).getFormula();
  CallSizes sizes = {batch, Formula::size("q", kHeadDim),
                     Formula::size("q", kRowDim), Formula::size("k", kRowDim)};
  Formula allQueries = Formula::size("q", 0), allKeys = Formula::size("k", 0);
  if (op.getQOffsets()) {
    sizes.heads = Formula::size("q", 1);
    sizes.queries = ceilDiv(allQueries, batch);
  }
  if (op.getKvOffsets())
    sizes.keys = ceilDiv(allKeys, batch);
  if (op.getPageTable()) {
    sizes.keys = getPagedCapacity();
    sizes.pageSize = Formula::size("k", kRowDim);
  }
  sizes.mostQueries = op.getQOffsets() ? allQueries + 1 - batch : sizes.queries;
  sizes.mostKeys = op.getKvOffsets() ? allKeys : sizes.keys;
  return sizes;
}

CallSizes fa::getCallSizes(AttentionOp op) { return getSizes(op); }

static int64_t countKeyWords(AttentionOp op) {
  int64_t words = 0;
  for (Region &region : op->getRegions()) {
    if (region.empty())
      continue;
    SetVector<Operation *> byKey;
    getForwardSlice(region.getArguments().back(), &byKey);
    for (ReadOp read : region.getOps<ReadOp>()) {
      int64_t bytes = getBytes(read.getType());
      bool mayVaryByRow =
          &region == &op.getScore() || read.getIndices().size() > 2;
      if (byKey.contains(read))
        words += bytes > 4 || (bytes == 4 && mayVaryByRow) ? 2 : 1;
    }
  }
  return words;
}

/// A divisor that is no constant is taken to be the usual one.
static int64_t findMaskBlock(Region &mask) {
  constexpr int64_t kUsualBlock = 128;
  int64_t block = 0;
  for (ReadOp read : mask.getOps<ReadOp>()) {
    for (Value index : read.getIndices()) {
      Operation *op = index.getDefiningOp();
      bool shifts = isa_and_present<arith::ShRSIOp, arith::ShRUIOp>(op);
      if (!shifts &&
          !isa_and_present<arith::FloorDivSIOp, arith::DivSIOp, arith::DivUIOp>(
              op))
        continue;
      if (op->getOperand(0) == mask.getArgument(kBatchArgument) ||
          op->getOperand(0) == mask.getArgument(kHeadArgument))
        continue;
      int64_t size = kUsualBlock;
      if (APInt known; matchPattern(op->getOperand(1), m_ConstantInt(&known)))
        size = shifts ? int64_t{1} << known.getLimitedValue(30)
                      : known.getSExtValue();
      block = std::gcd(block, size);
    }
  }
  return block;
}

/// Returns what both passes have of a problem.
template <typename Op>
static Problem describe(Op op, const MaskAnalysis &mask, Type output) {
  auto getHeads = [](Value tensor) {
    return cast<ShapedType>(tensor.getType()).getShape().drop_back().back();
  };
  int64_t heads = getHeads(op.getQuery()), keyHeads = getHeads(op.getKey());
  return {.depth = op.getDepth(),
          .valueDepth = op.getValueDepth(),
          .input = op.getInputType(),
          .cache = getElementTypeOrSelf(op.getKey()),
          .output = output,
          .group = heads > 0 && keyHeads > 0 ? heads / keyHeads : 1,
          .gathers = op.getKvOffsets() || op.getKvLengths(),
          .ragged = !!op.getQOffsets(),
          .triangular = mask.isTriangular(),
          .banded = mask.isBanded(),
          .listed =
              !mask.isClosedForm() || mask.readsData() || op.getQLengths(),
          .unsolved = !mask.isClosedForm(),
          .masksByHead = mask.dependsOnHead(),
          .scored = !op.getScore().empty() || op.getDropout(),
          .sizes = getSizes(op)};
}

bool fa::canCopy(AttentionOpInterface op, Value tensor) {
  return llvm::none_of(tensor.getUsers(), [&](Operation *user) {
    return op->isProperAncestor(user);
  });
}

/// Pads the depths whose rows are no whole chunks, to whole sectors of memory.
static Problem pad(Problem problem) {
  int64_t chunk = SwizzledLayout::kChunkBytes / getBytes(problem.cache);
  for (int64_t *depth : {&problem.depth, &problem.valueDepth})
    if (*depth % chunk != 0)
      *depth = roundUp(*depth, 2 * chunk);
  return problem;
}

/// Returns the problem of the cheapest copies that tiled kernels can take,
/// which are mostly none. If there are no such, it returns `given`.
static Problem adapt(const Target &target, AttentionOpInterface op,
                     Problem given) {
  SmallVector<Problem, 0> forms = {given};
  if (isFp8(op.getInputType()) && canCopy(op, op.getQuery())) {
    forms.push_back(given);
    forms.back().input = Float16Type::get(op.getContext());
    forms.back().widensQueries = false;
  }
  SmallVector<NamedOperand> tensors = op.getNamedOperands();
  if (llvm::all_of(tensors, [&](const NamedOperand &each) {
        return !llvm::is_contained({"q", "k", "v", "out", "out_grad"},
                                   each.name) ||
               canCopy(op, each.value);
      })) {
    if (isFp8(given.cache)) {
      forms.push_back(forms.back());
      forms.back().cache = forms.back().input;
    } else if (given.input.isF32() && !target.chip.multipliesF32) {
      forms.back().splitFactors();
    }
    llvm::transform(forms, forms.begin(), pad);
  }
  auto *tiled = llvm::find_if(forms, [&](const Problem &form) {
    return !target.unit.whyNotTiled(form);
  });
  return tiled == forms.end() ? given : *tiled;
}

Problem fa::getProblem(const Target &target, AttentionBackwardOp op,
                       const MaskAnalysis &mask) {
  return adapt(target, op, describe(op, mask, op.getGradType()));
}

Problem fa::getProblem(const Target &target, AttentionOp op,
                       const MaskAnalysis &mask) {
  Problem problem = describe(op, mask, op.getOutputType());
  problem.maskBlock = findMaskBlock(op.getMask());
  problem.keyWords = countKeyWords(op);
  problem.capped =
      !op.getScore().empty() && !op.getScore().getOps<math::TanhOp>().empty();
  problem.splits = static_cast<int64_t>(op.getSplits().value_or(0));
  problem.batchInvariant = op.getBatchInvariant();
  // The error of such sums is far below that of rounding the weights to FP8,
  // but an LSE would show it.
  if (isFp8(problem.input) && op.getLse() && target.chip.sumsFp8Roughly)
    problem.widenQueries();
  return adapt(target, op, problem);
}

//===----------------------------------------------------------------------===//
// From a kernel
//===----------------------------------------------------------------------===//

static int64_t getColumns(Value tile) {
  return cast<ShapedType>(tile.getType()).getShape().back();
}

static SequenceOp getSource(Value tile) {
  auto load = tile.getDefiningOp<LoadOp>();
  return load ? load.getSequence().getDefiningOp<SequenceOp>() : nullptr;
}

/// Returns the depth of the tensor that `tile` comes from, which it may pad.
static int64_t getTensorDepth(Value tile) {
  SequenceOp source = getSource(tile);
  return getColumns(source ? source.getTensor() : tile);
}

/// Returns whether `op` adds to what an earlier product of its trip gave.
static bool continuesSum(AccumulateOp op) {
  auto rescale = op.getPartial().getDefiningOp<RescaleOp>();
  return (rescale ? rescale.getPartial() : op.getPartial())
      .getDefiningOp<AccumulateOp>();
}

static LoopTiles readTiles(Operation *kernel) {
  LoopTiles tiles;
  kernel->walk([&](LoadOp op) {
    if (isUsedAs(op, TileUse::Queries))
      tiles.queries.push_back(getColumns(op));
    if (isUsedAs(op, TileUse::Keys)) {
      tiles.keys.push_back(getColumns(op));
      tiles.reused.push_back(isUsedAs(op, TileUse::Values));
    } else if (isUsedAs(op, TileUse::Values)) {
      tiles.values.push_back(getColumns(op));
    } else if (isUsedAs(op, TileUse::Numbers)) {
      tiles.numbers.push_back(getColumns(op));
    }
  });
  kernel->walk([&](AddProductOp op) {
    tiles.parts.push_back(getColumns(op.getSums()));
  });
  kernel->walk([&](DelegateOp) { tiles.delegates = true; });
  kernel->walk([&](ScoresOp) { ++tiles.scores; });
  kernel->walk([&](AccumulateOp op) {
    ++tiles.weights;
    if (!continuesSum(op))
      tiles.sums.push_back(getColumns(op));
  });
  kernel->walk([&](StoreOp op) {
    if (op.getTile().getType().getRank() == 2)
      tiles.stores.push_back(getElementTypeOrSelf(op.getTile()));
  });
  return tiles;
}

Problem fa::readProblem(const Target &target, Operation *kernel) {
  // Without products, any type that a matrix unit takes will do.
  Builder b(kernel);
  Problem problem = {.input = b.getF16Type(),
                     .cache = b.getF16Type(),
                     .output = b.getF32Type(),
                     .group = 1,
                     .tiles = readTiles(kernel)};
  Type weights;
  kernel->walk([&](AccumulateOp op) {
    problem.input = weights = getElementTypeOrSelf(op.getWeights());
    problem.cache = getElementTypeOrSelf(op.getValues());
    int64_t used = getColumns(op) * static_cast<int64_t>(op.getBands());
    problem.valueDepth = std::max(
        problem.valueDepth, std::min(used, getTensorDepth(op.getValues())));
    SequenceOp source = getSource(op.getValues());
    problem.gathers |= source && source.getLength();
  });
  kernel->walk([&](ScoresOp op) {
    problem.input = getElementTypeOrSelf(op.getQueries());
    problem.cache = getElementTypeOrSelf(op.getKeys());
    problem.depth = std::max(problem.depth, getTensorDepth(op.getQueries()));
  });
  kernel->walk([&](SequenceOp op) {
    problem.group = std::max<int64_t>(problem.group, op.getHeads());
  });
  // The merge of a cluster takes memory for all that it stores.
  kernel->walk([&](SplitKReduceScatterOp op) {
    Value tensor = op.getOutput().getDefiningOp<SequenceOp>().getTensor();
    problem.valueDepth = std::max(problem.valueDepth, getColumns(tensor));
  });
  for (Type element : problem.tiles->stores)
    if (getBytes(element) < getBytes(problem.output))
      problem.output = element;
  if (isFp8(problem.input) && weights && weights.isF16() &&
      target.chip.sumsFp8Roughly)
    problem.widenQueries();
  // Only the plans of ops make the copies that hold the pieces.
  if (problem.input.isF32() && !target.chip.multipliesF32 &&
      !isa<KernelOp>(kernel))
    problem.splitFactors();
  return problem;
}
