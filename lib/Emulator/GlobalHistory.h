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
/// that is not ordered after those that it conflicts with. Only a release and
/// an acquire order two clusters, whichever of them ran first here.
class GlobalHistory {
public:
  /// Says that the cluster with the next serial number starts.
  void enter(std::array<uint32_t, 3> cluster) { clusters.push_back(cluster); }

  void record(const Thread &thread, uint64_t address, uint64_t bytes,
              const Access &access);

private:
  struct Visit : Access {
    /// The serial number.
    uint32_t cluster;
  };

  void recordInCell(const Thread &thread, uint64_t cell, const Visit &visit);
  void checkOrder(const Thread &thread, uint64_t cell, const Visit &earlier,
                  const Visit &visit) const;
  [[noreturn]] void failConflict(const Thread &thread, uint64_t cell,
                                 const Visit &earlier, const Visit &visit,
                                 const llvm::Twine &problem) const;

  /// By serial number.
  std::vector<std::array<uint32_t, 3>> clusters;
  /// The last ordinary write or sum to each byte, and the reads and atomics
  /// since.
  llvm::DenseMap<uint64_t, llvm::SmallVector<Visit, 1>> cells;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_GLOBALHISTORY_H
