//===- CUDALibrary.h - The part of libcuda that we call -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_CUDALIBRARY_H
#define FA_RUNTIME_CUDALIBRARY_H

#include "VendorLibrary.h"

#include <cstddef>

/// These declarations mirror `cuda.h` of CUDA 12.0 and later, so that building
/// needs no toolkit. A unit test compares the two where there is one.
namespace fa_mlir::runtime::cuda {

using vendor::Code, vendor::Function, vendor::kSuccess, vendor::ModuleHandle,
    vendor::Stream;

using Device = int;
using Address = unsigned long long;
using Context = struct OpaqueContext *;
/// Unlike a handle, this is never used for another context.
using ContextId = unsigned long long;

inline constexpr int kDeviceMultiprocessorCount = 16;
inline constexpr int kDeviceCapabilityMajor = 75;
inline constexpr int kDeviceCapabilityMinor = 76;
inline constexpr int kDeviceMaxBlockSharedBytes = 97;
inline constexpr int kDeviceHasClusters = 120;
inline constexpr int kFunctionMaxDynamicSharedBytes = 8;
inline constexpr int kFunctionSharedCarveOut = 9;
inline constexpr int kFunctionAllowsLargeClusters = 14;
inline constexpr int kCarveOutMaxShared = 100;
inline constexpr int kJitErrorLog = 5;
inline constexpr int kJitErrorLogBytes = 6;
inline constexpr int kLaunchClusterDimension = 4;
inline constexpr int kLaunchProgrammaticSerialization = 6;
inline constexpr int kMapTypeUInt8 = 0;
inline constexpr int kMapTypeUInt16 = 1;
inline constexpr int kMapTypeUInt32 = 2;
inline constexpr int kMapTypeInt32 = 3;
inline constexpr int kMapTypeUInt64 = 4;
inline constexpr int kMapTypeInt64 = 5;
inline constexpr int kMapTypeFloat16 = 6;
inline constexpr int kMapTypeFloat32 = 7;
inline constexpr int kMapTypeBFloat16 = 9;
inline constexpr int kMapInterleaveNone = 0;
inline constexpr int kMapSwizzleNone = 0;
inline constexpr int kMapSwizzle32 = 1;
inline constexpr int kMapSwizzle64 = 2;
inline constexpr int kMapSwizzle128 = 3;
inline constexpr int kMapPromoteL2By128 = 2;
inline constexpr int kMapFillZero = 0;

struct LaunchAttribute {
  int id;
  /// A union in `cuda.h`; a cluster's dimensions are its first three words.
  alignas(8) unsigned value[16];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned sharedBytes;
  Stream stream;
  LaunchAttribute *attributes;
  unsigned numAttributes;
};

/// X(name, the suffix of its symbol, parameters...)
#define FA_CUDA_FUNCTIONS(X)                                                   \
  X(cuInit, "", unsigned)                                                      \
  X(cuGetErrorName, "", Code, const char **)                                   \
  X(cuGetErrorString, "", Code, const char **)                                 \
  X(cuDeviceGet, "", Device *, int)                                            \
  X(cuDeviceGetName, "", char *, int, Device)                                  \
  X(cuDeviceGetAttribute, "", int *, int, Device)                              \
  X(cuDevicePrimaryCtxRetain, "", Context *, Device)                           \
  X(cuDevicePrimaryCtxRelease, "_v2", Device)                                  \
  X(cuDevicePrimaryCtxGetState, "", Device, unsigned *, int *)                 \
  X(cuCtxGetId, "", Context, ContextId *)                                      \
  X(cuCtxGetCurrent, "", Context *)                                            \
  X(cuCtxGetDevice, "", Device *)                                              \
  X(cuCtxPushCurrent, "_v2", Context)                                          \
  X(cuCtxPopCurrent, "_v2", Context *)                                         \
  X(cuCtxSynchronize, "", void)                                                \
  X(cuModuleLoadDataEx, "", ModuleHandle *, const void *, unsigned, int *,     \
    void **)                                                                   \
  X(cuModuleUnload, "", ModuleHandle)                                          \
  X(cuModuleGetFunction, "", Function *, ModuleHandle, const char *)           \
  X(cuFuncSetAttribute, "", Function, int, int)                                \
  X(cuOccupancyMaxPotentialClusterSize, "", int *, Function,                   \
    const LaunchConfig *)                                                      \
  X(cuOccupancyMaxActiveClusters, "", int *, Function, const LaunchConfig *)   \
  X(cuTensorMapEncodeTiled, "", void *, int, uint32_t, void *,                 \
    const uint64_t *, const uint64_t *, const uint32_t *, const uint32_t *,    \
    int, int, int, int)                                                        \
  X(cuLaunchKernelEx, "", const LaunchConfig *, Function, void **, void **)    \
  X(cuMemAlloc, "_v2", Address *, size_t)                                      \
  X(cuMemFree, "_v2", Address)                                                 \
  X(cuMemcpy, "", Address, Address, size_t)

struct Library final : vendor::Library {
  /// Opens and initialises the driver, once for the process.
  static Result<const Library *> get();

  Error describe(Code code, const std::string &action) const override;

#define FA_DECLARE(name, suffix, ...) Code (*name)(__VA_ARGS__);
  FA_CUDA_FUNCTIONS(FA_DECLARE)
#undef FA_DECLARE
};

} // namespace fa_mlir::runtime::cuda

#endif // FA_RUNTIME_CUDALIBRARY_H
