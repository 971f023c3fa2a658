//===- CUDALibrary.cpp - The part of libcuda that we call -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CUDALibrary.h"

#include "Errors.h"

using namespace fa_mlir::runtime;
using cuda::Library;

static Result<Library> openLibrary() {
  // Never closed: the driver's threads outlive any user of it.
  vendor::Resolver resolve = {dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)};
  if (!resolve.handle)
    return deviceError("cannot open NVIDIA's driver: ", dlerror());

  Library library = {};
#define FA_RESOLVE(name, suffix, ...) resolve(library.name, #name suffix);
  FA_CUDA_FUNCTIONS(FA_RESOLVE)
#undef FA_RESOLVE
  resolve(library.exchangeCaptureMode, "cuThreadExchangeStreamCaptureMode");
  resolve(library.createEvent, "cuEventCreate");
  resolve(library.destroyEvent, "cuEventDestroy_v2");
  resolve(library.recordEvent, "cuEventRecord");
  resolve(library.waitForEvent, "cuEventSynchronize");
  resolve(library.getElapsedTime, "cuEventElapsedTime");
  if (resolve.missing)
    return deviceError("NVIDIA's driver has no ", resolve.missing,
                       "; one for CUDA 12.0 or later is needed");

  // Timing can do without this one.
  resolve(library.launchHostFunction, "cuLaunchHostFunc");

  if (Status status = library.check(library.cuInit(0), "start CUDA"); !status)
    return status.error();
  return library;
}

Result<const Library *> Library::get() {
  // Never destroyed, since a static object may unload its kernels at exit.
  static Result<Library> &library = *new Result<Library>(openLibrary());
  if (!library)
    return library.error();
  return &*library;
}

Error Library::describe(Code code, const std::string &action) const {
  const char *name = nullptr, *text = nullptr;
  if (cuGetErrorName(code, &name) != kSuccess ||
      cuGetErrorString(code, &text) != kSuccess)
    return deviceError("cannot ", action, ": CUDA error ", code);
  return deviceError("cannot ", action, ": ", text, " (", name, ")");
}
