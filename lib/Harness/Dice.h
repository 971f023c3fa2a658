//===- Dice.h - Seeded numbers that every platform repeats ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_DICE_H
#define FA_HARNESS_DICE_H

#include <cmath>
#include <cstdint>
#include <random>

namespace fa_mlir::harness {

/// The distributions of `<random>` are not portable.
class Dice {
public:
  explicit Dice(uint64_t seed) : engine(seed) {}

  /// Returns a number from 0 to `limit`.
  int64_t roll(int64_t limit) {
    return static_cast<int64_t>(engine() % (static_cast<uint64_t>(limit) + 1));
  }

  /// Returns a number above 0 and up to 1.
  double uniform() { return std::ldexp((engine() >> 11) + 1, -53); }

private:
  std::mt19937_64 engine;
};

} // namespace fa_mlir::harness

#endif // FA_HARNESS_DICE_H
