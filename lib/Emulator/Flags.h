//===- Flags.h - Words through which blocks synchronise -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_FLAGS_H
#define FA_EMULATOR_FLAGS_H

#include "Causality.h"

#include "llvm/ADT/SmallVector.h"

#include <unordered_map>

namespace fa_mlir::emulator {

/// The strong accesses of a launch to words of global memory, which do not race
/// with each other, and may release or acquire (PTX ISA 8.7 and 8.8).
class Flags {
public:
  explicit Flags(Causality &causality) : causality(causality) {}

  uint32_t load(Thread &thread, uint64_t address, bool acquires);
  void store(Thread &thread, uint64_t address, uint32_t value, bool releases);
  /// Returns the value from before the addition.
  uint32_t add(Thread &thread, uint64_t address, uint32_t value, bool acquires,
               bool releases);

private:
  struct Flag {
    /// What a thread acquires by reading the present value.
    llvm::SmallVector<Causality::Release, 1> carried;
    /// The last release of each thread here, by its block's serial number and
    /// its index.
    llvm::DenseMap<std::pair<uint32_t, unsigned>, Causality::Release> latest;
  };

  void acquire(Thread &thread, const Flag &flag);
  void publish(Thread &thread, Flag &flag, bool releases);

  Causality &causality;
  /// By address.
  std::unordered_map<uint64_t, Flag> flags;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_FLAGS_H
