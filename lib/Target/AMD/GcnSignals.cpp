//===- GcnSignals.cpp - Counters that order blocks ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CDNA.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::amd;
using LLVM::AtomicOrdering;

/// All the compute units of a GPU, whichever L2 cache they have.
constexpr StringLiteral kScope = "agent";

static Value load(IRBuilder &b, Value address, AtomicOrdering order) {
  return LLVM::LoadOp::create(b, b.getI32Type(),
                              buildPointer(b, Space::Global, address),
                              sizeof(int32_t), /*isVolatile=*/false,
                              /*isNonTemporal=*/false, /*isInvariant=*/false,
                              /*isInvariantGroup=*/false, order, kScope);
}

static Value update(IRBuilder &b, LLVM::AtomicBinOp kind, Value address,
                    Value term) {
  return LLVM::AtomicRMWOp::create(b, kind,
                                   buildPointer(b, Space::Global, address),
                                   term, AtomicOrdering::monotonic, kScope);
}

namespace {
struct GcnSignals final : Signals {
  Value count(IRBuilder &b, Value address) const override {
    return update(b, LLVM::AtomicBinOp::add, address, Int::constant(b, 1));
  }

  Value glance(IRBuilder &b, Value address) const override {
    return load(b, address, AtomicOrdering::monotonic);
  }

  Value acquire(IRBuilder &b, Value address) const override {
    return load(b, address, AtomicOrdering::acquire);
  }

  void release(IRBuilder &b, Value address, Value value) const override {
    LLVM::StoreOp::create(b, value, buildPointer(b, Space::Global, address),
                          sizeof(int32_t), /*isVolatile=*/false,
                          /*isNonTemporal=*/false, /*isInvariantGroup=*/false,
                          AtomicOrdering::release, kScope);
  }

  void add(IRBuilder &b, Value address, Value term) const override {
    update(b, LLVM::AtomicBinOp::fadd, address, term);
  }
};
} // namespace

const Signals &amd::getGcnSignals() {
  static const GcnSignals signals;
  return signals;
}
