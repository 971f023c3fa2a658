//===- CUDAContexts.cpp - Which context a call works in -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CUDAContexts.h"

#include "Errors.h"

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::cuda;

Context Contexts::getCurrent() const {
  // Without a context `cuCtxGetDevice` fails, which compute-sanitizer reports.
  Context current = nullptr;
  Device owner = 0;
  bool isOurs = api.cuCtxGetCurrent(&current) == kSuccess && current &&
                api.cuCtxGetDevice(&owner) == kSuccess && owner == device;
  return isOurs ? current : nullptr;
}

bool Contexts::is(Context context, ContextId id) const {
  ContextId found = 0;
  return context && api.cuCtxGetId(context, &found) == kSuccess && found == id;
}

Status Contexts::attach(Device gpu) {
  device = gpu;
  home = getCurrent();
  // Retaining an idle primary context would start it, which takes memory.
  unsigned flags = 0;
  int isActive = 0;
  Code result = api.cuDevicePrimaryCtxGetState(device, &flags, &isActive);
  if (result == kSuccess && (!home || isActive)) {
    Context primary = nullptr;
    result = api.cuDevicePrimaryCtxRetain(&primary, device);
    isRetained = result == kSuccess && (!home || home == primary);
    if (isRetained)
      home = primary;
    else if (result == kSuccess)
      api.cuDevicePrimaryCtxRelease(device);
  }
  if (result == kSuccess)
    result = api.cuCtxGetId(home, &homeId);
  return api.check(result, "get a context");
}

Contexts::~Contexts() {
  if (isRetained)
    api.cuDevicePrimaryCtxRelease(device);
}

Contexts::Scope::Scope(const Contexts &contexts) : api(contexts.api) {
  Context context = contexts.getCurrent();
  Code result = kSuccess;
  if (!context) {
    context = contexts.home;
    if (!contexts.isRetained && !contexts.is(context, contexts.homeId)) {
      status = deviceError(
          "the CUDA context in which the device was opened has been destroyed; "
          "make another one current on this GPU, or open the device again");
      return;
    }
    result = api.cuCtxPushCurrent(context);
    pushed = result == kSuccess;
  }
  if (result == kSuccess)
    result = api.cuCtxGetId(context, &id);
  status = api.check(result, "use the GPU's context");
}

Contexts::Scope::~Scope() {
  Context popped = nullptr;
  if (pushed)
    api.cuCtxPopCurrent(&popped);
}

void Contexts::unload(ModuleHandle module, ContextId owner) const {
  vendor::RelaxedCaptureScope relaxed(api);
  if (is(getCurrent(), owner)) {
    api.cuModuleUnload(module);
  } else if (isRetained && is(home, owner) &&
             api.cuCtxPushCurrent(home) == kSuccess) {
    api.cuModuleUnload(module);
    Context popped = nullptr;
    api.cuCtxPopCurrent(&popped);
  }
}
