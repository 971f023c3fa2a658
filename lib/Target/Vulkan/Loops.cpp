//===- Loops.cpp - Counted loops in SPIR-V --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Upstream's conversion leaves the results of a loop with no trips undefined.
// It also tests at the top, where lavapipe goes through the body once more with
// no lane active, and still makes the loads that all lanes share. So a loop
// here is in a branch, and tests at its bottom.

#include "Spirv.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::vulkan;

Value vulkan::buildVariable(IRBuilder &b, Type type) {
  constexpr auto kStorage = spirv::StorageClass::Function;
  return spirv::VariableOp::create(b, spirv::PointerType::get(type, kStorage),
                                   kStorage, Value());
}

namespace {
/// The results pass through variables, because the serializer loses a loop's
/// own result that another loop carries.
struct ConvertLoop : OpConversionPattern<scf::ForOp> {
  using Base::Base;

  LogicalResult
  matchAndRewrite(scf::ForOp op, OpAdaptor operands,
                  ConversionPatternRewriter &rewriter) const override {
    IRBuilder b(op.getLoc(), rewriter);
    SmallVector<Value> results;
    for (Value initial : operands.getInitArgs()) {
      results.push_back(buildVariable(b, initial.getType()));
      spirv::StoreOp::create(b, results.back(), initial);
    }
    spirv::LoopOp loop;
    spirv::SelectionOp::createIfThen(
        op.getLoc(),
        spirv::SLessThanOp::create(b, operands.getLowerBound(),
                                   operands.getUpperBound()),
        [&](OpBuilder &inner) {
          loop = spirv::LoopOp::create(inner, op.getLoc(),
                                       op->hasAttr(kUnrolledAttrName)
                                           ? spirv::LoopControl::DontUnroll
                                           : spirv::LoopControl::None);
        },
        b);
    if (failed(fill(loop, op, operands, results, rewriter)))
      return failure();
    for (Value &result : results)
      result = spirv::LoadOp::create(b, result);
    rewriter.replaceOp(op, results);
    return success();
  }

  static LogicalResult fill(spirv::LoopOp loop, scf::ForOp op,
                            OpAdaptor operands, ValueRange results,
                            ConversionPatternRewriter &rewriter) {
    SmallVector<Value> first = {operands.getLowerBound()};
    llvm::append_range(first, operands.getInitArgs());
    auto addBlock = [&](TypeRange types) {
      return rewriter.createBlock(
          &loop.getBody(), loop.getBody().end(), types,
          SmallVector<Location>(types.size(), op.getLoc()));
    };
    Block *entry = addBlock({}),
          *header = addBlock(ValueRange(first).getTypes()),
          *body = addBlock({}), *latch = addBlock({}), *merge = addBlock({});

    Operation *yield = op.getBody()->getTerminator();
    rewriter.mergeBlocks(op.getBody(), body, header->getArguments());
    SmallVector<Value> next;
    if (failed(rewriter.getRemappedValues(yield->getOperands(), next)))
      return failure();
    rewriter.eraseOp(yield);

    IRBuilder b(op.getLoc(), rewriter);
    b.setInsertionPointToEnd(entry);
    spirv::BranchOp::create(b, header, first);
    b.setInsertionPointToEnd(header);
    spirv::BranchOp::create(b, body);
    b.setInsertionPointToEnd(body);
    for (auto [variable, value] : llvm::zip(results, next))
      spirv::StoreOp::create(b, variable, value);
    spirv::BranchOp::create(b, latch);
    b.setInsertionPointToEnd(latch);
    next.insert(next.begin(), spirv::IAddOp::create(b, header->getArgument(0),
                                                    operands.getStep()));
    spirv::BranchConditionalOp::create(
        b,
        spirv::SLessThanOp::create(b, next.front(), operands.getUpperBound()),
        header, next, merge, ValueRange());
    b.setInsertionPointToEnd(merge);
    spirv::MergeOp::create(b);
    return success();
  }
};
} // namespace

void vulkan::populateLoopPattern(const TypeConverter &converter,
                                 RewritePatternSet &patterns) {
  patterns.add<ConvertLoop>(converter, patterns.getContext(), /*benefit=*/2);
}
