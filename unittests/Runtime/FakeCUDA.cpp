//===- FakeCUDA.cpp - A libcuda with no GPU behind it ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "FakeCUDA.h"

#include <cuda.h>

#include <algorithm>
#include <cstring>
#include <sstream>
#include <utility>

// CUDA 13 renames this, but drivers keep the symbol that CUDA 12 has.
#undef cuEventElapsedTime

FakeCUDA fakeCUDA;
static constexpr std::align_val_t kAlignment{256};
static constexpr struct {
  const char *name;
  int major;
} kModels[] = {{"H100", 9}, {"A100", 8}, {"B200", 10}};
static CUstreamCaptureMode captureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

static CUresult refuseWithoutContext() {
  ++fakeCUDA.callsWithoutContext;
  return CUDA_ERROR_INVALID_CONTEXT;
}

/// Logs a call that needs a current context.
static CUresult record(const auto &...words) {
  if (fakeCUDA.contexts.empty())
    return refuseWithoutContext();
  std::ostringstream line;
  ((line << ' ' << words), ...);
  fakeCUDA.log.push_back(line.str().substr(1));
  return CUDA_SUCCESS;
}

template <typename T, typename U>
static CUresult give(T *result, U value) {
  *result = (T)value;
  return CUDA_SUCCESS;
}

static intptr_t getId(intptr_t context) {
  return 100 * (fakeCUDA.generation + 1) + context;
}

/// The handle of a module or a function is its context's id.
static bool isInCurrentContext(const void *handle) {
  return !fakeCUDA.contexts.empty() &&
         reinterpret_cast<intptr_t>(handle) == getId(fakeCUDA.contexts.back());
}

extern "C" {

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuGetErrorName(CUresult, const char **name) {
  return give(name, "CUDA_ERROR_FAKE");
}

CUresult cuGetErrorString(CUresult, const char **text) {
  return give(text, "it failed");
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  return ordinal < 3 ? give(device, ordinal) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
  std::strncpy(name, kModels[device].name, size);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute,
                              CUdevice device) {
  switch (attribute) {
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR:
    return give(value, kModels[device].major);
  case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR:
    return give(value, 0);
  case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    return give(value, 132);
  case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH:
    return give(value, kModels[device].major >= 9);
  case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN:
    return give(value, 227 * 1024);
  default:
    return CUDA_ERROR_INVALID_VALUE;
  }
}

// A context's handle is one more than its number.

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *, int *active) {
  return give(active, fakeCUDA.isPrimaryActive);
}

CUresult cuCtxGetId(CUcontext context, unsigned long long *id) {
  intptr_t number = reinterpret_cast<intptr_t>(context) - 1;
  if (std::ranges::count(fakeCUDA.destroyedContexts, number))
    return CUDA_ERROR_CONTEXT_IS_DESTROYED;
  return give(id, getId(number));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
  fakeCUDA.log.emplace_back("retain");
  return give(context, intptr_t(device) + 1);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) {
  fakeCUDA.log.emplace_back("release");
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
  return give(
      context,
      intptr_t(fakeCUDA.contexts.empty() ? 0 : fakeCUDA.contexts.back() + 1));
}

CUresult cuCtxGetDevice(CUdevice *device) {
  return fakeCUDA.contexts.empty() ? refuseWithoutContext()
                                   : give(device, fakeCUDA.contexts.back() % 3);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  fakeCUDA.contexts.push_back(int(reinterpret_cast<intptr_t>(context) - 1));
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *) {
  fakeCUDA.contexts.pop_back();
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() { return record("synchronize"); }

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  std::swap(*mode, captureMode);
  return CUDA_SUCCESS;
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned count,
                            CUjit_option *options, void **values) {
  if (captureMode != CU_STREAM_CAPTURE_MODE_RELAXED || count != 2 ||
      options[0] != CU_JIT_ERROR_LOG_BUFFER ||
      options[1] != CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
    return CUDA_ERROR_INVALID_VALUE;
  std::string text = static_cast<const char *>(image);
  if (text == "bad") {
    std::strncpy(static_cast<char *>(values[0]), "line 1: syntax error",
                 reinterpret_cast<size_t>(values[1]));
    return CUDA_ERROR_INVALID_PTX;
  }
  if (text.starts_with(".version") && !fakeCUDA.compilesPTX)
    return CUDA_ERROR_JIT_COMPILER_NOT_FOUND;
  if (text == "too new")
    return CUDA_ERROR_INVALID_IMAGE;
  if (!fakeCUDA.contexts.empty())
    give(module, getId(fakeCUDA.contexts.back()));
  return record("load", text);
}

CUresult cuModuleUnload(CUmodule module) {
  return record(isInCurrentContext(module) ? "unload" : "unload a stranger");
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module,
                             const char *name) {
  give(function, module);
  fakeCUDA.allowsLargeClusters = false;
  return record("find", name);
}

CUresult cuFuncSetAttribute(CUfunction, CUfunction_attribute key, int value) {
  switch (key) {
  case CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES:
    return record("allow shared", value);
  case CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT:
    return record("carve out", value);
  case CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED:
    fakeCUDA.allowsLargeClusters = value;
    return CUDA_SUCCESS;
  default:
    return CUDA_ERROR_INVALID_VALUE;
  }
}

CUresult cuOccupancyMaxPotentialClusterSize(int *size, CUfunction,
                                            const CUlaunchConfig *) {
  if (captureMode != CU_STREAM_CAPTURE_MODE_RELAXED)
    return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
  return give(size, std::min(fakeCUDA.clusterSize,
                             fakeCUDA.allowsLargeClusters ? 16 : 8));
}

CUresult cuOccupancyMaxActiveClusters(int *count, CUfunction function,
                                      const CUlaunchConfig *config) {
  int limit = 0, size = int(config->attrs->value.clusterDim.x);
  if (CUresult result =
          cuOccupancyMaxPotentialClusterSize(&limit, function, config))
    return result;
  give(count, limit / size);
  return record("fit", size);
}

CUresult cuTensorMapEncodeTiled(
    CUtensorMap *map, CUtensorMapDataType type, cuuint32_t rank, void *address,
    const cuuint64_t *sizes, const cuuint64_t *strides, const cuuint32_t *box,
    const cuuint32_t *steps, CUtensorMapInterleave interleave,
    CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion,
    CUtensorMapFloatOOBfill fill) {
  if (reinterpret_cast<uintptr_t>(map) % 64 != 0 || rank != 2 ||
      steps[0] != 1 || steps[1] != 1 ||
      interleave != CU_TENSOR_MAP_INTERLEAVE_NONE ||
      promotion != CU_TENSOR_MAP_L2_PROMOTION_L2_128B ||
      fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE || strides[0] % 16 != 0)
    return CUDA_ERROR_INVALID_VALUE;
  // With every bit set, a test sees any that is cleared later.
  std::memset(map, 0xFF, sizeof(*map));
  return record("map",
                type == CU_TENSOR_MAP_DATA_TYPE_BFLOAT16  ? "bf16"
                : type == CU_TENSOR_MAP_DATA_TYPE_FLOAT16 ? "f16"
                : type == CU_TENSOR_MAP_DATA_TYPE_FLOAT32 ? "f32"
                : type == CU_TENSOR_MAP_DATA_TYPE_INT32   ? "i32"
                : type == CU_TENSOR_MAP_DATA_TYPE_INT64   ? "i64"
                : type == CU_TENSOR_MAP_DATA_TYPE_UINT32  ? "ui32"
                : type == CU_TENSOR_MAP_DATA_TYPE_UINT64  ? "ui64"
                : type == CU_TENSOR_MAP_DATA_TYPE_UINT8   ? "ui8"
                : type == CU_TENSOR_MAP_DATA_TYPE_UINT16  ? "ui16"
                                                          : "?",
                address, "sizes", sizes[0], sizes[1], "stride", strides[0],
                "box", box[0], box[1], "swizzle",
                swizzle == CU_TENSOR_MAP_SWIZZLE_128B   ? 128
                : swizzle == CU_TENSOR_MAP_SWIZZLE_64B  ? 64
                : swizzle == CU_TENSOR_MAP_SWIZZLE_32B  ? 32
                : swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0
                                                        : -1);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function,
                          void **parameters, void **) {
  if (!isInCurrentContext(function))
    return CUDA_ERROR_INVALID_HANDLE;
  unsigned cluster = 0;
  if (config->numAttrs == 1 &&
      config->attrs->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION)
    cluster = config->attrs->value.clusterDim.x;
  return record("launch", config->gridDimX, "of", config->blockDimX, "cluster",
                cluster, "shared", config->sharedMemBytes, "stream",
                config->hStream, "first", *static_cast<int *>(parameters[0]));
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
  give(address, new (kAlignment) char[bytes]);
  return record("allocate", bytes);
}

CUresult cuMemFree(CUdeviceptr address) {
  operator delete[](reinterpret_cast<char *>(address), kAlignment);
  return record("free");
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  std::memcpy(reinterpret_cast<void *>(to), reinterpret_cast<void *>(from),
              bytes);
  return record("copy", bytes);
}

CUresult cuEventCreate(CUevent *event, unsigned) {
  return give(event, &fakeCUDA);
}

CUresult cuEventDestroy(CUevent) { return record("destroy event"); }
CUresult cuEventRecord(CUevent, CUstream) { return record("record"); }
CUresult cuEventSynchronize(CUevent) { return record("wait"); }

CUresult cuEventElapsedTime(float *milliseconds, CUevent, CUevent) {
  return give(milliseconds, 250);
}
}
