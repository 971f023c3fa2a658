//===- Backend.h - From a thread's ops to a binary ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_BACKEND_H
#define FA_TARGET_BACKEND_H

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Runtime/Bundle.h"
#include "fa/Target/Chip.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Pass/PassManager.h"

namespace mlir::fa {

class Emitter;

/// A kernel for the device, and what its assembler said about it.
struct Binary {
  ::fa_mlir::runtime::Module module;
  std::string report;
  int64_t spilledBytes = 0;
};

struct SerializeOptions {
  /// The vendor's assembler. If empty, it is searched for.
  std::string assembler;
};

/// An instruction set, or the format that a driver compiles.
class Backend {
public:
  virtual ~Backend() = default;

  virtual const Emitter &getEmitter() const = 0;
  /// Adds the dialects that the emitter and the serializer use.
  virtual void getDependentDialects(DialectRegistry &registry) const = 0;
  /// Adds the passes that make a `gpu.module` of threads ready to serialize.
  virtual void buildPasses(OpPassManager &pm) const = 0;
  /// Returns the attribute for the objects of a `gpu.binary`.
  virtual Attribute getObjectTarget(MLIRContext *context) const = 0;
  virtual FailureOr<Binary>
  serialize(gpu::GPUModuleOp module, const SerializeOptions &options) const = 0;

  /// Returns the function of the C API that opens such a GPU, if there is one.
  virtual StringRef getDeviceFactory() const { return {}; }
  /// Whether a call takes a stream and the GPU's memory, as the `gpu` dialect's
  /// ops do.
  virtual bool hasStreams() const { return false; }
  /// For kernels that have no assembly, returns what to ask for instead.
  virtual StringRef getOtherSource() const { return {}; }
};

} // namespace mlir::fa

#endif // FA_TARGET_BACKEND_H
