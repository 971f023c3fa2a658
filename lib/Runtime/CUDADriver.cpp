//===- CUDADriver.cpp - An NVIDIA GPU -------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Runtime/GPUDriver.h"

#include "CUDAContexts.h"
#include "Errors.h"

#include "fa/Runtime/ElementType.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>

using namespace fa_mlir::runtime;
using vendor::RelaxedCaptureScope;
using ContextScope = cuda::Contexts::Scope;

namespace {
/// A kernel belongs to a context, so it is loaded into each that launches it.
class CUDAKernel final : public Kernel {
public:
  /// The driver gets `forms` in order, until it takes one.
  CUDAKernel(const cuda::Contexts &contexts, std::string name,
             std::vector<Code> forms, uint32_t sharedBytes, bool hasClusters)
      : api(contexts.api), contexts(contexts), name(std::move(name)),
        forms(std::move(forms)), sharedBytes(sharedBytes),
        hasClusters(hasClusters) {}
  ~CUDAKernel() override;

  Status load();
  Status launch(const LaunchConfig &config) override;
  /// The largest cluster of such blocks that the GPU runs, or 0 on a failure.
  unsigned findMaxClusterSize(uint32_t threads);

private:
  struct Loaded {
    cuda::ModuleHandle module = nullptr;
    cuda::Function function = nullptr;
    /// Bit `n` is set once clusters of `n` blocks are known to fit.
    std::atomic<uint64_t> fittingClusters = 0;
  };

  Result<cuda::ModuleHandle> loadModule() const;
  Result<Loaded *> getLoaded(const ContextScope &scope);
  Status checkCluster(Loaded &kernel, const cuda::LaunchConfig &config,
                      uint32_t blocks) const;

  const cuda::Library &api;
  const cuda::Contexts &contexts;
  std::string name;
  std::vector<Code> forms;
  uint32_t sharedBytes;
  bool hasClusters;
  std::mutex loading;
  std::map<cuda::ContextId, Loaded> loaded;
};

class CUDADriver final : public GPUDriver {
public:
  explicit CUDADriver(const cuda::Library &api) : api(api), contexts(api) {}

  Status attach(int ordinal);

  unsigned getProcessorCount() const override { return processors; }
  unsigned getMaxClusterSize() const override { return maxClusterSize; }
  Result<std::unique_ptr<Kernel>> load(const Module &module,
                                       const Launch &launch) override;
  Status encode(const TensorMapDescription &description,
                TensorMap &map) override;
  Status synchronize() const override;
  Result<std::shared_ptr<void>> allocate(size_t bytes) override;
  Status copy(void *to, const void *from, size_t bytes, Direction) override;
  Result<double> time(const std::function<Status()> &enqueue) override;

private:
  unsigned findMaxClusterSize(uint32_t sharedBytes);

  const cuda::Library &api;
  cuda::Contexts contexts;
  bool isBlackwell = false;
  int processors = 0;
  unsigned maxClusterSize = 1;
  /// Stays loaded, since unloading waits for the GPU.
  std::unique_ptr<CUDAKernel> probe;
};
} // namespace

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

CUDAKernel::~CUDAKernel() {
  for (const auto &[context, kernel] : loaded)
    contexts.unload(kernel.module, context);
}

/// A driver refuses a cubin of a later major release of CUDA, but may still
/// compile its PTX.
Result<cuda::ModuleHandle> CUDAKernel::loadModule() const {
  std::string refusals;
  for (const Code &code : forms) {
    char log[4096] = "";
    int options[] = {cuda::kJitErrorLog, cuda::kJitErrorLogBytes};
    void *values[] = {log, reinterpret_cast<void *>(sizeof(log) - 1)};
    cuda::ModuleHandle module = nullptr;
    // PTX must end in a null character, which `c_str` supplies.
    cuda::Code result = api.cuModuleLoadDataEx(
        &module, code.bytes.c_str(), std::size(options), options, values);
    if (result == cuda::kSuccess)
      return module;
    std::string action =
        concat("load kernel '", name, "' from its ",
               code.format == Code::Format::Cubin ? "cubin" : "PTX");
    refusals +=
        concat(refusals.empty() ? "" : "\n",
               api.describe(result, action).message, *log ? "\n" : "", log);
  }
  return deviceError(refusals);
}

Result<CUDAKernel::Loaded *> CUDAKernel::getLoaded(const ContextScope &scope) {
  if (!scope.status)
    return scope.status.error();
  std::scoped_lock lock(loading);
  if (auto found = loaded.find(scope.id); found != loaded.end())
    return &found->second;

  RelaxedCaptureScope relaxed(api);
  Result<cuda::ModuleHandle> module = loadModule();
  if (!module)
    return module.error();
  cuda::Function function = nullptr;
  cuda::Code result = api.cuModuleGetFunction(&function, *module, name.c_str());
  auto set = [&](int attribute, int value) {
    if (result == cuda::kSuccess)
      result = api.cuFuncSetAttribute(function, attribute, value);
  };
  set(cuda::kFunctionMaxDynamicSharedBytes, static_cast<int>(sharedBytes));
  // Otherwise the driver may leave a multiprocessor room for only one block.
  set(cuda::kFunctionSharedCarveOut, cuda::kCarveOutMaxShared);
  if (hasClusters)
    set(cuda::kFunctionAllowsLargeClusters, 1);
  if (result != cuda::kSuccess) {
    api.cuModuleUnload(*module);
    return api.describe(result, concat("load kernel '", name, "'"));
  }
  Loaded &kernel = loaded[scope.id];
  kernel.module = *module;
  kernel.function = function;
  return &kernel;
}

Status CUDAKernel::load() {
  Result<Loaded *> kernel = getLoaded(ContextScope(contexts));
  return kernel ? Status() : kernel.error();
}

unsigned CUDAKernel::findMaxClusterSize(uint32_t threads) {
  ContextScope scope(contexts);
  Result<Loaded *> kernel = getLoaded(scope);
  if (!kernel)
    return 0;
  RelaxedCaptureScope relaxed(api);
  cuda::LaunchConfig config = {{1024, 1, 1}, {threads, 1, 1}, sharedBytes};
  int blocks = 0;
  cuda::Code result = api.cuOccupancyMaxPotentialClusterSize(
      &blocks, (*kernel)->function, &config);
  return result == cuda::kSuccess ? blocks : 0;
}

/// Asks the driver once for each size, and before the launch, whose failure
/// would invalidate a graph that is being captured.
Status CUDAKernel::checkCluster(Loaded &kernel,
                                const cuda::LaunchConfig &config,
                                uint32_t blocks) const {
  uint64_t bit = blocks < 64 ? uint64_t(1) << blocks : 0;
  if (kernel.fittingClusters.load(std::memory_order_relaxed) & bit)
    return {};
  RelaxedCaptureScope relaxed(api);
  int clusters = 0;
  cuda::Code result =
      api.cuOccupancyMaxActiveClusters(&clusters, kernel.function, &config);
  if (result == cuda::kSuccess && clusters > 0) {
    kernel.fittingClusters.fetch_or(bit, std::memory_order_relaxed);
    return {};
  }
  std::string action = concat("schedule kernel '", name, "' in clusters of ",
                              blocks, " blocks with ", config.sharedBytes,
                              " bytes of shared memory each");
  if (result != cuda::kSuccess)
    return api.describe(result, action);
  return unsupported("cannot ", action, ": no such cluster fits on the GPU");
}

Status CUDAKernel::launch(const LaunchConfig &config) {
  const auto &[grid, block, cluster, sharedBytes, parameters, memory, stream,
               start] = config;
  uint32_t clusterBlocks = cluster[0] * cluster[1] * cluster[2];
  bool hasCluster = clusterBlocks > 1;
  cuda::LaunchAttribute attributes[2];
  unsigned count = 0;
  if (hasCluster)
    attributes[count++] = {cuda::kLaunchClusterDimension,
                           {cluster[0], cluster[1], cluster[2]}};
  if (start == Start::Early)
    attributes[count++] = {cuda::kLaunchProgrammaticSerialization, {1}};
  cuda::LaunchConfig native = {{grid[0], grid[1], grid[2]},
                               {block[0], block[1], block[2]},
                               sharedBytes,
                               stream,
                               count ? attributes : nullptr,
                               count};
  ContextScope scope(contexts);
  Result<Loaded *> kernel = getLoaded(scope);
  if (!kernel)
    return kernel.error();
  if (hasCluster)
    if (Status status = checkCluster(**kernel, native, clusterBlocks); !status)
      return status;
  if (cuda::Code result = api.cuLaunchKernelEx(&native, (*kernel)->function,
                                               parameters.data(), nullptr))
    return api.describe(result,
                        concat("launch kernel '", name, "' on ", grid[0], 'x',
                               grid[1], 'x', grid[2], " blocks"));
  return {};
}

Result<std::unique_ptr<Kernel>> CUDADriver::load(const Module &module,
                                                 const Launch &launch) {
  std::vector<Code> forms;
  for (Code::Format format : {Code::Format::Cubin, Code::Format::PTX})
    if (auto code = std::ranges::find(module.forms, format, &Code::format);
        code != module.forms.end())
      forms.push_back(*code);
  if (forms.empty())
    return unsupported("kernel '", launch.kernel, "' has no cubin and no PTX");
  auto kernel =
      std::make_unique<CUDAKernel>(contexts, launch.kernel, std::move(forms),
                                   launch.sharedBytes, maxClusterSize > 1);
  if (Status status = kernel->load(); !status)
    return status.error();
  return std::unique_ptr<Kernel>(std::move(kernel));
}

//===----------------------------------------------------------------------===//
// Tensor maps
//===----------------------------------------------------------------------===//

static int getMapType(ElementType type) {
  switch (type) {
  case ElementType::BF16:
    return cuda::kMapTypeBFloat16;
  case ElementType::F16:
    return cuda::kMapTypeFloat16;
  case ElementType::F32:
    return cuda::kMapTypeFloat32;
  case ElementType::I32:
    return cuda::kMapTypeInt32;
  case ElementType::I64:
    return cuda::kMapTypeInt64;
  case ElementType::U32:
    return cuda::kMapTypeUInt32;
  case ElementType::U64:
    return cuda::kMapTypeUInt64;
  // A copy needs only the width, and CUDA has no names for these types.
  case ElementType::F8E4M3:
  case ElementType::Bool:
  case ElementType::I8:
  case ElementType::U8:
    return cuda::kMapTypeUInt8;
  case ElementType::I16:
    return cuda::kMapTypeUInt16;
  }
  __builtin_unreachable();
}

static Result<int> getMapSwizzle(uint32_t bytes) {
  switch (bytes) {
  case 0:
    return cuda::kMapSwizzleNone;
  case 32:
    return cuda::kMapSwizzle32;
  case 64:
    return cuda::kMapSwizzle64;
  case 128:
    return cuda::kMapSwizzle128;
  default:
    return badBundle("a tensor map has a swizzle of ", bytes,
                     " bytes, not 0, 32, 64 or 128");
  }
}

static std::string printList(const auto &values, size_t count) {
  std::string text = "[";
  for (size_t i = 0; i < count; ++i)
    text += concat(i ? ", " : "", values[i]);
  return text + ']';
}

/// On Blackwell, drivers set a bit of the map that makes copies fault now and
/// then if the tensor is small and not dense (NVIDIA's release notes for
/// 595.71.05). Drivers that report CUDA 13.2 and 13.3 are said to do so too, so
/// the version is not asked.
static void mendSmallMap(const TensorMapDescription &description,
                         TensorMap &map) {
  constexpr uint64_t kSmallBytes = 128 << 10;
  constexpr unsigned kBit = 85;
  uint64_t bytes = description.sizes[0] * getTypeBytes(description.type);
  for (unsigned dim = 1; dim < description.rank && bytes < kSmallBytes; ++dim)
    bytes += std::min(description.sizes[dim] - 1, kSmallBytes) *
             description.byteStrides[dim - 1];
  if (bytes < kSmallBytes)
    map.bytes[kBit / 8] &= ~(std::byte{1} << kBit % 8);
}

Status CUDADriver::encode(const TensorMapDescription &description,
                          TensorMap &map) {
  const auto &[type, address, rank, sizes, byteStrides, box, swizzleBytes] =
      description;
  Result<int> swizzle = getMapSwizzle(swizzleBytes);
  if (!swizzle)
    return swizzle.error();
  constexpr uint32_t kEveryElement[] = {1, 1, 1, 1, 1};
  ContextScope scope(contexts);
  if (!scope.status)
    return scope.status.error();
  if (cuda::Code result = api.cuTensorMapEncodeTiled(
          &map, getMapType(type), rank, reinterpret_cast<void *>(address),
          sizes.data(), byteStrides.data(), box.data(), kEveryElement,
          cuda::kMapInterleaveNone, *swizzle, cuda::kMapPromoteL2By128,
          cuda::kMapFillZero))
    return api.describe(
        result, concat("encode a tensor map of sizes ", printList(sizes, rank),
                       ", byte strides ", printList(byteStrides, rank - 1),
                       " and box ", printList(box, rank)));
  if (isBlackwell)
    mendSmallMap(description, map);
  return {};
}

//===----------------------------------------------------------------------===//
// The device
//===----------------------------------------------------------------------===//

Result<std::unique_ptr<GPUDriver>> GPUDriver::openCUDA(int ordinal) {
  Result<const cuda::Library *> api = cuda::Library::get();
  if (!api)
    return api.error();
  auto gpu = std::make_unique<CUDADriver>(**api);
  if (Status status = gpu->attach(ordinal); !status)
    return status.error();
  return std::unique_ptr<GPUDriver>(std::move(gpu));
}

Status CUDADriver::attach(int ordinal) {
  cuda::Device device = 0;
  char model[256] = "";
  int major = 0, minor = 0, hasClusters = 0, sharedBytes = 0;
  cuda::Code result = api.cuDeviceGet(&device, ordinal);
  if (result == cuda::kSuccess)
    result = api.cuDeviceGetName(model, sizeof(model) - 1, device);
  for (auto [value, attribute] :
       {std::pair(&major, cuda::kDeviceCapabilityMajor),
        std::pair(&minor, cuda::kDeviceCapabilityMinor),
        std::pair(&hasClusters, cuda::kDeviceHasClusters),
        std::pair(&sharedBytes, cuda::kDeviceMaxBlockSharedBytes),
        std::pair(&processors, cuda::kDeviceMultiprocessorCount)})
    if (result == cuda::kSuccess)
      result = api.cuDeviceGetAttribute(value, attribute, device);
  if (result != cuda::kSuccess)
    return api.describe(result, concat("open GPU ", ordinal));
  name = concat("GPU ", ordinal, " (", model, ")");
  // From Hopper on, the matrix instructions exist only in the `a` targets.
  target = concat("sm_", major, minor, major >= 9 ? "a" : "");
  isBlackwell = major == 10;

  Status status = contexts.attach(device);
  if (status && hasClusters)
    maxClusterSize = findMaxClusterSize(sharedBytes);
  return status;
}

/// Only an occupancy query tells this, and it needs a kernel. Blocks that each
/// fill a multiprocessor give an answer that holds for every kernel.
unsigned CUDADriver::findMaxClusterSize(uint32_t sharedBytes) {
  // The size that CUDA calls portable, for a driver that cannot compile PTX.
  constexpr unsigned kPortableSize = 8;
  Code empty = {Code::Format::PTX, ".version 7.8\n.target sm_90\n"
                                   ".address_size 64\n"
                                   ".visible .entry probe() { ret; }\n"};
  probe = std::make_unique<CUDAKernel>(contexts, "probe", std::vector{empty},
                                       sharedBytes, /*hasClusters=*/true);
  unsigned size = probe->findMaxClusterSize(/*threads=*/128);
  return size ? size : kPortableSize;
}

Status CUDADriver::synchronize() const {
  ContextScope scope(contexts);
  if (!scope.status)
    return scope.status.error();
  return api.check(api.cuCtxSynchronize(), "finish the GPU's work");
}

Result<std::shared_ptr<void>> CUDADriver::allocate(size_t bytes) {
  ContextScope scope(contexts);
  if (!scope.status)
    return scope.status.error();
  cuda::Address address = 0;
  // The driver refuses to allocate nothing.
  if (cuda::Code result = api.cuMemAlloc(&address, std::max<size_t>(bytes, 1)))
    return api.describe(result, concat("allocate ", bytes, " bytes on ", name));
  return std::shared_ptr<void>(reinterpret_cast<void *>(address),
                               [this, address](void *) {
                                 if (ContextScope scope(contexts); scope.status)
                                   api.cuMemFree(address);
                               });
}

Status CUDADriver::copy(void *to, const void *from, size_t bytes, Direction) {
  ContextScope scope(contexts);
  if (!scope.status)
    return scope.status.error();
  cuda::Code result = cuda::kSuccess;
  if (bytes != 0)
    result = api.cuMemcpy(reinterpret_cast<cuda::Address>(to),
                          reinterpret_cast<cuda::Address>(from), bytes);
  if (result == cuda::kSuccess)
    result = api.cuCtxSynchronize();
  return api.check(result, "finish the GPU's work and copy memory");
}

Result<double> CUDADriver::time(const std::function<Status()> &enqueue) {
  ContextScope scope(contexts);
  if (!scope.status)
    return scope.status.error();
  return api.time(enqueue);
}
