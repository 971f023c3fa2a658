//===- Modify.cpp - A long function, as a loop over registers -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Registers cannot be indexed. So each trip takes the first few, moves the
// others up, and puts its results last. After all trips, each result is where
// its argument was.

#include "Thread.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mlir::fa;

/// Several elements a trip share the cost of the moves, and hide each other's
/// latency.
static int64_t countPerTrip(Block &function, int64_t elements) {
  constexpr int64_t kMostElements = 4, kMostOps = 512;
  int64_t count = std::clamp<int64_t>(
      kMostOps / std::ssize(function.getOperations()), 1, kMostElements);
  while (elements % count != 0)
    --count;
  return count;
}

static Value lowerModify(IRBuilder &b, const Thread &thread, ModifyOp op,
                         Operands<ModifyOp> operands) {
  const Layout &layout = tile::getLayout(op.getType());
  Block &function = op.getRegion().front();
  int64_t elements = layout.registers.getCount();
  int64_t perTrip = countPerTrip(function, elements);
  std::array<Int, 2> origin = thread.getOrigin(b, layout);

  auto apply = [&](Value element, Int index) {
    IRMapping values;
    values.map(function.getArgument(0), element);
    for (unsigned axis : {kRowAxis, kColumnAxis})
      values.map(function.getArgument(1 + axis),
                 Value(origin[axis] + locate(layout.registers, index, axis)));
    for (Operation &inner : function.without_terminator())
      b.clone(inner, values);
    return values.lookupOrDefault(function.back().getOperand(0));
  };
  auto trip = [&](Int number, ValueRange registers) {
    auto next = llvm::to_vector_of<Value>(registers.drop_front(perTrip));
    for (int64_t index : llvm::seq(perTrip))
      next.push_back(apply(registers[index], number * perTrip + index));
    return next;
  };
  ValueRange registers =
      vector::ToElementsOp::create(b, only(operands.getTile())).getResults();
  Int trips = Int::constant(b, elements / perTrip);
  return buildVector(
      b, llvm::to_vector_of<Value>(
             buildFor(b, trips.like(0), trips, registers, trip).getResults()));
}

void fa::populateModifyPatterns(RewritePatternSet &patterns,
                                const Thread &thread) {
  addLowering(patterns, thread, lowerModify);
}
