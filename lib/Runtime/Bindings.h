//===- Bindings.h - What formulas know about a call -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_BINDINGS_H
#define FA_RUNTIME_BINDINGS_H

#include "fa/Runtime/Executable.h"
#include "fa/Runtime/Expression.h"

namespace fa_mlir::runtime {

/// The first names of every scope, whose values no call changes.
inline constexpr std::array<std::string_view, 5> kTraitNames = {
    "device.subgroup_size", "device.shared_bytes", "device.matrix_f16",
    "device.matrix_bf16", "device.open_matrices"};
std::array<int64_t, kTraitNames.size()> getTraitValues(const Driver &driver);

/// Returns how many blocks may run at once. A GPU spreads blocks over all of
/// its processors, so a call that is to leave some free gets one for each
/// other.
inline int64_t getMaxBlocks(const Call &call, const Driver &driver) {
  bool isCapped =
      call.maxProcessors && call.maxProcessors < driver.getProcessorCount();
  return isCapped ? call.maxProcessors : INT64_MAX;
}

/// Checks an entry's arguments and returns the names that its formulas may use.
Result<Scope> buildScope(const Entry &entry);

/// The values of those names in one call, and the memory that it may touch.
class Bindings {
public:
  /// Checks `call` against an entry that `buildScope` has accepted. Scalars
  /// that are not read pass every test.
  Status bind(const Entry &entry, const Call &call, const Driver &driver,
              bool readsScalars);

  std::span<const int64_t> getValues() const { return {values, numValues}; }
  std::span<const MemoryRange> getMemory() const { return {memory, numRanges}; }

private:
  Status bindTensor(const Argument &argument, const ArgumentValue &value);
  void bindFloat(const void *data);

  // Fixed capacities keep the heap out of a launch.
  int64_t values[kTraitNames.size() + 4 +
                 Call::kMaxArguments * (1 + 2 * ArgumentValue::kMaxRank)];
  MemoryRange memory[1 + Call::kMaxArguments];
  size_t numValues = 0, numRanges = 0;
};

/// Returns whether a tensor has no elements.
bool isEmpty(const ArgumentValue &value);

} // namespace fa_mlir::runtime

#endif // FA_RUNTIME_BINDINGS_H
