//===- ReadRanges.cpp - The bounds of a box of a tensor -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CapturedTensor.h"

#include "fa/Analysis/Intervals.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;

namespace {
/// The lanes of a warp scan a box together, along its last dimension that may
/// have more than one index. They take chunks where the rows are made of such.
class BoxScan {
public:
  /// `box` has the first indices and then the last. With one of `lanes`, each
  /// lane scans by itself.
  BoxScan(IRBuilder &b, const Thread &thread, ReadRangeOp op, ValueRange box,
          int64_t lanes)
      : b(b), thread(thread), op(op),
        tensor(b, thread, op.getTensor(), op.getBroadcast()), lanes(lanes),
        isInside(Int::constant(b, 1, 1)), count(Int::constant(b, 1, 64)) {
    size_t rank = box.size() / 2;
    for (auto [dim, low, high] :
         llvm::enumerate(box.take_front(rank), box.take_back(rank))) {
      isInside = isInside & tensor.has(dim, low);
      isInside = isInside & tensor.has(dim, high);
      firsts.push_back(tensor.clamp(dim, low));
      lasts.push_back(tensor.clamp(dim, high));
      count = (count * (lasts.back() - firsts.back() + 1).max(0).widen())
                  .min(kMaxElements + 1);
      if (op.getFirst()[dim] != op.getLast()[dim])
        rowDim = std::exchange(laneDim, dim);
    }
  }

  /// Builds whether a lane is quicker by itself than in its turn.
  Int isSmall() const { return count <= (isLine() ? 256 : 16); }

  ValueRange build() {
    Interval everything = getEverything(b, op.getLeast().getType());
    auto bound = [&] {
      Ends ends = scan({everything.last, everything.first});
      for (int64_t mask = 1; mask < lanes; mask *= 2)
        ends = include(ends, exchange(ends[0], mask), exchange(ends[1], mask));
      Value zero = Int(b, ends[0]).like(0);
      return include(ends, isInside.select(ends[0], zero),
                     isInside.select(ends[1], zero));
    };
    return buildIf(b, count <= kMaxElements,
                   Ends{everything.first, everything.last}, bound)
        .getResults();
  }

private:
  static constexpr int64_t kMaxElements = 1 << 16;
  using Ends = SmallVector<Value>;

  Value read(ValueRange indices) const {
    Int element(b, tensor.read(indices));
    return op.getMagnitudes() ? element & llvm::maxIntN(element.getBits())
                              : element;
  }

  Ends include(ValueRange ends, Value least, Value most) const {
    Interval hull =
        getHull({{b, ends[0]}, {b, ends[1]}}, {{b, least}, {b, most}});
    return {hull.first, hull.last};
  }

  Value exchange(Value own, int64_t mask) const {
    unsigned bits = Int(b, own).getBits();
    Value other = gpu::ShuffleOp::create(
                      b, Int(b, own).resize(std::max(bits, 32U)),
                      static_cast<int32_t>(mask),
                      static_cast<int32_t>(thread.lanes), gpu::ShuffleMode::XOR)
                      .getShuffleResult();
    return Int(b, other).resize(bits);
  }

  bool isLine() const { return laneDim && !rowDim; }
  bool isWorkspace() const {
    return !!op.getTensor().getDefiningOp<ArgumentOp>().getWorkspace();
  }

  Ends scan(const Ends &none) {
    SmallVector<Value> indices(firsts.begin(), firsts.end());
    auto inElements = [&] {
      return scan(0, laneDim.value_or(0), indices, none,
                  [&](ValueRange ends) { return scanLine(indices, ends); });
    };
    int64_t bytes = getBytes(tensor.getElementType()),
            width = SwizzledLayout::kChunkBytes / bytes;
    if (!laneDim || *laneDim + 1 != indices.size() || bytes > 4 ||
        (lanes == 1 && !isLine()) || op.getMagnitudes() || isWorkspace())
      return inElements();
    Int hasChunks = tensor.isMadeOfRuns(width);
    hasChunks = hasChunks & ((firsts.back() | (lasts.back() + 1)) % width == 0);
    auto inChunks = [&] {
      return scan(
          0, rowDim.value_or(*laneDim), indices, none,
          [&](ValueRange ends) { return scanChunks(indices, width, ends); });
    };
    return buildIf(b, hasChunks, inChunks, inElements).getResults();
  }

  /// Builds loops over the dimensions from `dim` up to `end` around `body`.
  Ends scan(size_t dim, size_t end, SmallVectorImpl<Value> &indices,
            ValueRange ends, function_ref<Ends(ValueRange)> body) {
    if (dim == end)
      return body(ends);
    return buildFor(b, firsts[dim], lasts[dim] + 1, ends,
                    [&](Int index, ValueRange sofar) {
                      indices[dim] = index;
                      return scan(dim + 1, end, indices, sofar, body);
                    })
        .getResults();
  }

  /// A bool is surely true only if its byte is odd, which errs on the safe
  /// side.
  Ends includeChunk(Ends ends, Value chunk) const {
    Type element = tensor.getElementType();
    if (!element.isInteger(1)) {
      for (Value each :
           vector::ToElementsOp::create(b, castVector(b, chunk, element))
               .getResults())
        ends = include(ends, each, each);
      return ends;
    }
    constexpr int64_t kTrues = 0x01010101;
    Int all = Int::constant(b, kTrues), any = all.like(0);
    for (Value word : vector::ToElementsOp::create(b, chunk).getResults()) {
      all = all & word;
      any = any | word;
    }
    Int isAll = all == kTrues;
    return include(ends, isAll, ~(any == 0));
  }

  /// Scans the chunks of the box's rows, as if those lay end to end.
  Ends scanChunks(SmallVector<Value> indices, int64_t width, ValueRange ends) {
    Int inRow = ((lasts.back() + 1 - firsts.back()) / width).max(1);
    Int total =
        rowDim ? inRow * (lasts[*rowDim] + 1 - firsts[*rowDim]).max(1) : inRow;
    int64_t step = lanes == 1 ? 16 : (rowDim ? 8 : 2) * lanes;
    auto scanSome = [&](Int trip, ValueRange sofar) {
      SmallVector<Value> chunks;
      for (int64_t offset = 0; offset < step; offset += lanes) {
        Int chunk = (trip * step + offset + getLane()).min(total - 1);
        if (rowDim)
          indices[*rowDim] = chunk / inRow + firsts[*rowDim];
        indices.back() =
            (rowDim ? chunk % inRow : chunk) * width + firsts.back();
        chunks.push_back(
            thread.emitter.load(b, Space::Global, tensor.locate(indices),
                                VectorType::get(4, b.getI32Type())));
      }
      Ends next = sofar;
      for (Value chunk : chunks)
        next = includeChunk(next, chunk);
      return next;
    };
    // An empty tensor has no row to load from.
    Int trips = isEmpty().select(total.like(0), (total + (step - 1)) / step);
    return buildFor(b, total.like(0), trips, ends, scanSome).getResults();
  }

  Int getLane() const {
    return lanes > 1 ? Int(b, thread.lane) : Int::constant(b, 0);
  }

  Int isEmpty() const {
    Int hasAll = Int::constant(b, 1, 1);
    for (auto [dim, first] : llvm::enumerate(firsts))
      hasAll = hasAll & tensor.has(dim, first);
    return ~hasAll;
  }

  Ends scanLine(SmallVectorImpl<Value> &indices, ValueRange ends) {
    if (!laneDim) {
      Value only = read(indices);
      return include(ends, only, only);
    }
    Int first = firsts[*laneDim], span = (lasts[*laneDim] - first).max(0);
    // A mask asks about one tile, but the workspace is scanned in long runs.
    int64_t step = (isWorkspace() || (lanes == 1 && isLine()) ? 16 : 4) * lanes;
    Int lane = getLane();
    return buildFor(b, first.like(0), span / step + 1, ends,
                    [&](Int trip, ValueRange sofar) {
                      Ends next = sofar;
                      for (int64_t offset = 0; offset < step; offset += lanes) {
                        indices[*laneDim] =
                            (trip * step + offset + lane).min(span) + first;
                        Value element = read(indices);
                        next = include(next, element, element);
                      }
                      return next;
                    })
        .getResults();
  }

  IRBuilder &b;
  const Thread &thread;
  mutable ReadRangeOp op;
  CapturedTensor tensor;
  int64_t lanes;
  Int isInside, count;
  SmallVector<Int> firsts, lasts;
  /// The last dimension that may have several indices, and the one before.
  std::optional<size_t> laneDim, rowDim;
};
} // namespace

/// Has the warp scan each lane's box, but not one that the lane before has too.
static SmallVector<Value> scanInTurns(IRBuilder &b, const Thread &thread,
                                      ReadRangeOp op, ValueRange own) {
  Int lane(b, thread.lane), isNew = lane == 0;
  for (Value index : own)
    isNew =
        isNew |
        Value(~(readLane(b, thread, {b, index}, (lane - 1).max(0)) == index));
  // The turns are counted, so that the loop need not visit the other lanes.
  Int turn = sumUpToLane(b, thread, isNew.select(lane.like(1), lane.like(0)));
  Int turns = readLane(b, thread, turn, lane.like(thread.lanes - 1));
  Interval everything = getEverything(b, op.getLeast().getType());
  auto serve = [&](Int index, ValueRange ends) -> SmallVector<Value> {
    Int isEarlier = turn <= index;
    Int owner = readLane(
        b, thread,
        sumUpToLane(b, thread, isEarlier.select(lane.like(1), lane.like(0))),
        lane.like(thread.lanes - 1));
    auto box = llvm::map_to_vector(own, [&](Value each) -> Value {
      return readLane(b, thread, {b, each}, owner);
    });
    ValueRange found = BoxScan(b, thread, op, box, thread.lanes).build();
    return {isEarlier.select(ends[0], found[0]),
            isEarlier.select(ends[1], found[1])};
  };
  return buildFor(b, lane.like(0), turns,
                  {Value(everything.first), Value(everything.last)}, serve)
      .getResults();
}

static Replacement lowerReadRange(IRBuilder &b, const Thread &thread,
                                  ReadRangeOp op, Operands<ReadRangeOp>) {
  SmallVector<Value> box = op.getFirst();
  llvm::append_range(box, op.getLast());
  bool isByLane = op->hasAttr(kByLaneAttrName);
  BoxScan scan(b, thread, op, box,
               op.getAlone() || isByLane ? 1 : thread.lanes);
  auto direct = [&]() -> SmallVector<Value> { return scan.build(); };
  auto inTurns = [&] { return scanInTurns(b, thread, op, box); };
  SmallVector<Value> ends =
      isByLane
          ? buildIf(b, thread.emitter.any(b, ~scan.isSmall()), inTurns, direct)
                .getResults()
          : direct();
  return {{ends[0]}, {ends[1]}};
}

void fa::populateReadRangePatterns(RewritePatternSet &patterns,
                                   const Thread &thread) {
  addLowering(patterns, thread, lowerReadRange);
}
