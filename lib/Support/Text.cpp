//===- Text.cpp - What users' text needs before it is parsed --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Support/Text.h"

using llvm::StringRef;

/// Returns what follows the string that `text` starts inside.
static StringRef skipString(StringRef text) {
  while (!text.empty() && !text.consume_front("\""))
    text = text.substr(text.front() == '\\' ? 2 : 1);
  return text;
}

const char *mlir::fa::findTooDeep(StringRef text, size_t limit) {
  constexpr StringRef kOpening = "([{<", kClosing = ")]}>";
  std::string awaited;
  while (!text.empty()) {
    if (text.consume_front("\"")) {
      text = skipString(text);
    } else if (text.starts_with("//")) {
      text = text.substr(text.find_first_of("\r\n"));
    } else if (!text.consume_front("->") && !text.consume_front("<=")) {
      if (size_t kind = kOpening.find(text.front()); kind != StringRef::npos)
        awaited += kClosing[kind];
      else if (awaited.ends_with(text.front()))
        awaited.pop_back();
      if (awaited.size() > limit)
        return text.data();
      text = text.drop_front();
    }
  }
  return nullptr;
}
