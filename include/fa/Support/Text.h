//===- Text.h - What users' text needs before it is parsed ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SUPPORT_TEXT_H
#define FA_SUPPORT_TEXT_H

#include "llvm/ADT/StringRef.h"

#include <optional>

namespace mlir::fa {

constexpr llvm::StringLiteral kByteOrderMark = "\xEF\xBB\xBF";

/// How deep locations, attributes and types may lie within each other. Upstream
/// walks and prints them by recursion.
constexpr size_t kMaxAttributeDepth = 4096;

/// Returns the first bracket of MLIR or JSON that is nested deeper than
/// `limit`, or null. Upstream's parsers of both recurse until the stack ends.
const char *findTooDeep(llvm::StringRef text, size_t limit);

struct Hazard {
  const char *place;
  std::string message;
};

/// Returns a place in MLIR text at which upstream's parser is known to crash.
std::optional<Hazard> findHazard(llvm::StringRef text);

} // namespace mlir::fa

#endif // FA_SUPPORT_TEXT_H
