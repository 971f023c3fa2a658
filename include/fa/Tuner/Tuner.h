//===- Tuner.h - Find schedules by measuring them -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TUNER_TUNER_H
#define FA_TUNER_TUNER_H

#include "fa/Runtime/Result.h"

#include "llvm/ADT/StringRef.h"

#include <functional>
#include <vector>

namespace fa_mlir::tuner {

struct Options {
  /// A module with one `fa.attention` or `fa.attention_backward`, and what
  /// diagnostics call it.
  std::string source, sourceName;
  std::string target, ptxas;
  /// Each is like `batch=8,q-len=1,kv-len=4096`.
  std::vector<std::string> shapes;
  /// The tuning file. What it holds already is kept, and not measured again.
  std::string path;
  /// The most trials for a shape.
  unsigned budget = 100;
  /// How many kernels compile at once, or 0 for one a core.
  unsigned jobs = 0;
  /// Takes each line of progress, and returns whether to go on.
  std::function<bool(llvm::StringRef)> report;
};

/// Reports the valid schedules that a search starts with. It needs no device.
runtime::Status list(const Options &options);

/// Searches on the first GPU, and rewrites the file after each trial.
runtime::Status tune(const Options &options);

} // namespace fa_mlir::tuner

#endif // FA_TUNER_TUNER_H
