//===- Manifest.h - The JSON part of a bundle file ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_MANIFEST_H
#define FA_RUNTIME_MANIFEST_H

#include "fa/Runtime/Bundle.h"
#include "fa/Runtime/Result.h"

#include <string_view>

namespace fa_mlir::runtime {

/// Where a `Code` lies among the bytes that follow the manifest.
struct CodeRange {
  Code::Format format;
  uint64_t offset;
  uint64_t bytes;
};

struct Manifest {
  std::vector<Entry> entries;
  std::vector<std::vector<CodeRange>> modules;
};

std::string printManifest(const Manifest &manifest);
Result<Manifest> parseManifest(std::string_view text);

} // namespace fa_mlir::runtime

#endif // FA_RUNTIME_MANIFEST_H
