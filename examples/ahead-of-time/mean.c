//===- mean.c - Run a kernel that was compiled ahead of time --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "kernels.h"

#include <stdio.h>
#include <stdlib.h>

/// One sequence of one head, of depth 1.
static FaArgument column(float *data, int64_t length) {
  return (FaArgument){data, FaTypeF32, 4, {1, length, 1, 1}, {0, 1, 0, 1}};
}

int main(void) {
  // With equal scores, each query gets the mean of the values that it sees.
  float zeros[3] = {0}, values[3] = {1, 2, 3}, out[3];
  FaArgument arguments[kernels_causal_count] = {
      [kernels_causal_q] = column(zeros, 3),
      [kernels_causal_k] = column(zeros, 3),
      [kernels_causal_v] = column(values, 3),
      [kernels_causal_out] = column(out, 3)};
  FaCall call = {.arguments = arguments, .numArguments = kernels_causal_count};

  // Vulkan takes the host's memory. For CUDA or HIP, pass the GPU's.
  FaBundle *bundle = NULL;
  FaDevice *device = NULL;
  FaExecutable *executable = NULL;
  FaPlanInfo plan = {0};
  int failed =
      faBundleCreate(kernels_bundle, sizeof kernels_bundle, &bundle) ||
      faDeviceCreateVulkan(0, &device) ||
      faExecutableCreate(bundle, kernels_causal, device, &executable) ||
      faExecutableSelectPlan(executable, &call, &plan);
  call.workspaceBytes = plan.workspaceBytes;
  call.workspace = malloc(plan.workspaceBytes);
  failed = failed || faExecutableLaunch(executable, &call, NULL);
  if (failed)
    fprintf(stderr, "%s\n", faGetLastError());
  else
    printf("%.3f %.3f %.3f\n", out[0], out[1], out[2]);

  free(call.workspace);
  faExecutableDestroy(executable);
  faDeviceDestroy(device);
  faBundleDestroy(bundle);
  return failed;
}
