//===- Npy.cpp - Fuzzes the reader of .npy files --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"

#include "fa/Harness/Npy.h"

using namespace fa_mlir::harness;

void fuzz(std::string_view input) {
  if (Result<Tensor> tensor = parseNpy(input))
    require(input.ends_with(std::string_view(tensor->getBytes().data(),
                                             tensor->getBytes().size())),
            "a tensor holds the end of its file");
}
