//===- Device.cpp - A device, and tensors on it ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Device.h"

#include "fa/Host/HostDriver.h"
#include "fa/Runtime/VulkanDriver.h"

#include "llvm/ADT/STLExtras.h"

using namespace fa_mlir;
using namespace fa_mlir::harness;
using namespace fa_mlir::runtime;

Status Device::open(const std::string &target,
                    const std::optional<emulator::Options> &emulator) {
  if (target == host::kTarget) {
    if (emulator)
      return invalid("--emulate needs a GPU target, not " + target);
    name = "the host";
    driver = host::createDriver();
  } else if (target == VulkanDriver::kTarget) {
    if (emulator)
      return invalid("--emulate cannot run " + target +
                     "; lavapipe is a Vulkan driver that needs no GPU");
    auto opened = VulkanDriver::open(0);
    if (!opened)
      return opened.error();
    gpu = opened->get();
    name = gpu->getName();
    driver = std::move(*opened);
  } else if (emulator) {
    name = "the emulator";
    auto created = emulator::createDriver(target, *emulator);
    if (!created)
      return created.error();
    driver = std::move(*created);
  } else {
    name = "the GPU";
    auto opened = GPUDriver::needsHIP(target) ? GPUDriver::openHIP(0)
                                              : GPUDriver::openCUDA(0);
    Status status = opened ? (*opened)->checkTarget(target) : opened.error();
    if (!status)
      return status;
    gpu = opened->get();
    driver = std::move(*opened);
  }
  return {};
}

Result<void *> Device::upload(const Tensor &tensor) {
  if (!gpu)
    return static_cast<void *>(tensor.getBytes().data());
  Result<std::shared_ptr<void>> memory =
      gpu->allocate(tensor.getBytes().size());
  if (!memory)
    return memory.error();
  void *address = allocations.emplace_back(std::move(*memory)).get();
  if (Status status = refresh(tensor, address); !status)
    return status.error();
  return address;
}

Result<Values> Device::upload(const Entry &entry, const Tensors &tensors) {
  Values values;
  for (auto [argument, tensor] : llvm::zip_equal(entry.arguments, tensors)) {
    Result<void *> address = argument.kind == Argument::Kind::Scalar
                                 ? static_cast<void *>(tensor.getBytes().data())
                                 : upload(tensor);
    if (!address)
      return address.error();
    values.push_back(tensor.describe(*address));
  }
  return values;
}

Status Device::refresh(const Tensor &tensor, void *address) const {
  llvm::MutableArrayRef<char> bytes = tensor.getBytes();
  return gpu ? gpu->copy(address, bytes.data(), bytes.size(),
                         GPUDriver::Direction::ToDevice)
             : Status();
}

Status Device::download(Tensor &tensor, const void *address) const {
  llvm::MutableArrayRef<char> bytes = tensor.getBytes();
  return gpu ? gpu->copy(bytes.data(), address, bytes.size(),
                         GPUDriver::Direction::ToHost)
             : Status();
}

Status Device::downloadOutputs(const Entry &entry, Tensors &tensors,
                               const Values &values) const {
  for (auto [argument, tensor, value] :
       llvm::zip_equal(entry.arguments, tensors, values))
    if (argument.kind == Argument::Kind::Output)
      if (Status status = download(tensor, value.data); !status)
        return status;
  return {};
}

Result<double> Device::time(Executable &executable, llvm::ArrayRef<Call> calls,
                            size_t count) const {
  Result<double> seconds = gpu->time([&]() -> Status {
    for (size_t index = 0; index < count; ++index)
      if (auto launched = executable.launch(calls[index % calls.size()]);
          !launched)
        return launched.error();
    return {};
  });
  if (!seconds)
    return seconds;
  return *seconds / static_cast<double>(count);
}
