//===- Reads.cpp - Reads of the tensors that regions capture --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CapturedTensor.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;

static Value lowerRead(IRBuilder &b, const Thread &thread, ReadOp op,
                       Operands<ReadOp>) {
  return CapturedTensor(b, thread, op.getTensor(), op.getBroadcast())
      .read(op.getIndices());
}

namespace {
/// Finds by how much the integers of fragments rise from column to column.
class Slopes {
public:
  /// Returns nothing unless that is the same everywhere.
  std::optional<int64_t> get(Value fragment) {
    if (auto known = slopes.find(fragment); known != slopes.end())
      return known->second;
    std::optional<int64_t> slope = find(fragment.getDefiningOp());
    return slopes[fragment] = slope;
  }

private:
  std::optional<int64_t> find(Operation *op) {
    if (!op)
      return std::nullopt;
    if (auto iota = dyn_cast<tile::IotaOp>(op))
      return iota.getAxis() == kColumnAxis ? 1 : 0;
    if (auto spread = dyn_cast<tile::BroadcastOp>(op))
      return spread.getAxis() == kColumnAxis ? 0 : get(spread.getSource());
    if (SplatElementsAttr splat;
        isa<tensor::SplatOp>(op) || matchPattern(op, m_Constant(&splat)))
      return 0;
    if (isa<arith::AddIOp, arith::SubIOp>(op)) {
      std::optional<int64_t> lhs = get(op->getOperand(0)),
                             rhs = get(op->getOperand(1));
      if (!lhs || !rhs || std::abs(*lhs) > 1 || std::abs(*rhs) > 1)
        return std::nullopt;
      return isa<arith::AddIOp>(op) ? *lhs + *rhs : *lhs - *rhs;
    }
    bool isLevel =
        (op->hasTrait<OpTrait::Elementwise>() || isa<tile::GatherOp>(op)) &&
        llvm::all_of(op->getOperands(), [&](Value operand) {
          return !tile::isFragment(operand.getType()) || get(operand) == 0;
        });
    return isLevel ? std::optional(0) : std::nullopt;
  }

  DenseMap<Value, std::optional<int64_t>> slopes;
};
} // namespace

/// Returns whether a row of the fragment is part of a row of the tensor.
static bool readsAlongRows(tile::GatherOp op) {
  Slopes slopes;
  ValueRange indices = op.getIndices();
  return !indices.empty() && slopes.get(indices.back()) == 1 &&
         llvm::all_of(indices.drop_back(),
                      [&](Value index) { return slopes.get(index) == 0; }) &&
         op.getTensor().getDefiningOp<ArgumentOp>().getStrided();
}

/// The indices of each of a thread's elements.
using Positions = SmallVector<SmallVector<Value>>;

/// Finds each row once, and takes neighbours in one load if they are aligned.
static Value gatherRows(IRBuilder &b, const Thread &thread, tile::GatherOp op,
                        const CapturedTensor &tensor,
                        const Positions &positions) {
  const Layout &layout = tile::getLayout(op.getType());
  const Digits &registers = layout.registers;
  llvm::MapVector<int64_t, int64_t> firstOfRow;
  for (int64_t index : llvm::seq(registers.getCount()))
    firstOfRow.try_emplace(registers.locate(index)[kRowAxis], index);

  using Read = function_ref<SmallVector<Value>(ValueRange, int64_t)>;
  auto gather = [&](int64_t width, Read read) -> SmallVector<Value> {
    // Or what both branches work out for each column would come before them.
    Int zero(b, thread.emitter.pin(b, Int::constant(b, 0)));
    SmallVector<Value> elements;
    for (int64_t index = 0; index < registers.getCount(); index += width) {
      auto [row, column] = registers.locate(index);
      SmallVector<Value> origin = positions[firstOfRow[row]];
      origin.back() = zero + origin.back();
      elements.append(read(
          origin, column - registers.locate(firstOfRow[row])[kColumnAxis]));
    }
    return {pack(b, buildVector(b, elements), op.getType())};
  };
  auto inElements = [&] {
    Int step = tensor.getColumnStep();
    return gather(1, [&](ValueRange origin, int64_t offset) {
      return SmallVector{tensor.readAlong(origin, offset, step)};
    });
  };
  constexpr int64_t kMostBytes = 8;
  int64_t width = std::gcd(layout.getVectorWidth(),
                           kMostBytes / getBytes(tensor.getElementType()));
  if (width == 1)
    return inElements().front();
  auto inRuns = [&] {
    return gather(width, [&](ValueRange origin, int64_t offset) {
      return tensor.readRun(origin, offset, width);
    });
  };

  Int starts = Int::constant(b, 0);
  for (auto [row, index] : firstOfRow)
    starts = starts | positions[index].back();
  Int isUneven(b, thread.emitter.any(b, (starts & (width - 1)) > 0));
  Int hasRuns = tensor.isMadeOfRuns(width);
  return buildIf(b, hasRuns & Value(~isUneven), inRuns, inElements)
      .getResult(0);
}

static Value lowerGather(IRBuilder &b, const Thread &thread, tile::GatherOp op,
                         Operands<tile::GatherOp> operands) {
  CapturedTensor tensor(b, thread, op.getTensor(), op.getBroadcast());
  Positions positions(getElementsType(op.getType()).getNumElements());
  for (ValueRange indices : operands.getIndices())
    for (auto [position, index] :
         llvm::zip(positions,
                   vector::ToElementsOp::create(b, only(indices)).getResults()))
      position.push_back(index);
  // Whoever builds a gather from the workspace keeps it inside.
  bool isInside = !!op.getTensor().getDefiningOp<ArgumentOp>().getWorkspace();
  if (!isInside && readsAlongRows(op))
    return gatherRows(b, thread, op, tensor, positions);
  SmallVector<Value> elements =
      llvm::map_to_vector(positions, [&](ArrayRef<Value> position) {
        return isInside ? tensor.readNear(positions.front(), position)
                        : tensor.read(position);
      });
  return pack(b, buildVector(b, elements), op.getType());
}

void fa::populateReadPatterns(RewritePatternSet &patterns,
                              const Thread &thread) {
  addLowering(patterns, thread, lowerRead);
  addLowering(patterns, thread, lowerGather);
}
