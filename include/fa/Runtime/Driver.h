//===- Driver.h - What the runtime needs of a device ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_DRIVER_H
#define FA_RUNTIME_DRIVER_H

#include "fa/Runtime/Bundle.h"
#include "fa/Runtime/Result.h"

#include <cstddef>
#include <memory>
#include <span>

namespace fa_mlir::runtime {

/// A `TensorMapParameter` with its formulas evaluated.
struct TensorMapDescription {
  static constexpr unsigned kMaxRank = 5;

  ElementType type;
  uint64_t address;
  unsigned rank;
  std::array<uint64_t, kMaxRank> sizes;
  std::array<uint64_t, kMaxRank - 1> byteStrides;
  std::array<uint32_t, kMaxRank> box;
  uint32_t swizzleBytes;
};

/// A driver's own encoding of a tensor map.
struct alignas(64) TensorMap {
  std::array<std::byte, 128> bytes;
};

/// Memory that a launch may touch, for drivers that check accesses.
struct MemoryRange {
  uint64_t address;
  uint64_t bytes;
  bool writable;
};

struct LaunchConfig {
  std::array<uint32_t, 3> grid;
  std::array<uint32_t, 3> block;
  std::array<uint32_t, 3> cluster;
  uint32_t sharedBytes;
  /// The address of each parameter's value.
  std::span<void *> parameters;
  std::span<const MemoryRange> memory;
  void *stream;
  Start start = Start::InOrder;
};

class Kernel {
public:
  virtual ~Kernel() = default;
  virtual Status launch(const LaunchConfig &config) = 0;
};

/// What differs between the devices of one portable target, so that guards must
/// ask. All are 0 where the target fixes them.
struct DeviceTraits {
  /// The one size of subgroup at which kernels run.
  unsigned subgroupSize = 0;
  unsigned sharedBytes = 0;
  /// The n of the largest n x n x n product with f32 sums, or 0.
  unsigned matrixF16 = 0, matrixBF16 = 0;
  /// Whether those have the layout of `OpenMatrix`.
  bool openMatrices = false;
};

/// One device: a GPU, the emulator or the host.
class Driver {
public:
  virtual ~Driver() = default;
  virtual unsigned getProcessorCount() const = 0;
  /// The most blocks that a cluster may have.
  virtual unsigned getMaxClusterSize() const { return 1; }
  virtual DeviceTraits getTraits() const { return {}; }
  virtual Result<std::unique_ptr<Kernel>> load(const Module &module,
                                               const Launch &launch) = 0;
  virtual Status encode(const TensorMapDescription &description,
                        TensorMap &map) = 0;
};

} // namespace fa_mlir::runtime

#endif // FA_RUNTIME_DRIVER_H
