//===- Memory.cpp - Loads, stores and fences ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CTA.h"
#include "Instructions.h"

#include <cstring>

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::nvidia;
using llvm::StringRef;

/// PTX ISA 9.7.9.8 and 9.7.9.11
Action nvidia::decodeLoadStore(Statement &s) {
  if (s.take("gpu"))
    return decodeStrongLoadStore(s);
  bool loads = s.opcode == "ld";
  StringRef where =
      s.takeOneOf({"global", "shared", "shared::cta", "shared::cluster"});
  Space space = where.empty()                ? Space::Generic
                : where == "global"          ? Space::Global
                : where == "shared::cluster" ? Space::Cluster
                                             : Space::Shared;
  s.takeOneOf({"ca", "cg", "cs", "wb", "wt"});
  s.take("nc");
  StringRef type = s.takeOneOf(
      {"b8", "b16", "b32", "b64", "u8", "u16", "u32", "u64", "f32", "f64"});
  unsigned bits;
  if (type.empty() || type.drop_front().getAsInteger(10, bits) ||
      !(loads ? s.hasOperands("da") || s.hasOperands("Da")
              : s.hasOperands("av") || s.hasOperands("aV")))
    return nullptr;
  std::vector<Operand> values = flatten(s.operands[!loads]);
  if (values.size() != 1 && !(values.size() == 2 && s.take("v2")) &&
      !(values.size() == 4 && s.take("v4")))
    return nullptr;

  return [=, address = s.operands[loads], bytes = bits / 8](Thread &thread) {
    size_t total = bytes * values.size();
    std::byte *memory = thread.block->access(
        thread, space, readAddress(thread, address), total, total,
        loads ? Access::Kind::Read : Access::Kind::Write);
    for (const Operand &operand : values) {
      uint64_t value = loads ? 0 : read(thread, operand);
      if (loads) {
        std::memcpy(&value, memory, bytes);
        write(thread, operand, value);
      } else {
        std::memcpy(memory, &value, bytes);
      }
      memory += bytes;
    }
  };
}

/// Moves one 8 x 8 matrix, whose rows are where `rowLanes` point. Lane `l` has
/// columns `2 * (l % 4)` and the next of row `l / 4`, or of the transpose.
static void moveMatrix(std::span<Thread> warp, std::span<Thread> rowLanes,
                       const Operand &address, const Operand &fragment,
                       bool loads, bool transposed) {
  constexpr unsigned kRowBytes = 16;
  uint16_t *rows[8];
  for (const Thread &lane : rowLanes) {
    uint32_t row = readAddress(lane, address);
    checkAlignment(lane, row, kRowBytes);
    rows[lane.lane % 8] =
        reinterpret_cast<uint16_t *>(lane.block->shared.access(
            warp, row, kRowBytes,
            Access::by(lane,
                       loads ? Access::Kind::Read : Access::Kind::Write)));
  }
  for (const Thread &lane : warp) {
    auto element = [&](unsigned half) -> uint16_t & {
      unsigned row = lane.lane / 4, column = lane.lane % 4 * 2 + half;
      return transposed ? rows[column][row] : rows[row][column];
    };
    if (loads) {
      write(lane, fragment, element(0) | uint32_t(element(1)) << 16);
    } else {
      element(0) = read(lane, fragment);
      element(1) = read(lane, fragment) >> 16;
    }
  }
}

/// PTX ISA 9.7.14.5.15 and 9.7.14.5.16
Action nvidia::decodeMatrixLoadStore(Statement &s) {
  bool loads = s.opcode == "ldmatrix";
  bool transposed = s.take("trans");
  s.takeOneOf({"shared", "shared::cta"});
  if (!s.take("sync") || !s.take("aligned") || !s.take("m8n8") ||
      !s.take("b16") || !s.hasOperands(loads ? "Da" : "aV"))
    return nullptr;
  std::vector<Operand> fragments = s.operands[!loads].elements;
  if (s.takeOneOf({"x1", "x2", "x4"}) != "x" + std::to_string(fragments.size()))
    return nullptr;

  return [=, address = s.operands[loads]](Thread &thread) {
    CTA &cta = CTA::of(thread);
    cta.convergeWarp(thread, [&] {
      std::span<Thread> warp = cta.getWarp(thread).lanes;
      for (unsigned matrix = 0; matrix < fragments.size(); ++matrix)
        moveMatrix(warp, warp.subspan(8 * matrix, 8), address,
                   fragments[matrix], loads, transposed);
    });
  };
}

/// PTX ISA 9.7.13.4
Action nvidia::decodeFence(Statement &s) {
  Action nothing = [](Thread &) {};
  if (!s.hasOperands(""))
    return nullptr;
  // Within one block, the barrier that must follow does all of this fence's
  // job.
  if (s.take("mbarrier_init"))
    return s.take("release") && s.take("cluster") ? nothing : nullptr;
  // A clock does not tell shared memory from global, so it releases both.
  if (s.take("sync_restrict::shared::cta")) {
    if (!s.take("release") || !s.take("cluster"))
      return nullptr;
    return [](Thread &thread) { thread.release(thread.fenced); };
  }
  if (!s.take("proxy") || !s.take("async"))
    return nullptr;
  StringRef space = s.takeOneOf({"global", "shared::cta", "shared::cluster"});
  return [shared = space != "global",
          global = !space.starts_with("shared")](Thread &thread) {
    if (shared)
      thread.clock.fence();
    // Other kernels are not asked for this fence, and so need not pay for it.
    if (global && thread.block->grid.causality)
      thread.clock.fenceGlobally();
    thread.tick();
  };
}
