//===- Runtime.h - Load and launch bundles from C -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_C_RUNTIME_H
#define FA_C_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

// This half of the API needs no LLVM. Any number of threads may use an object
// at once. Objects keep alive what they were made from, so they may be
// destroyed in any order. A function that fails to make an object gives null;
// destroying null does nothing, and its strings are empty.

#ifdef __cplusplus
extern "C" {
#endif

typedef enum FaStatus {
  FaStatusSuccess,
  FaStatusInvalidArgument,
  FaStatusUnsupported,
  FaStatusBadBundle,
  FaStatusDeviceError,
  FaStatusCompileError,
} FaStatus;

/// Describes this thread's last failure. Valid until its next one.
const char *faGetLastError(void);

//===----------------------------------------------------------------------===//
// Bundles
//===----------------------------------------------------------------------===//

typedef struct FaBundle FaBundle;

typedef enum FaType {
  FaTypeBF16,
  FaTypeF16,
  FaTypeF32,
  FaTypeI32,
  FaTypeI64,
  FaTypeU32,
  FaTypeU64,
  FaTypeF8E4M3,
  /// One byte, which is 0 or 1.
  FaTypeBool,
  FaTypeI8,
  FaTypeU8,
  FaTypeI16,
} FaType;

typedef enum FaArgumentKind {
  FaArgumentInput,
  FaArgumentOutput,
  FaArgumentScalar,
} FaArgumentKind;

#define FA_DYNAMIC (-1)

typedef struct FaArgumentInfo {
  const char *name;
  FaArgumentKind kind;
  FaType type;
  size_t rank;
  /// Sizes, or `FA_DYNAMIC` for those that each call chooses.
  const int64_t *shape;
  /// If 0, the last dimension must be contiguous.
  int strided;
} FaArgumentInfo;

typedef struct FaEntryInfo {
  const char *name;
  const char *target;
  size_t numArguments;
  const FaArgumentInfo *arguments;
} FaEntryInfo;

/// Reads the contents of a `.fab` file, and keeps no pointer to them.
FaStatus faBundleCreate(const void *bytes, size_t size, FaBundle **bundle);
void faBundleDestroy(FaBundle *bundle);

/// Returns entry `index`, which lives as long as `bundle`, or null if there are
/// not that many.
const FaEntryInfo *faBundleGetEntry(const FaBundle *bundle, size_t index);

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

typedef struct FaDevice FaDevice;

/// Opens an NVIDIA GPU. Kernels run in the launching thread's current context
/// if that is on this GPU. Otherwise they run in the context that is current on
/// it now, or with none in its primary context, which the device retains.
FaStatus faDeviceCreateCUDA(int ordinal, FaDevice **device);

/// Opens an AMD GPU, through the copy of HIP that the process has loaded, or
/// else ROCm's.
FaStatus faDeviceCreateHIP(int ordinal, FaDevice **device);

/// Opens a Vulkan device, counting from discrete GPUs to CPUs. Its tensors and
/// workspace are in the host's memory: a launch allocates, copies and waits.
FaStatus faDeviceCreateVulkan(int ordinal, FaDevice **device);
void faDeviceDestroy(FaDevice *device);

/// Returns the target that `device` runs, such as "sm_90a".
const char *faDeviceGetTarget(const FaDevice *device);

//===----------------------------------------------------------------------===//
// Executables
//===----------------------------------------------------------------------===//

typedef struct FaExecutable FaExecutable;

#define FA_MAX_RANK 6

/// A tensor in the device's memory, or a scalar: rank 0, in the host's.
typedef struct FaArgument {
  void *data;
  /// An `FaType`.
  uint32_t type;
  uint32_t rank;
  int64_t sizes[FA_MAX_RANK];
  /// In elements.
  int64_t strides[FA_MAX_RANK];
} FaArgument;

typedef struct FaCall {
  const FaArgument *arguments;
  size_t numArguments;
  /// Scratch memory on the device, aligned to 16 bytes.
  void *workspace;
  uint64_t workspaceBytes;
  /// A `CUstream`, `cudaStream_t` or `hipStream_t`. Other devices finish before
  /// they return.
  void *stream;
  /// The most multiprocessors that the call takes at once, or 0 for all.
  uint32_t maxProcessors;
} FaCall;

/// What serves a call. The strings live as long as the executable.
typedef struct FaPlanInfo {
  const char *name;
  uint64_t workspaceBytes;
  /// Null, except after the first launch of a plan that the user should hear
  /// about, such as a slow one.
  const char *warning;
} FaPlanInfo;

/// Prepares the entry called `entry`, or the only one if that is null.
FaStatus faExecutableCreate(const FaBundle *bundle, const char *entry,
                            const FaDevice *device, FaExecutable **executable);

/// Unloads the kernels, so their launches and graphs must have ended.
void faExecutableDestroy(FaExecutable *executable);

/// Loads the kernels of every plan that the device may pick, now instead of on
/// their first launch.
FaStatus faExecutableLoadKernels(FaExecutable *executable);

/// Checks the arguments, and tells which plan they get and how much workspace
/// it needs. Addresses matter only by their alignment, and may be null.
FaStatus faExecutableSelectPlan(const FaExecutable *executable,
                                const FaCall *call, FaPlanInfo *plan);

/// With CUDA and HIP, enqueues the call without allocating or synchronising, so
/// it may be captured in a graph. `plan` may be null.
FaStatus faExecutableLaunch(FaExecutable *executable, const FaCall *call,
                            FaPlanInfo *plan);

//===----------------------------------------------------------------------===//
// For the code that -fa-lower-to-target leaves
//===----------------------------------------------------------------------===//

typedef struct FaEmbedded FaEmbedded;

/// Runs `entry` of the bundle in `bundle`, and waits for it. The first call
/// loads it on the device that `createDevice` makes, and keeps it in `*state`,
/// which must start as null. The op that this call replaces has no status, so a
/// failure is printed and aborts the program.
void faRunEmbedded(FaEmbedded **state, const void *bundle, size_t size,
                   const char *entry, FaStatus (*createDevice)(FaDevice **),
                   const FaArgument *arguments, size_t numArguments);

/// Does the same for an op that has a status, and returns a failure.
FaStatus faTryEmbedded(FaEmbedded **state, const void *bundle, size_t size,
                       const char *entry, FaStatus (*createDevice)(FaDevice **),
                       const FaArgument *arguments, size_t numArguments);

/// Returns the bytes of workspace that such a call needs, or 0 if it will fail.
uint64_t faGetEmbeddedWorkspace(FaEmbedded **state, const void *bundle,
                                size_t size, const char *entry,
                                FaStatus (*createDevice)(FaDevice **),
                                const FaArgument *arguments,
                                size_t numArguments);

/// Enqueues such a call on `stream`, without allocating or waiting.
FaStatus faEnqueueEmbedded(FaEmbedded **state, const void *bundle, size_t size,
                           const char *entry,
                           FaStatus (*createDevice)(FaDevice **),
                           const FaArgument *arguments, size_t numArguments,
                           void *workspace, uint64_t workspaceBytes,
                           void *stream);

/// Prints this thread's last failure and aborts, unless `status` is a success.
void faAbortOnFailure(FaStatus status, const char *entry);

#ifdef __cplusplus
}
#endif

#endif // FA_C_RUNTIME_H
