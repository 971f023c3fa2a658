//===- Runner.h - Runs an entry on the host's tensors ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_RUNNER_H
#define FA_HARNESS_RUNNER_H

#include "fa/Harness/Tensor.h"

#include "fa/Emulator/Emulator.h"
#include "fa/Runtime/Executable.h"

#include <optional>

namespace fa_mlir::harness {

struct RunOptions {
  /// If set, a GPU target is emulated.
  std::optional<emulator::Options> emulator;
  unsigned maxProcessors = 0;
  bool benchmark = false;
  /// For a bundle that was compiled without its kernels.
  runtime::PlanCompiler compiler;
  bool keepWorkspace = false;
};

struct Outcome {
  const runtime::Plan *plan;
  /// Where it ran, for people.
  std::string device;
  /// With `benchmark`, the median time of a call.
  double seconds;
  /// With `keepWorkspace`, as the first call left it. It started as all ones.
  Tensor workspace;
};

/// Runs `entry` and leaves its outputs among `tensors`.
Result<Outcome> runEntry(const runtime::Bundle &bundle,
                         const runtime::Entry &entry, Tensors &tensors,
                         const RunOptions &options);

} // namespace fa_mlir::harness

#endif // FA_HARNESS_RUNNER_H
