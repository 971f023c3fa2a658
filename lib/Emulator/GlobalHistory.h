//===- GlobalHistory.h - Races in global memory ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_GLOBALHISTORY_H
#define FA_EMULATOR_GLOBALHISTORY_H

#include "Access.h"

#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/SmallVector.h"

#include <array>

namespace fa_mlir::emulator {

/// Remembers what a launch has done to global memory, and fails on an access
/// that is not ordered after those that it conflicts with. Nothing orders two
/// clusters, although they run one after the other here.
class GlobalHistory {
public:
  /// Says that the accesses from now on are those of this cluster.
  void enter(std::array<uint32_t, 3> cluster) { clusters.push_back(cluster); }

  void record(const Thread &thread, uint64_t address, uint64_t bytes,
              const Access &access);

private:
  struct Visit : Access {
    /// The place among `clusters`.
    uint32_t cluster;
  };

  void recordInCell(const Thread &thread, uint64_t cell, const Visit &visit);
  void checkOrder(const Thread &thread, uint64_t cell, const Visit &earlier,
                  const Visit &visit) const;

  /// In the order in which they ran.
  std::vector<std::array<uint32_t, 3>> clusters;
  /// The last ordinary write to each byte, and the reads and atomics since.
  llvm::DenseMap<uint64_t, llvm::SmallVector<Visit, 1>> cells;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_GLOBALHISTORY_H
