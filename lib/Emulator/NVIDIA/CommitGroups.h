//===- CommitGroups.h - Groups of asynchronous work -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_NVIDIA_COMMITGROUPS_H
#define FA_EMULATOR_NVIDIA_COMMITGROUPS_H

#include <cstdint>
#include <deque>

namespace fa_mlir::emulator::nvidia {

/// What one thread has committed and waited for, of work that is numbered from
/// 1 in order of issue.
class CommitGroups {
public:
  /// Makes a group, perhaps empty, of the work up to number `issued`.
  void commit(uint32_t issued) { ends.push_back(issued); }

  /// Retires all but the latest `pending` groups.
  void retire(uint64_t pending) {
    for (; ends.size() > pending; ends.pop_front())
      retired = ends.front();
  }

  /// The number of the last piece of work that has been waited for.
  uint32_t getRetired() const { return retired; }

private:
  std::deque<uint32_t> ends;
  uint32_t retired = 0;
};

} // namespace fa_mlir::emulator::nvidia

#endif // FA_EMULATOR_NVIDIA_COMMITGROUPS_H
