//===- StrongAccess.cpp - Atomics and flags in global memory --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../Block.h"
#include "../Flags.h"
#include "Instructions.h"

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;
using llvm::StringRef;

static Flags &getFlags(const Thread &thread) {
  return *thread.block->grid.flags;
}

/// PTX ISA 9.7.9.8 and 9.7.9.11, with the scope `.gpu`
Action nvidia::decodeStrongLoadStore(Statement &s) {
  bool loads = s.opcode == "ld";
  StringRef order = s.takeOneOf({"relaxed", loads ? "acquire" : "release"});
  if (order.empty() || !s.take("global") ||
      s.takeOneOf({"b32", "u32"}).empty() ||
      !s.hasOperands(loads ? "da" : "av"))
    return nullptr;
  s.usesFlags = true;
  bool orders = order != "relaxed";
  if (loads)
    return [orders, operands = s.operands](Thread &thread) {
      write(thread, operands[0],
            getFlags(thread).load(thread, readAddress(thread, operands[1]),
                                  orders));
    };
  return [orders, operands = s.operands](Thread &thread) {
    getFlags(thread).store(thread, readAddress(thread, operands[0]),
                           read(thread, operands[1]), orders);
  };
}

/// PTX ISA 9.7.13.5. The defaults are `.relaxed` and `.gpu`.
Action nvidia::decodeAtomic(Statement &s) {
  StringRef order = s.takeOneOf({"relaxed", "acquire", "release", "acq_rel"});
  s.take("gpu");
  if (!s.take("global") || !s.take("add") || !s.take("u32") ||
      !s.hasOperands("dav"))
    return nullptr;
  s.usesFlags = true;
  return [acquires = order == "acquire" || order == "acq_rel",
          releases = order == "release" || order == "acq_rel",
          operands = s.operands](Thread &thread) {
    write(thread, operands[0],
          getFlags(thread).add(thread, readAddress(thread, operands[1]),
                               read(thread, operands[2]), acquires, releases));
  };
}

/// PTX ISA 9.7.19.2. The sleep may be as short as none, and orders nothing.
Action nvidia::decodeSleep(Statement &s) {
  if (!s.take("u32") || !s.hasOperands("v"))
    return nullptr;
  return [](Thread &thread) { thread.block->scheduler.yield(thread); };
}
