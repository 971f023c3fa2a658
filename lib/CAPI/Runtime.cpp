//===- Runtime.cpp - Load and launch bundles from C -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa-c/Runtime.h"

#include "Device.h"

#include "fa/Runtime/BundleFile.h"
#include "fa/Runtime/Executable.h"

#include <algorithm>

using namespace fa_mlir::capi;
using namespace fa_mlir::runtime;

static_assert(FA_DYNAMIC == Argument::kDynamic &&
              FA_MAX_RANK == ArgumentValue::kMaxRank &&
              FaTypeI16 == static_cast<int>(ElementType::I16) &&
              FaArgumentScalar == static_cast<int>(Argument::Kind::Scalar));

struct FaBundle {
  std::shared_ptr<const Bundle> contents;
  PlanCompiler compiler;
  std::vector<std::vector<FaArgumentInfo>> arguments;
  std::vector<FaEntryInfo> entries;
};

struct FaExecutable {
  std::shared_ptr<const Bundle> bundle;
  std::shared_ptr<Driver> driver;
  std::unique_ptr<Executable> executable;
};

//===----------------------------------------------------------------------===//
// Errors
//===----------------------------------------------------------------------===//

static thread_local std::string lastError;

const char *faGetLastError() { return lastError.c_str(); }

FaStatus fa_mlir::capi::fail(FaStatus status, std::string message) {
  lastError = std::move(message);
  return status;
}

FaStatus fa_mlir::capi::fail(const Error &error) {
  switch (error.kind) {
  case Error::Kind::InvalidArgument:
    return fail(FaStatusInvalidArgument, error.message);
  case Error::Kind::Unsupported:
    return fail(FaStatusUnsupported, error.message);
  case Error::Kind::BadBundle:
    return fail(FaStatusBadBundle, error.message);
  case Error::Kind::Device:
    return fail(FaStatusDeviceError, error.message);
  case Error::Kind::Compile:
    return fail(FaStatusCompileError, error.message);
  }
  __builtin_unreachable();
}

FaStatus fa_mlir::capi::failOnNull(const char *function) {
  return fail(FaStatusInvalidArgument,
              std::string(function) + " got a null pointer");
}

//===----------------------------------------------------------------------===//
// Bundles
//===----------------------------------------------------------------------===//

FaBundle *fa_mlir::capi::createBundle(Bundle contents, PlanCompiler compiler) {
  auto *result = new FaBundle{std::make_shared<Bundle>(std::move(contents)),
                              std::move(compiler)};
  for (const Entry &entry : result->contents->entries) {
    std::vector<FaArgumentInfo> &infos = result->arguments.emplace_back();
    for (const auto &[name, kind, type, shape, strided] : entry.arguments)
      infos.push_back({name.c_str(), static_cast<FaArgumentKind>(kind),
                       static_cast<FaType>(type), shape.size(), shape.data(),
                       strided});
    result->entries.push_back(
        {entry.name.c_str(), entry.target.c_str(), infos.size(), infos.data()});
  }
  return result;
}

FaStatus faBundleCreate(const void *bytes, size_t size, FaBundle **bundle) {
  if (!clearResult(bundle) || !bytes)
    return failOnNull(__func__);
  Result<Bundle> contents =
      readBundle({static_cast<const char *>(bytes), size});
  if (!contents)
    return fail(contents.error());
  *bundle = createBundle(std::move(*contents));
  return FaStatusSuccess;
}

void faBundleDestroy(FaBundle *bundle) { delete bundle; }

const FaEntryInfo *faBundleGetEntry(const FaBundle *bundle, size_t index) {
  return bundle && index < bundle->entries.size() ? &bundle->entries[index]
                                                  : nullptr;
}

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

static FaStatus createDevice(Result<std::unique_ptr<GPUDriver>> driver,
                             FaDevice **device) {
  if (!driver)
    return fail(driver.error());
  GPUDriver *gpu = driver->get();
  *device = new FaDevice{std::move(*driver), gpu->getTarget(), gpu};
  return FaStatusSuccess;
}

FaStatus faDeviceCreateCUDA(int ordinal, FaDevice **device) {
  if (!clearResult(device))
    return failOnNull(__func__);
  return createDevice(GPUDriver::openCUDA(ordinal), device);
}

FaStatus faDeviceCreateHIP(int ordinal, FaDevice **device) {
  if (!clearResult(device))
    return failOnNull(__func__);
  return createDevice(GPUDriver::openHIP(ordinal), device);
}

FaStatus faDeviceCreateVulkan(int ordinal, FaDevice **device) {
  if (!clearResult(device))
    return failOnNull(__func__);
  Result<std::unique_ptr<VulkanDriver>> driver = VulkanDriver::open(ordinal);
  if (!driver)
    return fail(driver.error());
  VulkanDriver *vulkan = driver->get();
  *device =
      new FaDevice{std::move(*driver), vulkan->getTarget(), nullptr, vulkan};
  return FaStatusSuccess;
}

void faDeviceDestroy(FaDevice *device) { delete device; }

const char *faDeviceGetTarget(const FaDevice *device) {
  return device ? device->target.c_str() : "";
}

static Status checkTarget(const FaDevice &device, const std::string &target) {
  if (device.gpu)
    return device.gpu->checkTarget(target);
  if (device.target != target)
    return Error{Error::Kind::Unsupported, "the kernel was compiled for " +
                                               target + ", but the device is " +
                                               device.target};
  return {};
}

//===----------------------------------------------------------------------===//
// Executables
//===----------------------------------------------------------------------===//

FaStatus faExecutableCreate(const FaBundle *bundle, const char *entry,
                            const FaDevice *device, FaExecutable **executable) {
  if (!clearResult(executable) || !bundle || !device)
    return failOnNull(__func__);
  Result<const Entry *> found =
      findEntry(*bundle->contents, entry ? entry : "");
  if (!found)
    return fail(found.error());
  for (const Entry &each : bundle->contents->entries)
    if (each.name == (*found)->name && each.target == device->target)
      found = &each;
  if (Status status = checkTarget(*device, (*found)->target); !status)
    return fail(status.error());
  auto created = Executable::create(*bundle->contents, **found, *device->driver,
                                    bundle->compiler);
  if (!created)
    return fail(created.error());
  if (device->vulkan)
    *created = device->vulkan->stage(std::move(*created), **found);
  *executable =
      new FaExecutable{bundle->contents, device->driver, std::move(*created)};
  return FaStatusSuccess;
}

void faExecutableDestroy(FaExecutable *executable) { delete executable; }

FaStatus faExecutableLoadKernels(FaExecutable *executable) {
  if (!executable)
    return failOnNull(__func__);
  Status status = executable->executable->loadKernels();
  return status ? FaStatusSuccess : fail(status.error());
}

/// Translates `call`, passes it to `action`, and translates what that selects.
static FaStatus serve(const FaCall &call, FaPlanInfo *plan, auto action) {
  if (call.numArguments > Call::kMaxArguments)
    return fail(FaStatusInvalidArgument, "no entry takes " +
                                             std::to_string(call.numArguments) +
                                             " arguments");
  ArgumentValue values[Call::kMaxArguments];
  for (size_t i = 0; i < call.numArguments; ++i) {
    const FaArgument &from = call.arguments[i];
    if (from.type > FaTypeI16)
      return fail(FaStatusInvalidArgument, "argument " + std::to_string(i) +
                                               " has the unknown type " +
                                               std::to_string(from.type));
    values[i] = {from.data, static_cast<ElementType>(from.type), from.rank,
                 std::to_array(from.sizes), std::to_array(from.strides)};
  }

  Result<Selection> selection =
      action(Call{std::span(values, call.numArguments), call.workspace,
                  call.workspaceBytes, call.stream, call.maxProcessors});
  if (!selection)
    return fail(selection.error());
  if (plan)
    *plan = {selection->plan->name.c_str(), selection->workspaceBytes,
             selection->shouldWarn ? selection->plan->warning.c_str()
                                   : nullptr};
  return FaStatusSuccess;
}

FaStatus faExecutableSelectPlan(const FaExecutable *executable,
                                const FaCall *call, FaPlanInfo *plan) {
  if (!executable || !call || !call->arguments || !plan)
    return failOnNull(__func__);
  return serve(*call, plan, [&](const Call &translated) {
    return executable->executable->select(translated);
  });
}

FaStatus faExecutableLaunch(FaExecutable *executable, const FaCall *call,
                            FaPlanInfo *plan) {
  if (!executable || !call || !call->arguments)
    return failOnNull(__func__);
  return serve(*call, plan, [&](const Call &translated) {
    return executable->executable->launch(translated);
  });
}
