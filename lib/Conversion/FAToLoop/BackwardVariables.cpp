//===- BackwardVariables.cpp - The further gradients ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A gradient is a sum over all the pairs that read an element. Where an index
// of the read is the sequence, the head or the row itself, blocks that differ
// in that cannot meet. Otherwise a team of blocks shares the tiles, and each of
// them, and each of its warps, adds to a copy of its own. The number of copies
// follows from the call's sizes alone, so that its bits do too.

#include "Backward.h"

#include "fa/Dialect/FA/Transforms/Entry.h"
#include "fa/Target/Emitter.h"

#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numbers>

using namespace mlir;
using namespace mlir::fa;

constexpr StringRef kCopies = "copies";
/// Teams grow until there are this many blocks, or their copies have this many
/// elements.
constexpr int64_t kEnoughBlocks = 512, kMostCopied = 1 << 24;

//===----------------------------------------------------------------------===//
// Sharing the work
//===----------------------------------------------------------------------===//

static Value getPosition(const VariableUse &use, unsigned argument) {
  return use.partial->getArgument(1 + argument);
}

/// Returns the size of a dimension whose index `matches`, or else 1.
static std::optional<Formula> findSize(const Variable &variable,
                                       const VariableUse &use,
                                       function_ref<bool(Value)> matches) {
  const Value *found = llvm::find_if(use.indices, matches);
  if (found == use.indices.end())
    return std::nullopt;
  return Formula::size(variable.gradient.name, found - use.indices.begin());
}

static std::optional<Formula>
findSize(const Variable &variable, const VariableUse &use, unsigned argument) {
  return findSize(variable, use, [&](Value index) {
    return index == getPosition(use, argument);
  });
}

/// A query's position will do for its row, unless sequences with different
/// shifts meet.
static std::optional<Formula> findRows(AttentionBackwardOp op,
                                       const Variable &variable,
                                       const VariableUse &use) {
  bool hasOneShift =
      op.getAlignment() == Alignment::TopLeft ||
      !(op.getQOffsets() || op.getQLengths() || op.getKvOffsets() ||
        op.getKvLengths()) ||
      (!use.broadcast && findSize(variable, use, kBatchArgument));
  return findSize(variable, use, [&](Value index) {
    if (auto row = index.getDefiningOp<IndexOp>())
      return row.getKind() == IndexKind::Row;
    return hasOneShift && index == getPosition(use, kQueryArgument);
  });
}

static Formula atLeastOne(const std::optional<Formula> &count) {
  return count ? max(*count, 1) : Formula(1);
}

VariableSums::VariableSums(AttentionBackwardOp op, const Variable &variable,
                           ScheduleAttr schedule, int64_t warps)
    : op(op), variable(variable), warps(warps) {
  const NamedOperand &gradient = variable.gradient;
  if (variable.uses.empty())
    isDistinct = !Guard();
  for (const VariableUse &use : variable.uses) {
    std::optional<Formula> rows = findRows(op, variable, use),
                           keys = findSize(variable, use, kKeyArgument);
    if (!rows || !keys)
      isDistinct = !Guard();
    else if (use.broadcast)
      isDistinct &= *rows > 1 && *keys > 1;
  }
  for (const VariableUse &use : variable.uses) {
    std::optional<Formula> rows = findRows(op, variable, use);
    if (rows)
      rows = Formula(isDistinct) * ceilDiv(*rows, schedule.getQueries());
    owners.push_back({atLeastOne(findSize(variable, use, kBatchArgument)),
                      atLeastOne(findSize(variable, use, kHeadArgument)),
                      atLeastOne(rows)});
  }
  if (variable.isSinks())
    owners.push_back({.heads = max(Formula::size(gradient.name, 0), 1)});
  if (owners.empty())
    return;
  Formula wanted = ceilDiv(min(getWorkCount(op, schedule), kEnoughBlocks),
                           owners.front().getCount());
  Formula elements = max(getElementCount(gradient) * getTeamCopies(), 1);
  teams = max(min(wanted, kMostCopied / elements), 1);
}

Formula VariableSums::getTeamCopies() const {
  return warps - Formula(isDistinct) * (warps - 1);
}

Formula VariableSums::getWorkspaceBytes(AttentionBackwardOp op,
                                        ArrayRef<VariableSums> all) {
  if (all.empty())
    return getColumnBytes(op);
  Formula most = 0;
  for (const VariableSums &each : all)
    most = max(most,
               getElementCount(each.variable.gradient) * each.getTeamCopies());
  return getColumnBytes(op) +
         max(most, min(most * kEnoughBlocks, kMostCopied)) * sizeof(float);
}

void VariableSums::addCopies(Storage &storage) const {
  storage.addSums(kCopies, getColumnBytes(op), teams * getTeamCopies(),
                  getElementCount(variable.gradient));
}

Formula VariableSums::getSpreadCount(size_t use) const {
  return owners[use].getCount() * teams;
}

Formula VariableSums::getElementwiseCount(int64_t threads) const {
  return ceilDiv(getElementCount(variable.gradient), threads);
}

//===----------------------------------------------------------------------===//
// Before and after
//===----------------------------------------------------------------------===//

/// Builds `body` for each element of `gradient`, each in a thread of its own.
static void forEachElement(IRBuilder &b, const NamedOperand &gradient,
                           int64_t threads, function_ref<void(Int)> body) {
  Formula count = getElementCount(gradient);
  Value thread = arith::IndexCastUIOp::create(
      b, b.getI32Type(), gpu::ThreadIdOp::create(b, gpu::Dimension::x));
  buildWorkLoop(b, Value(buildFormula(b, ceilDiv(count, threads))),
                [&](ArrayRef<Int> at) {
                  Int element = at[0] * threads + thread;
                  buildIf(b, element < buildFormula(b, count),
                          [&] { body(element); });
                });
}

static void storeFloat(IRBuilder &b, Value number, Value tensor,
                       ValueRange indices) {
  StoreRunOp::create(b, buildVector(b, number), tensor, indices);
}

void VariableSums::buildReset(BackwardBuilder builder, int64_t threads) const {
  IRBuilder &b = builder.b;
  addCopies(builder.storage);
  Value copies = builder.storage[kCopies];
  forEachElement(b, variable.gradient, threads, [&](Int element) {
    buildFor(b, element.like(0), HostTensor(copies).buildSize(b, 0), {},
             [&](Int copy, ValueRange) {
               storeFloat(b, buildFloat(b, b.getF32Type(), 0), copies,
                          {copy, element});
               return SmallVector<Value>();
             });
  });
}

/// Takes the copies several at a time, so that their loads wait together.
static Value addUp(IRBuilder &b, Value copies, Int element) {
  constexpr int64_t kAtOnce = 8;
  Int count = HostTensor(copies).buildSize(b, 0);
  Value zero = buildFloat(b, b.getF32Type(), 0);
  auto step = [&](Int trip, ValueRange sofar) -> SmallVector<Value> {
    Value sum = zero;
    for (int64_t offset : llvm::seq(kAtOnce)) {
      Int copy = trip * kAtOnce + offset;
      Value run =
          LoadRunOp::create(b, VectorType::get(1, b.getF32Type()), copies,
                            ValueRange{copy.min(count - 1), element});
      Value term = vector::ExtractOp::create(b, run, 0);
      sum = arith::AddFOp::create(b, sum, (copy < count).select(term, zero));
    }
    return {arith::AddFOp::create(b, sofar.front(), sum)};
  };
  Int trips = (count + (kAtOnce - 1)) / kAtOnce;
  return buildFor(b, count.like(0), trips, zero, step).getResult(0);
}

void VariableSums::buildCollect(BackwardBuilder builder, int64_t threads,
                                bool hasCopies) const {
  IRBuilder &b = builder.b;
  if (hasCopies)
    addCopies(builder.storage);
  Value gradient = builder.storage[variable.gradient.name];
  forEachElement(b, variable.gradient, threads, [&](Int element) {
    Value sum = hasCopies ? addUp(b, builder.storage[kCopies], element)
                          : buildFloat(b, b.getF32Type(), 0);
    sum = builder.times(sum,
                        builder.number(sum, std::ldexp(1, -builder.getLift())));
    SmallVector<Value> indices(variable.gradient.getType().getRank());
    for (size_t dim : llvm::reverse(llvm::seq(indices.size()))) {
      Int size = buildFormula(b, HostTensor(gradient).getSize(dim));
      indices[dim] = element % size;
      element = element / size;
    }
    storeFloat(b, sum, gradient, indices);
  });
}

//===----------------------------------------------------------------------===//
// Spreading
//===----------------------------------------------------------------------===//

/// Builds `body` for `first`, `first + step` and so on below `end`. It also
/// gets the number of the trip.
static void forEvery(IRBuilder &b, Int first, Int end, Int step,
                     function_ref<void(Int, Int)> body) {
  Int trips = ((end - first).max(0) + step - 1) / step;
  buildFor(b, first.like(0), trips, {}, [&](Int trip, ValueRange) {
    body(trip * step + first, trip);
    return SmallVector<Value>();
  });
}

static bool dependsOnKey(const VariableUse &use) {
  SetVector<Operation *> byKey;
  Value key = getPosition(use, kKeyArgument);
  for (Value source : {key, Value(use.partial->getArgument(0))})
    getForwardSlice(source, &byKey);
  return llvm::any_of(use.indices, [&](Value index) {
    return index == key || byKey.contains(index.getDefiningOp());
  });
}

namespace {
/// What one block adds to its copies of `gradient`.
struct Spreader : BackwardBuilder {
  /// Builds the number of the element that `use` reads, or -1.
  Value findElement(const VariableUse &use, const Intervals &values) const {
    Int isInside = Int::constant(b, 1, 1), element = Int::constant(b, 0);
    for (auto [dim, given] : llvm::enumerate(use.indices)) {
      Int size = buildFormula(b, Formula::size(gradient, dim));
      Int index = values[given].first;
      if (use.broadcast)
        index = (size == 1).select(index.like(0), index);
      isInside = isInside & Value(arith::CmpIOp::create(
                                b, arith::CmpIPredicate::ult, index, size));
      element = element * size + index;
    }
    return isInside.select(element, element.like(-1));
  }

  /// Rows past the sequence's end have terms too, which may be anything.
  void add(const QueryTile &tile, const VariableUse &use, Value terms,
           Value scores, Int key) const {
    auto find = [&](Value score, const Place &place) -> Value {
      Value element =
          findElement(use, Intervals(b, *use.partial, place, score));
      Int exists = place.row.first < tile.getLength();
      return exists.select(element, key.like(-1));
    };
    buildPairwise(b,
                  ScatterAddOp::create(b, terms, scores, storage[kCopies], copy,
                                       isDistinct),
                  find, [&](Int row, Int column) {
                    return tile.getElementPlace(row, column, key);
                  });
  }

  /// Where a whole row reads one element, its terms are summed first.
  void addPairs(const QueryTile &tile, const VariableUse &use) const {
    Type column = tiling.getColumnType();
    bool byKey = dependsOnKey(use);
    auto step = [&](const Pairs &pairs, Int key, Value,
                    ValueRange sum) -> SmallVector<Value> {
      Value terms = getSlopes(pairs, getWeights(pairs, *use.partial).second);
      if (!byKey)
        return {arith::AddFOp::create(b, sum.front(),
                                      RowSumOp::create(b, column, terms))};
      add(tile, use, terms, scale(pairs.dots), key);
      return {};
    };
    ValueRange sum = forEachKeyTile(
        tile, SmallVector<Value>(!byKey, buildFloat(b, column, 0)), step);
    if (!byKey)
      add(tile, use, sum.front(), sum.front(), tile.row.like(0));
  }

  /// A sink's weight has a value of 0. In a row that is padding it is the only
  /// one, and so has the gradient of the LSE.
  Value getSinkTerm(Int batch, Int head, const Span &queries, Int row) const {
    // A tile's reads of the workspace are not checked.
    SmallVector<Value> at =
        locate(batch, head, queries, row.min(queries.length - 1));
    auto read = [&](StringRef tensor) -> Value {
      return ReadOp::create(b, b.getF32Type(), storage[tensor], at);
    };
    Value sinks = storage["sinks"];
    Value sink = convertFloat(
        b, ReadOp::create(b, getElementTypeOrSelf(sinks), sinks, Value(head)),
        b.getF32Type());
    Value exponent = minus(sink, read(kOrigins));
    exponent = times(exponent, number(sink, std::numbers::log2e));
    Value weight = hasFactors()
                       ? times(math::Exp2Op::create(b, exponent), read(kLogs))
                       : math::Exp2Op::create(b, minus(exponent, read(kLogs)));
    Value mean = read(kMeans), zero = number(sink, 0);
    if (op.getQLengths()) {
      Int isReal = row < storage.getQueryLength(batch, queries);
      mean = isReal.select(mean, op.getLseGrad() ? minus(zero, read("lse_grad"))
                                                 : zero);
    }
    Value term = zeroWhere(b, weight, 0, times(weight, minus(zero, mean)));
    return (row < queries.length).select(term, zero);
  }

  /// Each element of a tile stands for one row.
  void addSinks(Int batch, Int head, const Span &queries, Int first) const {
    Type f32 = b.getF32Type();
    int64_t columns = schedule.getKeys();
    Value zeros = buildFloat(b, tiling.getTileType(columns, f32), 0);
    Value terms = buildElementwise(
        b, ModifyOp::create(b, zeros), f32, [&](Int row, Int column) {
          return getSinkTerm(batch, head, queries,
                             row * columns + column + first);
        });
    Value sums = RowSumOp::create(b, tiling.getColumnType(), terms);
    buildElementwise(
        b,
        ScatterAddOp::create(b, sums, sums, storage[kCopies], copy, isDistinct),
        f32, [&](Int, Int) -> Value { return head; });
  }

  StringRef gradient;
  Value copy, isDistinct;
};
} // namespace

void VariableSums::buildSpread(BackwardBuilder builder, size_t use) const {
  addCopies(builder.storage);
  IRBuilder &b = builder.b;
  const Storage &storage = builder.storage;
  ScheduleAttr schedule = builder.schedule;
  MaskAnalysis mask(builder.op.getMask());
  int64_t rows =
      schedule.getQueries() * (variable.isSinks() ? schedule.getKeys() : 1);
  Int batches = buildFormula(b, owners[use].batches);
  Int heads = buildFormula(b, owners[use].heads);
  Int tiles = buildFormula(b, owners[use].tiles);
  Int size = buildFormula(b, teams);

  buildWorkLoop(b, {batches, heads, tiles, size}, [&](ArrayRef<Int> at) {
    Int copy = at[3] * buildFormula(b, getTeamCopies());
    Spreader spreader = {builder, variable.gradient.name, copy,
                         buildFormula(b, Formula(isDistinct)) > 0};
    Int allHeads = storage.getHeads("q"), zero = copy.like(0);
    auto addSequence = [&](Int batch, Int batchTrip) {
      Span queries = storage.getQueries(batch, batch.like(1));
      Int count = (queries.length + (rows - 1)) / rows;
      Int own = (count + tiles - 1) / tiles % size;
      forEvery(b, at[1], allHeads, heads, [&](Int head, Int headTrip) {
        // The team deals out the tiles of one head after those of the last.
        Int line = batchTrip * ((allHeads + heads - 1) / heads) + headTrip;
        Int turn = (at[3] + size - line % size * own % size) % size;
        forEvery(
            b, turn * tiles + at[2], count, size * tiles, [&](Int tile, Int) {
              if (variable.isSinks())
                return spreader.addSinks(batch, head, queries, tile * rows);
              spreader.addPairs({b,
                                 op,
                                 mask,
                                 storage,
                                 schedule,
                                 {batch, head, tile, zero, zero},
                                 queries},
                                variable.uses[use]);
            });
      });
    };
    forEvery(b, at[0], storage.getBatchSize(), batches, addSequence);
  });
}
