//===- Portable.h - What Apple's GPUs and Vulkan share --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_COMMON_PORTABLE_H
#define FA_TARGET_COMMON_PORTABLE_H

// These targets are reached through an API and not an instruction set. They
// have no FP8, no asynchronous copies, and a compiler of their own that picks
// the registers and the order.

#include "LLVMBackend.h"

namespace mlir::fa {

/// Needs nothing but arithmetic, and loads and stores.
class PortableEmitter : public LLVMEmitter {
public:
  bool awaitPreviousKernel(IRBuilder &) const final { return false; }
  Value uniform(IRBuilder &, Value value) const final { return value; }
  void keepOrder(IRBuilder &, Value) const final {}
  Value pin(IRBuilder &, Value value) const final { return value; }

  Value electLane(IRBuilder &b) const final;
  Value approximate(IRBuilder &b, Approximation function,
                    Value argument) const override;
  Value narrowToFp8(IRBuilder &b, Value low, Value high) const final;
  Value widenFp8(IRBuilder &b, Value pair) const final;
};

struct PlainCopies final : BlockCopies {
  void meet(IRBuilder &b, std::optional<int64_t>) const override {
    gpu::BarrierOp::create(b);
  }
};

/// Products that are done when their instructions are.
class PlainProducts : public RegisterProducts {
public:
  bool isAsynchronous(tile::MmaOp) const final { return false; }
  Value await(IRBuilder &, Value pending, int64_t) const final {
    return pending;
  }
};

Int buildLaneId(IRBuilder &b);

/// Applies `fn` to a scalar, or to each half of an `i64`, which is too wide for
/// a shuffle here.
Value mapWords(IRBuilder &b, Value value, function_ref<Value(Value)> fn);

/// Returns the type in which queries of `input` are multiplied.
Type getWideOperand(Type input);

/// Returns the elements of a vector of `stored`s, or of the words that pack
/// them, as `element`s.
SmallVector<Value> getElementsAs(IRBuilder &b, Value vector, Type stored,
                                 Type element);

/// Creates the pass that leaves only scalars, but for a vector of up to four
/// `i32`s that goes straight from a load or into a store, and those of a call.
/// SPIR-V ops stay as they are.
std::unique_ptr<Pass> createScalarizePass();

} // namespace mlir::fa

#endif // FA_TARGET_COMMON_PORTABLE_H
