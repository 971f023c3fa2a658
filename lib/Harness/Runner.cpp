//===- Runner.cpp - Runs an entry on the host's tensors -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Runner.h"

#include "fa/Harness/Device.h"
#include "fa/Host/HostDriver.h"
#include "fa/Runtime/VulkanDriver.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

using namespace fa_mlir;
using namespace fa_mlir::harness;
using namespace fa_mlir::runtime;

static Status open(Device &device, const std::string &target,
                   const RunOptions &options) {
  if (options.benchmark && (target == host::kTarget || options.emulator))
    return invalid("--bench needs a real GPU");
  Status status = device.open(target, options.emulator);
  if (status || options.emulator || target == VulkanDriver::kTarget)
    return status;
  return invalid(status.error().message + "\n--emulate needs no GPU");
}

/// Times calls back to back on one set of inputs, which may well stay in L2.
static Result<double> benchmark(const Device &device, Executable &executable,
                                const Call &call) {
  constexpr int kRounds = 21, kCallsPerRound = 10;
  std::vector<double> times;
  for (int round = 0; round < kRounds; ++round) {
    Result<double> seconds = device.time(executable, call, kCallsPerRound);
    if (!seconds)
      return seconds;
    times.push_back(*seconds);
  }
  llvm::sort(times);
  return times[kRounds / 2];
}

Result<Outcome> harness::runEntry(const Bundle &bundle, const Entry &entry,
                                  Tensors &tensors, const RunOptions &options) {
  Device device;
  if (Status status = open(device, entry.target, options); !status)
    return status.error();
  auto created =
      Executable::create(bundle, entry, *device.driver, options.compiler);
  if (!created)
    return created.error();
  Executable &executable = **created;

  Result<Values> values = device.upload(entry, tensors);
  if (!values)
    return values.error();
  Call call = {.arguments = *values, .maxProcessors = options.maxProcessors};
  Result<Selection> selection = executable.select(call);
  if (!selection)
    return selection.error();

  call.workspaceBytes = selection->workspaceBytes;
  auto words = static_cast<int64_t>(llvm::divideCeil(call.workspaceBytes, 4));
  Result<Tensor> workspace = Tensor::create({words}, ElementType::F32);
  Result<void *> address =
      workspace ? device.upload(*workspace) : workspace.error();
  if (!address)
    return address.error();
  call.workspace = *address;

  if (Result<Selection> launched = executable.launch(call); !launched)
    return launched.error();
  Status status = device.downloadOutputs(entry, tensors, *values);
  if (status && options.keepWorkspace)
    status = device.download(*workspace, call.workspace);
  if (!status)
    return status.error();

  Result<double> seconds =
      options.benchmark ? benchmark(device, executable, call) : 0.0;
  if (!seconds)
    return seconds.error();
  return Outcome{selection->plan, device.name, *seconds, std::move(*workspace)};
}
