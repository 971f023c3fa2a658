//===- attention.c - Compile and run attention from C ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// cc -Iinclude examples/attention.c -Lbuild/lib -lfa_mlir -Wl,-rpath,build/lib

#include "fa-c/Compiler.h"

#include <stdio.h>
#include <stdlib.h>

static const char *const source =
    "!t = tensor<?x?x1x1xf32>\n"
    "func.func @attention(%q: !t, %k: !t, %v: !t, %init: !t) -> !t {\n"
    "  %o = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%init : !t)\n"
    "      mask(#fa.causal)\n"
    "  return %o : !t\n"
    "}\n";

static void check(FaStatus status) {
  if (status != FaStatusSuccess) {
    fprintf(stderr, "%s\n", faGetLastError());
    exit(1);
  }
}

/// One sequence of one head, of depth 1.
static FaArgument column(float *data, int64_t length) {
  return (FaArgument){data, FaTypeF32, 4, {1, length, 1, 1}, {0, 1, 0, 1}};
}

int main(void) {
  FaCompilation *compilation = NULL;
  check(faCompile(source, &(FaCompileOptions){.target = "cpu"}, &compilation));
  size_t size = 0;
  const char *bytes = faCompilationGetOutput(compilation, &size);

  FaBundle *bundle = NULL;
  FaDevice *device = NULL;
  FaExecutable *executable = NULL;
  check(faBundleCreate(bytes, size, &bundle));
  check(faDeviceCreateHost(&device));
  check(faExecutableCreate(bundle, "attention", device, &executable));

  // With equal scores, each query gets the mean of the values that it sees.
  float zeros[3] = {0}, values[3] = {1, 2, 3}, out[3];
  FaArgument arguments[] = {column(zeros, 3), column(zeros, 3),
                            column(values, 3), column(out, 3)};
  FaCall call = {.arguments = arguments, .numArguments = 4};
  check(faExecutableLaunch(executable, &call, NULL));
  printf("%g %g %g\n", out[0], out[1], out[2]);

  faExecutableDestroy(executable);
  faDeviceDestroy(device);
  faBundleDestroy(bundle);
  faCompilationDestroy(compilation);
  return 0;
}
