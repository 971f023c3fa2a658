//===- Embedded.cpp - The call that compiled programs make ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa-c/Runtime.h"

#include "Device.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>

using namespace fa_mlir;

struct FaEmbedded {
  FaDevice *device = nullptr;
  FaExecutable *executable = nullptr;
};

static void abortOnFailure(FaStatus status, const char *entry) {
  if (status == FaStatusSuccess)
    return;
  std::fprintf(stderr, "fa-mlir: error: in '%s': %s\n", entry,
               faGetLastError());
  std::abort();
}

/// What this loads is never unloaded, as the program may call it until it ends.
static FaEmbedded *loadOnce(FaEmbedded **state, const void *bytes, size_t size,
                            const char *entry,
                            FaStatus (*createDevice)(FaDevice **)) {
  std::atomic_ref<FaEmbedded *> loaded(*state);
  if (FaEmbedded *embedded = loaded.load(std::memory_order_acquire))
    return embedded;
  static std::mutex loading;
  std::scoped_lock lock(loading);
  if (FaEmbedded *embedded = loaded.load(std::memory_order_acquire))
    return embedded;

  auto *embedded = new FaEmbedded;
  FaBundle *bundle = nullptr;
  abortOnFailure(faBundleCreate(bytes, size, &bundle), entry);
  abortOnFailure(createDevice(&embedded->device), entry);
  abortOnFailure(faExecutableCreate(bundle, entry, embedded->device,
                                    &embedded->executable),
                 entry);
  faBundleDestroy(bundle);
  loaded.store(embedded, std::memory_order_release);
  return embedded;
}

void faRunEmbedded(FaEmbedded **state, const void *bundle, size_t size,
                   const char *entry, FaStatus (*createDevice)(FaDevice **),
                   const FaArgument *arguments, size_t numArguments) {
  FaEmbedded *embedded = loadOnce(state, bundle, size, entry, createDevice);
  FaCall call = {.arguments = arguments, .numArguments = numArguments};
  FaPlanInfo plan = {};
  abortOnFailure(faExecutableLaunch(embedded->executable, &call, &plan), entry);
  if (plan.warning)
    std::fprintf(stderr, "fa-mlir: warning: in '%s': %s\n", entry,
                 plan.warning);

  // The program reads the results and frees the operands as soon as it likes.
  if (const runtime::CUDADriver *gpu = embedded->device->gpu)
    if (runtime::Status status = gpu->synchronize(); !status)
      abortOnFailure(capi::fail(status.error()), entry);
}
