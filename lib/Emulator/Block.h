//===- Block.h - One emulated block of threads ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_BLOCK_H
#define FA_EMULATOR_BLOCK_H

#include "GlobalMemory.h"
#include "Scheduler.h"
#include "SharedMemory.h"

#include <array>

namespace fa_mlir::emulator {

enum class Space : uint8_t { Generic, Global, Shared };

/// What the blocks of one launch have in common.
struct Grid {
  std::array<uint32_t, 3> size;
  std::array<uint32_t, 3> blockSize;
  unsigned waveSize;
  uint32_t sharedBegin;
  uint32_t sharedEnd;
  GlobalMemory global;

  unsigned getBlockThreads() const {
    return blockSize[0] * blockSize[1] * blockSize[2];
  }
};

/// A target derives from this class to add its barriers and queues.
class Block {
public:
  /// A shared address is a small integer and is also its own generic address:
  /// the host maps nothing this low.
  static constexpr uint64_t kSharedWindow = 256 * 1024;

  Block(const Grid &grid, std::array<uint32_t, 3> index, Scheduler &scheduler);
  virtual ~Block() = default;

  /// Called when `thread` has returned from the kernel.
  virtual void onExit(Thread &thread) = 0;
  /// Called when all threads have exited and all asynchronous work has landed.
  virtual void onEnd() = 0;

  /// Checks an ordinary access and returns the host's pointer.
  std::byte *access(Thread &thread, Space space, uint64_t address,
                    uint64_t bytes, uint64_t alignment, Access::Kind kind);

  const Grid &grid;
  const std::array<uint32_t, 3> index;
  Scheduler &scheduler;
  SharedMemory shared;
  std::vector<Thread> threads;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_BLOCK_H
