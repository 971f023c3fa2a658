//===- OpenMatrix.h - Known layouts of cooperative matrices ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_OPENMATRIX_H
#define FA_RUNTIME_OPENMATRIX_H

#include <array>
#include <cstdint>

namespace fa_mlir::runtime {

/// Where the invocations of a subgroup hold a sum or a left factor. The
/// compiler assumes it for `open_matrices`, and the runtime tests it.
struct OpenMatrix {
  /// A row and a column.
  using Place = std::array<int64_t, 2>;

  /// The elements that an invocation holds.
  static constexpr int32_t kLength = 8;

  /// Returns the layout for subgroups of `lanes`, or null.
  static const OpenMatrix *find(int64_t lanes) {
    // NVIDIA's driver has the lanes of `mma.sync`, and goes row by row.
    static constexpr OpenMatrix kWarp = {
        16,
        {{{0, 1}, {0, 8}, {8, 0}}},
        {{{0, 2}, {0, 4}, {1, 0}, {2, 0}, {4, 0}}}};
    // lavapipe gives each lane a column.
    static constexpr OpenMatrix kVector = {
        8, {{{1, 0}, {2, 0}, {4, 0}}}, {{{0, 1}, {0, 2}, {0, 4}}}};
    for (const OpenMatrix *each : {&kWarp, &kVector})
      if (each->size * each->size == lanes * kLength)
        return each;
    return nullptr;
  }

  int64_t size;
  /// How far each bit of an element's number moves, and each bit of a lane's.
  std::array<Place, 3> elements;
  std::array<Place, 5> lanes;
};

} // namespace fa_mlir::runtime

#endif // FA_RUNTIME_OPENMATRIX_H
