//===- StackPoolTest.cpp - The stacks of emulated threads -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../../lib/Emulator/Fiber.h"

#include "gtest/gtest.h"

#include <fstream>

TEST(StackPool, RefusesMoreGuardsThanTheSystemAllows) {
  size_t mappings = 0;
  std::ifstream("/proc/sys/vm/max_map_count") >> mappings;
  if (mappings == 0 || mappings > 1 << 20)
    GTEST_SKIP() << "the limit on mappings is out of reach";
  fa_mlir::emulator::StackPool pool;
  EXPECT_FALSE(pool.reserve(mappings / 2 + 1, 1));
  EXPECT_TRUE(pool.reserve(2, 1));
}
