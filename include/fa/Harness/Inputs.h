//===- Inputs.h - The arguments of a run ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_INPUTS_H
#define FA_HARNESS_INPUTS_H

#include "fa/Harness/Tensor.h"

#include "llvm/ADT/StringMap.h"

#include <optional>

namespace fa_mlir::harness {

/// What the command line says. A size that neither it, the entry nor a file
/// gives gets a default.
struct InputOptions {
  std::optional<int64_t> batch, queryLength, keyLength, heads, keyHeads;
  std::optional<int64_t> pageSize, pages;
  std::optional<double> scale;
  uint64_t seed = 0;
  /// The .npy file of each input that has one.
  llvm::StringMap<std::string> files;
  /// The text of each scalar that is given.
  llvm::StringMap<std::string> scalars;
};

/// Returns the index of the argument called `name`.
std::optional<size_t> findArgument(const runtime::Entry &entry,
                                   llvm::StringRef name);

/// Returns whether `entry` came from an `fa.kernel`, and so may call its
/// arguments anything.
inline bool isKernel(const runtime::Entry &entry) {
  return !entry.plans.empty() && entry.plans.back().name == "kernel";
}

/// Returns whether `entry` came from an `fa.append`.
inline bool isAppend(const runtime::Entry &entry) {
  return !isKernel(entry) && findArgument(entry, "k_cache").has_value();
}

/// Returns whether `entry` came from an `fa.attention_backward`.
inline bool isBackward(const runtime::Entry &entry) {
  return !isKernel(entry) && findArgument(entry, "q_grad").has_value();
}

Result<Tensors> makeArguments(const runtime::Entry &entry,
                              const InputOptions &options);

} // namespace fa_mlir::harness

#endif // FA_HARNESS_INPUTS_H
