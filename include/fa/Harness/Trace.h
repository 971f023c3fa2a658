//===- Trace.h - A kernel's timeline, for Perfetto ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_HARNESS_TRACE_H
#define FA_HARNESS_TRACE_H

#include "fa/Harness/Tensor.h"

namespace fa_mlir::harness {

struct Trace {
  /// In Chrome's format for trace events.
  std::string json;
  /// For people: the share of each activity in each role's time.
  std::string summary;
};

/// Reads the timeline at the end of `workspace`, which started as all ones.
Result<Trace> readTrace(llvm::ArrayRef<char> workspace);

} // namespace fa_mlir::harness

#endif // FA_HARNESS_TRACE_H
