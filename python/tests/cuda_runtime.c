// The library that -gpu-to-llvm calls, on the CUDA driver. Unlike MLIR's own,
// it allocates in stream order, so a graph can capture it. It counts streams,
// waits, allocated bytes and the driver's errors.

#include <stddef.h>
#include <stdint.h>

int cuStreamCreate(void **, unsigned);
int cuStreamSynchronize(void *);
int cuStreamDestroy_v2(void *);
int cuMemAllocAsync(void **, size_t, void *);
int cuMemFreeAsync(void *, void *);
int cuModuleLoadData(void **, const void *);
int cuModuleGetFunction(void **, void *, const char *);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned,
                   unsigned, unsigned, void *, void **, void **);

int streams, waits, allocated, errors;

static void check(int result) { errors += result != 0; }

void *mgpuStreamCreate(void) {
  enum { kNonBlocking = 1 };
  void *stream = NULL;
  ++streams;
  check(cuStreamCreate(&stream, kNonBlocking));
  return stream;
}
void mgpuStreamSynchronize(void *stream) {
  ++waits;
  check(cuStreamSynchronize(stream));
}
void mgpuStreamDestroy(void *stream) { check(cuStreamDestroy_v2(stream)); }

void *mgpuMemAlloc(uint64_t bytes, void *stream) {
  void *memory = NULL;
  allocated += (int)bytes;
  if (bytes)
    check(cuMemAllocAsync(&memory, bytes, stream));
  return memory;
}
void mgpuMemFree(void *memory, void *stream) {
  if (memory)
    check(cuMemFreeAsync(memory, stream));
}

void *mgpuModuleLoadJIT(void *code) {
  void *module = NULL;
  check(cuModuleLoadData(&module, code));
  return module;
}
void mgpuModuleUnload(void) {}
void *mgpuModuleGetFunction(void *module, const char *name) {
  void *kernel = NULL;
  check(cuModuleGetFunction(&kernel, module, name));
  return kernel;
}
void mgpuLaunchKernel(void *kernel, intptr_t x, intptr_t y, intptr_t z,
                      intptr_t width, intptr_t height, intptr_t depth,
                      int32_t sharedBytes, void *stream, void **arguments) {
  check(cuLaunchKernel(kernel, x, y, z, width, height, depth, sharedBytes,
                       stream, arguments, NULL));
}
