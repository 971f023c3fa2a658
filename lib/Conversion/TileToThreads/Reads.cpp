//===- Reads.cpp - Reads of the tensors that regions capture --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Thread.h"

#include "fa/Analysis/Intervals.h"
#include "fa/Dialect/FA/IR/Parameters.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;

namespace {
class CapturedTensor {
public:
  CapturedTensor(IRBuilder &b, const Thread &thread, Value tensor,
                 bool broadcast)
      : b(b), emitter(thread.emitter), host(tensor),
        element(getSignlessElement(tensor.getType())),
        address(buildFormula(b, host.getAddress(), 64)), broadcast(broadcast) {
    constexpr int64_t kEndless = std::numeric_limits<int32_t>::max();
    auto type = cast<RankedTensorType>(tensor.getType());
    for (auto [dim, known] : llvm::enumerate(type.getShape())) {
      Int size = ShapedType::isStatic(known)
                     ? Int::constant(b, std::min(known, kEndless))
                     : buildFormula(b, min(host.getSize(dim), kEndless));
      sizes.push_back(size);
      Int endless = size.like(kEndless);
      limits.push_back(broadcast ? (size == 1).select(endless, size) : size);
    }
  }

  /// Builds whether `index` lies inside dimension `dim`.
  Int has(size_t dim, Value index) const {
    return {b, arith::CmpIOp::create(b, arith::CmpIPredicate::ult, index,
                                     limits[dim])};
  }
  /// Builds the index of the element that is nearest to `index`.
  Int clamp(size_t dim, Value index) const {
    return Int(b, index).min(sizes[dim] - 1).max(0);
  }

  Value read(ValueRange indices) const {
    Int isInside = Int::constant(b, 1, 1), at = address;
    for (auto [dim, index] : llvm::enumerate(indices)) {
      isInside = isInside & has(dim, index);
      // A dimension of size 1 has the stride 0, unless it is taken as
      // contiguous.
      at = at + host.buildOffset(b, dim,
                                 host.isContiguous(dim) && broadcast
                                     ? clamp(dim, index)
                                     : Int(b, index));
    }
    Int bits(b, emitter.loadIf(b, isInside, at, 8 * getBytes(element)));
    if (element.isInteger(1))
      return ~(bits == 0);
    return b.createOrFold<arith::BitcastOp>(element, bits);
  }

  /// Reads with no check, at a distance from `origin`. The back ends find that
  /// distance to be a constant, so a fragment's elements share one address.
  Value readNear(ValueRange origin, ValueRange indices) const {
    Int at = address;
    for (auto [dim, first, index] : llvm::enumerate(origin, indices)) {
      Int steps = (Int(b, index) - first).resize(64);
      steps = steps + Int(b, first).widen();
      at = at + host.buildOffset(b, dim, Int::constant(b, 1)) * steps;
    }
    return emitter.load(b, Space::Global, at, element);
  }

private:
  IRBuilder &b;
  const Emitter &emitter;
  HostTensor host;
  Type element;
  Int address;
  bool broadcast;
  SmallVector<Int> sizes, limits;
};

/// The lanes of a warp scan a box together, along its last dimension that may
/// have more than one index.
class BoxScan {
public:
  BoxScan(IRBuilder &b, const Thread &thread, ReadRangeOp op)
      : b(b), thread(thread), op(op),
        tensor(b, thread, op.getTensor(), op.getBroadcast()),
        lanes(op.getAlone() ? 1 : thread.lanes) {}

  ValueRange build() {
    Int isInside = Int::constant(b, 1, 1), count = Int::constant(b, 1, 64);
    for (auto [dim, low, high] : llvm::enumerate(op.getFirst(), op.getLast())) {
      isInside = isInside & tensor.has(dim, low);
      isInside = isInside & tensor.has(dim, high);
      firsts.push_back(tensor.clamp(dim, low));
      lasts.push_back(tensor.clamp(dim, high));
      count = (count * (lasts.back() - firsts.back() + 1).max(0).widen())
                  .min(kMaxElements + 1);
      if (low != high)
        laneDim = dim;
    }
    Interval everything = getEverything(b, op.getLeast().getType());
    auto bound = [&] {
      SmallVector<Value> indices(firsts.begin(), firsts.end());
      Ends ends = scan(0, indices, Ends{everything.last, everything.first});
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

  Ends scan(size_t dim, SmallVectorImpl<Value> &indices, ValueRange ends) {
    if (dim == laneDim)
      return scanLine(indices, ends);
    return buildFor(b, firsts[dim], lasts[dim] + 1, ends,
                    [&](Int index, ValueRange sofar) {
                      indices[dim] = index;
                      return scan(dim + 1, indices, sofar);
                    })
        .getResults();
  }

  Ends scanLine(SmallVectorImpl<Value> &indices, ValueRange ends) {
    if (indices.empty()) {
      Value only = read({});
      return include(ends, only, only);
    }
    Int first = firsts[laneDim], span = (lasts[laneDim] - first).max(0);
    // A mask asks about one tile, but the workspace is scanned in long runs.
    bool isLong = !!op.getTensor().getDefiningOp<ArgumentOp>().getWorkspace();
    int64_t step = (isLong ? 16 : 4) * lanes;
    Int lane = lanes > 1 ? Int(b, thread.lane) : first.like(0);
    return buildFor(b, first.like(0), span / step + 1, ends,
                    [&](Int trip, ValueRange sofar) {
                      Ends next = sofar;
                      for (int64_t offset = 0; offset < step; offset += lanes) {
                        indices[laneDim] =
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
  SmallVector<Int> firsts, lasts;
  size_t laneDim = 0;
};
} // namespace

static Value lowerRead(IRBuilder &b, const Thread &thread, ReadOp op,
                       Operands<ReadOp>) {
  return CapturedTensor(b, thread, op.getTensor(), op.getBroadcast())
      .read(op.getIndices());
}

static Replacement lowerReadRange(IRBuilder &b, const Thread &thread,
                                  ReadRangeOp op, Operands<ReadRangeOp>) {
  ValueRange ends = BoxScan(b, thread, op).build();
  return {{ends[0]}, {ends[1]}};
}

static Value lowerGather(IRBuilder &b, const Thread &thread, tile::GatherOp op,
                         Operands<tile::GatherOp> operands) {
  CapturedTensor tensor(b, thread, op.getTensor(), op.getBroadcast());
  VectorType type = getElementsType(op.getType());
  SmallVector<SmallVector<Value>> positions(type.getNumElements());
  for (ValueRange indices : operands.getIndices())
    for (auto [position, index] :
         llvm::zip(positions,
                   vector::ToElementsOp::create(b, only(indices)).getResults()))
      position.push_back(index);
  // Whoever builds a gather from the workspace keeps it inside.
  bool isInside = !!op.getTensor().getDefiningOp<ArgumentOp>().getWorkspace();
  SmallVector<Value> elements =
      llvm::map_to_vector(positions, [&](ArrayRef<Value> position) {
        return isInside ? tensor.readNear(positions.front(), position)
                        : tensor.read(position);
      });
  return pack(b, vector::FromElementsOp::create(b, type, elements),
              op.getType());
}

void fa::populateReadPatterns(RewritePatternSet &patterns,
                              const Thread &thread) {
  addLowering(patterns, thread, lowerRead);
  addLowering(patterns, thread, lowerReadRange);
  addLowering(patterns, thread, lowerGather);
}
