//===- VendorLibrary.h - What CUDA and HIP have in common -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_VENDORLIBRARY_H
#define FA_RUNTIME_VENDORLIBRARY_H

#include "fa/Runtime/Result.h"

#include <dlfcn.h>
#include <functional>

/// HIP copies CUDA's API, down to the numbers of these constants.
namespace fa_mlir::runtime::vendor {

using Code = int;
using ModuleHandle = struct OpaqueModule *;
using Function = struct OpaqueFunction *;
using Event = struct OpaqueEvent *;
using Stream = void *;

inline constexpr Code kSuccess = 0;
inline constexpr int kCaptureModeRelaxed = 2;

/// The functions of an open library, which each vendor adds to.
struct Library {
  virtual ~Library() = default;

  /// Turns a code into an error that starts with "cannot <action>".
  virtual Error describe(Code code, const std::string &action) const = 0;
  Status check(Code code, const char *action) const {
    return code == kSuccess ? Status() : describe(code, action);
  }

  /// Does `GPUDriver::time` on the current GPU.
  Result<double> time(const std::function<Status()> &enqueue) const;

  Code (*exchangeCaptureMode)(int *);
  Code (*createEvent)(Event *, unsigned);
  Code (*destroyEvent)(Event);
  Code (*recordEvent)(Event, Stream);
  Code (*waitForEvent)(Event);
  Code (*getElapsedTime)(float *, Event, Event);
  /// May be null.
  Code (*launchHostFunction)(Stream, void (*)(void *), void *) = nullptr;
};

/// Looks functions up in what `dlopen` returned.
struct Resolver {
  template <typename Pointer>
  void operator()(Pointer &function, const char *symbol) {
    function = reinterpret_cast<Pointer>(dlsym(handle, symbol));
    if (!function)
      missing = symbol;
  }

  void *handle;
  const char *missing = nullptr;
};

/// Lets this thread load or unload code without invalidating a graph that is
/// being captured.
class RelaxedCaptureScope {
public:
  explicit RelaxedCaptureScope(const Library &api) : api(api) {
    api.exchangeCaptureMode(&mode);
  }
  RelaxedCaptureScope(const RelaxedCaptureScope &) = delete;
  ~RelaxedCaptureScope() { api.exchangeCaptureMode(&mode); }

private:
  const Library &api;
  int mode = kCaptureModeRelaxed;
};

} // namespace fa_mlir::runtime::vendor

#endif // FA_RUNTIME_VENDORLIBRARY_H
