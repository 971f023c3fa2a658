//===- Device.h - A device, and tensors on it -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_DEVICE_H
#define FA_HARNESS_DEVICE_H

#include "fa/Emulator/Emulator.h"
#include "fa/Harness/Tensor.h"
#include "fa/Runtime/GPUDriver.h"

namespace fa_mlir::harness {

/// An entry's arguments as a device finds them.
using Values = std::vector<runtime::ArgumentValue>;

/// A driver, and the copies of tensors that it needs if it is a GPU's.
class Device {
public:
  /// Opens the host, the first GPU that could run `target`, or its emulator.
  Status open(const std::string &target,
              const std::optional<emulator::Options> &emulator);

  /// Returns where the device finds the contents of `tensor`.
  Result<void *> upload(const Tensor &tensor);
  Result<Values> upload(const runtime::Entry &entry, const Tensors &tensors);
  /// Copies `tensor` again to where `upload` has put it.
  Status refresh(const Tensor &tensor, void *address) const;
  Status download(Tensor &tensor, const void *address) const;
  Status downloadOutputs(const runtime::Entry &entry, Tensors &tensors,
                         const Values &values) const;

  /// Returns the seconds that a GPU takes for a call, as the mean of `count`
  /// back to back, which go round `calls`.
  Result<double> time(runtime::Executable &executable,
                      llvm::ArrayRef<runtime::Call> calls, size_t count) const;

  /// For people.
  std::string name;
  std::unique_ptr<runtime::Driver> driver;
  runtime::GPUDriver *gpu = nullptr;

private:
  std::vector<std::shared_ptr<void>> allocations;
};

} // namespace fa_mlir::harness

#endif // FA_HARNESS_DEVICE_H
