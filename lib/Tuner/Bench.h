//===- Bench.h - Check and time kernels on one shape ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TUNER_BENCH_H
#define FA_TUNER_BENCH_H

#include "fa/Harness/Device.h"
#include "fa/Harness/Gradients.h"

namespace fa_mlir::tuner {

using runtime::Result;
using runtime::Status;

/// One set of arguments on a GPU, with the right results for them.
class Bench {
public:
  /// `entry` and `tensors` must outlive this.
  Bench(const runtime::Entry &entry, harness::Tensors &tensors)
      : entry(entry), tensors(tensors) {}

  Status open();
  /// Uploads and checks the arguments, and computes the reference. `bundle`
  /// holds the entry, and needs no kernels. A backward pass must have been
  /// given the results of a forward pass.
  Status prepare(const runtime::Bundle &bundle,
                 harness::Description &description);

  const harness::Device &getDevice() const { return device; }
  /// Any thread may select a plan for this.
  runtime::Call getCall() const { return {.arguments = copies.front()}; }

  /// Runs `executable` once, and returns what is wrong with its results.
  Result<std::string> check(runtime::Executable &executable);
  /// Returns the microseconds of a call, from about 2 ms of them.
  Result<double> time(runtime::Executable &executable);

private:
  Status prepareGradients(harness::Description &description);
  /// Returns what is wrong with the outputs among `tensors`.
  std::string findFault() const;
  Result<std::vector<runtime::Call>> getCalls(runtime::Executable &executable);

  const runtime::Entry &entry;
  harness::Tensors &tensors;
  harness::Device device;
  harness::Reference reference;
  std::optional<harness::GradientReference> gradients;
  /// The arguments that those are for.
  harness::Values checked;
  /// They differ in the addresses of Q, K and V.
  std::vector<harness::Values> copies;
  std::shared_ptr<void> workspace;
  uint64_t workspaceBytes = 0;
};

} // namespace fa_mlir::tuner

#endif // FA_TUNER_BENCH_H
