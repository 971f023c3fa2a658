//===- Tuner.cpp - The tuner, for the Python package ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Tuner/Tuner.h"

#include "Device.h"

#include "fa-c/Compiler.h"

using namespace fa_mlir;

/// `shapes` ends with null. `report` returns whether to go on.
struct FaTuneOptions {
  FaCompileOptions compile;
  const char *const *shapes;
  const char *path;
  uint32_t budget, jobs;
  bool (*report)(const char *line);
};

/// Does what `fa-tune` does. This is for the Python package alone, and so is in
/// no header.
extern "C" FaStatus faInternalTune(const char *source,
                                   const FaTuneOptions *given) {
  tuner::Options options = {.source = source,
                            .sourceName = "<source>",
                            .target = given->compile.target,
                            .ptxas = given->compile.ptxas,
                            .path = given->path,
                            .budget = given->budget,
                            .jobs = given->jobs,
                            .report = [&](llvm::StringRef line) {
                              return given->report(line.str().c_str());
                            }};
  for (const char *const *shape = given->shapes; *shape; ++shape)
    options.shapes.emplace_back(*shape);
  runtime::Status status = tuner::tune(options);
  return status ? FaStatusSuccess : capi::fail(status.error());
}
