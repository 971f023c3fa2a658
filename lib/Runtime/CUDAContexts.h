//===- CUDAContexts.h - Which context a call works in ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_CUDACONTEXTS_H
#define FA_RUNTIME_CUDACONTEXTS_H

#include "CUDALibrary.h"

namespace fa_mlir::runtime::cuda {

/// A call works in its thread's current context if that is on the GPU, and
/// otherwise in the *home* context: the one that was current there at `attach`,
/// or else the primary one. Only a primary context can be retained, so any
/// other may be gone by the next call.
class Contexts {
public:
  explicit Contexts(const Library &api) : api(api) {}
  Contexts(const Contexts &) = delete;
  ~Contexts();

  Status attach(Device gpu);

  /// Makes the context of a call current for a while.
  class Scope {
  public:
    explicit Scope(const Contexts &contexts);
    Scope(const Scope &) = delete;
    ~Scope();

    Status status;
    ContextId id = 0;

  private:
    const Library &api;
    bool pushed = false;
  };

  /// Unloads `module` if its context is known to exist. Otherwise it ends with
  /// that context.
  void unload(ModuleHandle module, ContextId owner) const;

  const Library &api;

private:
  /// Returns the thread's context if it is on the GPU, or else null.
  Context getCurrent() const;
  bool is(Context context, ContextId id) const;

  Device device = 0;
  Context home = nullptr;
  ContextId homeId = 0;
  bool isRetained = false;
};

} // namespace fa_mlir::runtime::cuda

#endif // FA_RUNTIME_CUDACONTEXTS_H
