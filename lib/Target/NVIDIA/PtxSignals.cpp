//===- PtxSignals.cpp - Counters that order blocks ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Nvidia.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

static Value fetch(IRBuilder &b, const Twine &text, Value address) {
  InlinePtx ptx(b);
  ptx.writes(b.getI32Type());
  ptx.reads(address);
  return ptx.build(text).front();
}

namespace {
struct PtxSignals final : Signals {
  Value count(IRBuilder &b, Value address) const override {
    return fetch(b, "atom.relaxed.gpu.global.add.u32 $0, [$1], 1;", address);
  }

  Value glance(IRBuilder &b, Value address) const override {
    return fetch(b, "ld.relaxed.gpu.global.u32 $0, [$1];", address);
  }

  Value acquire(IRBuilder &b, Value address) const override {
    return fetch(b, "ld.acquire.gpu.global.u32 $0, [$1];", address);
  }

  /// A relaxed store after the wait for a copy is not enough: an H200 then
  /// shows other blocks the counter before the sum.
  void release(IRBuilder &b, Value address, Value value) const override {
    InlinePtx ptx(b);
    ptx.reads({address, value});
    ptx.build("st.release.gpu.global.u32 [$0], $1;");
  }
};
} // namespace

const Signals &nvidia::getPtxSignals() {
  static const PtxSignals signals;
  return signals;
}
