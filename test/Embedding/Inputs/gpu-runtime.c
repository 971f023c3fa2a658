// Stands in for the library that -gpu-to-llvm calls. It says what it is asked
// for, runs no kernel, and gives out the host's memory.

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

static void *say(const char *what, void *stream) {
  printf("%s stream %d\n", what, (int)(intptr_t)stream);
  return stream;
}

void *mgpuStreamCreate(void) {
  static intptr_t count;
  return say("create", (void *)++count);
}
void mgpuStreamSynchronize(void *stream) { say("wait for", stream); }
void mgpuStreamDestroy(void *stream) { say("destroy", stream); }

void *mgpuMemAlloc(uint64_t bytes, void *stream) {
  printf("allocate %d bytes ", (int)bytes);
  say("on", stream);
  return malloc(bytes);
}
void mgpuMemFree(void *memory, void *stream) {
  say("free on", stream);
  free(memory);
}

void *mgpuModuleLoadJIT(void *code) { return code; }
void mgpuModuleUnload(void) {}
void *mgpuModuleGetFunction(void *module) { return module; }
void mgpuLaunchKernel(void *kernel, intptr_t x, intptr_t y, intptr_t z,
                      intptr_t width, intptr_t height, intptr_t depth,
                      int32_t sharedBytes, void *stream) {
  say("launch on", stream);
}
