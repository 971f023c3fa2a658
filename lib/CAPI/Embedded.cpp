//===- Embedded.cpp - The call that compiled programs make ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa-c/Runtime.h"

#include "Device.h"

#include "fa/Runtime/Executable.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>

using namespace fa_mlir;

struct FaEmbedded {
  FaDevice *device = nullptr;
  FaExecutable *executable = nullptr;

  ~FaEmbedded() {
    faExecutableDestroy(executable);
    faDeviceDestroy(device);
  }
};

void faAbortOnFailure(FaStatus status, const char *entry) {
  if (status == FaStatusSuccess)
    return;
  std::fprintf(stderr, "fa-mlir: error: in '%s': %s\n", entry,
               faGetLastError());
  std::abort();
}

/// What this loads is never unloaded, as the program may call it until it ends.
/// After a failure, the next call tries again.
static FaStatus loadOnce(FaEmbedded **state, const void *bytes, size_t size,
                         const char *entry,
                         FaStatus (*createDevice)(FaDevice **)) {
  std::atomic_ref<FaEmbedded *> loaded(*state);
  if (loaded.load(std::memory_order_acquire))
    return FaStatusSuccess;
  static std::mutex loading;
  std::scoped_lock lock(loading);
  if (loaded.load(std::memory_order_acquire))
    return FaStatusSuccess;

  auto embedded = std::make_unique<FaEmbedded>();
  FaBundle *bundle = nullptr;
  FaStatus status = faBundleCreate(bytes, size, &bundle);
  if (!status)
    status = createDevice(&embedded->device);
  if (!status)
    status = faExecutableCreate(bundle, entry, embedded->device,
                                &embedded->executable);
  faBundleDestroy(bundle);
  if (!status)
    loaded.store(embedded.release(), std::memory_order_release);
  return status;
}

static runtime::Result<std::shared_ptr<void>>
allocateWorkspace(const FaDevice &device, uint64_t bytes) {
  if (bytes == 0)
    return {};
  if (device.gpu)
    return device.gpu->allocate(bytes);
  static constexpr std::align_val_t kAlignment{
      runtime::Call::kWorkspaceAlignment};
  void *memory = operator new(bytes, kAlignment, std::nothrow);
  if (!memory)
    return runtime::Error{runtime::Error::Kind::Device,
                          "cannot allocate a workspace of " +
                              std::to_string(bytes) + " bytes"};
  return std::shared_ptr<void>(
      memory, [](void *data) { operator delete(data, kAlignment); });
}

static FaStatus launch(FaEmbedded &embedded, const char *entry,
                       const FaCall &call) {
  FaPlanInfo plan = {};
  FaStatus status = faExecutableLaunch(embedded.executable, &call, &plan);
  if (!status && plan.warning)
    std::fprintf(stderr, "fa-mlir: warning: in '%s': %s\n", entry,
                 plan.warning);
  return status;
}

uint64_t faGetEmbeddedWorkspace(FaEmbedded **state, const void *bundle,
                                size_t size, const char *entry,
                                FaStatus (*createDevice)(FaDevice **),
                                const FaArgument *arguments,
                                size_t numArguments) {
  FaCall call = {.arguments = arguments, .numArguments = numArguments};
  FaPlanInfo plan = {};
  if (loadOnce(state, bundle, size, entry, createDevice) ||
      faExecutableSelectPlan((*state)->executable, &call, &plan))
    return 0;
  return plan.workspaceBytes;
}

FaStatus faEnqueueEmbedded(FaEmbedded **state, const void *bundle, size_t size,
                           const char *entry,
                           FaStatus (*createDevice)(FaDevice **),
                           const FaArgument *arguments, size_t numArguments,
                           void *workspace, uint64_t workspaceBytes,
                           void *stream) {
  if (FaStatus status = loadOnce(state, bundle, size, entry, createDevice))
    return status;
  return launch(**state, entry,
                {arguments, numArguments, workspace, workspaceBytes, stream});
}

FaStatus faTryEmbedded(FaEmbedded **state, const void *bundle, size_t size,
                       const char *entry, FaStatus (*createDevice)(FaDevice **),
                       const FaArgument *arguments, size_t numArguments) {
  if (FaStatus status = loadOnce(state, bundle, size, entry, createDevice))
    return status;
  FaEmbedded &embedded = **state;
  uint64_t bytes = faGetEmbeddedWorkspace(
      state, bundle, size, entry, createDevice, arguments, numArguments);
  // Each call has its own, as several threads may be in here at once.
  auto workspace = allocateWorkspace(*embedded.device, bytes);
  if (!workspace)
    return capi::fail(workspace.error());
  if (FaStatus status = launch(
          embedded, entry, {arguments, numArguments, workspace->get(), bytes}))
    return status;

  // The program reads the results and frees the operands as soon as it likes.
  if (const runtime::GPUDriver *gpu = embedded.device->gpu)
    if (runtime::Status status = gpu->synchronize(); !status)
      return capi::fail(status.error());
  return FaStatusSuccess;
}

void faRunEmbedded(FaEmbedded **state, const void *bundle, size_t size,
                   const char *entry, FaStatus (*createDevice)(FaDevice **),
                   const FaArgument *arguments, size_t numArguments) {
  faAbortOnFailure(faTryEmbedded(state, bundle, size, entry, createDevice,
                                 arguments, numArguments),
                   entry);
}
