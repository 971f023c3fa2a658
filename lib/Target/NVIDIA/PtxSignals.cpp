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

  void send(IRBuilder &b, Value source, Value target, int64_t bytes,
            Value adds) const override {
    // The copy engine reaches memory by another proxy (PTX ISA 8.9.5).
    InlinePtx(b).build("fence.proxy.async.global;");
    auto start = [&](StringRef opcode) {
      InlinePtx ptx(b);
      ptx.reads({target, source});
      ptx.build(opcode + " [$0], [$1], " + Twine(bytes) + ";");
    };
    buildIf(b, adds, [&] {
      start("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32");
    });
    buildIf(b, ~Int(b, adds),
            [&] { start("cp.async.bulk.global.shared::cta.bulk_group"); });
    InlinePtx(b).build("cp.async.bulk.commit_group;");
    InlinePtx(b).build("cp.async.bulk.wait_group 0;");
  }
};
} // namespace

const Signals &nvidia::getPtxSignals() {
  static const PtxSignals signals;
  return signals;
}
