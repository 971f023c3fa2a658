//===- Compiler.h - Compile descriptions from C ---------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_C_COMPILER_H
#define FA_C_COMPILER_H

#include "fa-c/Runtime.h"

// This half of the API is everything that needs LLVM.

#ifdef __cplusplus
extern "C" {
#endif

typedef enum FaEmit {
  FaEmitBundle,
  FaEmitAlgorithm,
  FaEmitTile,
  FaEmitThreads,
  FaEmitLLVM,
  FaEmitAssembly,
} FaEmit;

/// Only `target` is required; the rest may be zero.
typedef struct FaCompileOptions {
  const char *target;
  /// The text of an `#fa.schedule`, instead of the target's own choice.
  const char *schedule;
  /// The path of NVIDIA's assembler, instead of a search for it.
  const char *ptxas;
  /// The path of a tuning file, or its text.
  const char *tuning;
  /// An `FaEmit`.
  uint32_t emit;
} FaCompileOptions;

typedef struct FaCompilation FaCompilation;

/// Returns the name of target `index`, or null if there are not that many.
const char *faGetTargetName(size_t index);

/// Compiles MLIR text at any level. After `FaStatusCompileError`,
/// `faGetLastError` has the diagnostics.
FaStatus faCompile(const char *source, const FaCompileOptions *options,
                   FaCompilation **compilation);
void faCompilationDestroy(FaCompilation *compilation);

/// Returns what `emit` asked for: the bytes of a bundle, or text. Like the
/// strings below, it ends in a null character and lives as long as its owner.
const char *faCompilationGetOutput(const FaCompilation *compilation,
                                   size_t *size);

/// For a bundle: each kernel's schedule, registers, spills and shared memory.
const char *faCompilationGetReport(const FaCompilation *compilation);

/// Returns the warnings and remarks.
const char *faCompilationGetDiagnostics(const FaCompilation *compilation);

//===----------------------------------------------------------------------===//
// Devices that run on the host
//===----------------------------------------------------------------------===//

/// Creates the device for the target `cpu`.
FaStatus faDeviceCreateHost(FaDevice **device);

/// Creates an emulated GPU whose memory is the host's. `seed` chooses the order
/// of its threads and its asynchronous work; `processors` may be 0 for a few.
FaStatus faDeviceCreateEmulator(const char *target, uint64_t seed,
                                uint32_t processors, FaDevice **device);

/// The same, but a race in global memory is no error. A correct kernel has one
/// if its indices name one place twice.
FaStatus faDeviceCreateEmulatorAllowingGlobalRaces(const char *target,
                                                   uint64_t seed,
                                                   uint32_t processors,
                                                   FaDevice **device);

//===----------------------------------------------------------------------===//
// For programs that link MLIR themselves
//===----------------------------------------------------------------------===//

// These are in the static library only: libfa_mlir.so has a private copy of
// MLIR, which cannot work on the objects of another. The types are those of
// mlir-c/IR.h.
struct MlirDialectRegistry;
struct MlirModule;

void faRegisterDialects(struct MlirDialectRegistry registry);

/// Like `faCompile`. Leaves `module` as it was.
FaStatus faCompileModule(struct MlirModule module,
                         const FaCompileOptions *options,
                         FaCompilation **compilation);

#ifdef __cplusplus
}
#endif

#endif // FA_C_COMPILER_H
