//===- Text.cpp - What users' text needs before it is parsed --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Support/Text.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringMap.h"

using llvm::StringRef;

/// Returns what follows the string that `text` starts inside.
static StringRef skipString(StringRef text) {
  while (!text.empty() && !text.consume_front("\""))
    text = text.substr(text.front() == '\\' ? 2 : 1);
  return text;
}

/// Returns what follows the spaces and comments that `text` starts with.
static StringRef skipBlanks(StringRef text) {
  constexpr StringRef kSpaces(" \t\r\n\0", 5);
  for (text = text.ltrim(kSpaces); text.starts_with("//");)
    text = text.substr(text.find_first_of("\r\n")).ltrim(kSpaces);
  return text;
}

/// Returns the first place outside strings, comments and arrows at which
/// `holds` for the rest of the text, or null.
static const char *findInCode(StringRef text,
                              llvm::function_ref<bool(StringRef)> holds) {
  while (!text.empty()) {
    if (text.consume_front("\"")) {
      text = skipString(text);
    } else if (text.starts_with("//")) {
      text = text.substr(text.find_first_of("\r\n"));
    } else if (!text.consume_front("->") && !text.consume_front("<=")) {
      if (holds(text))
        return text.data();
      text = text.drop_front();
    }
  }
  return nullptr;
}

/// Updates the closing brackets that are `awaited` with the next character.
static void followBrackets(std::string &awaited, char next) {
  constexpr StringRef kOpening = "([{<", kClosing = ")]}>";
  if (size_t kind = kOpening.find(next); kind != StringRef::npos)
    awaited += kClosing[kind];
  else if (awaited.ends_with(next))
    awaited.pop_back();
}

const char *mlir::fa::findTooDeep(StringRef text, size_t limit) {
  std::string awaited;
  return findInCode(text, [&](StringRef rest) {
    followBrackets(awaited, rest.front());
    return awaited.size() > limit;
  });
}

/// Returns the first use of an alias that, written out, would nest brackets
/// deeper than `limit`. An alias is charged with all text up to the next one.
static const char *findTooDeepAlias(StringRef text, size_t limit) {
  llvm::StringMap<size_t> depths;
  std::string awaited;
  StringRef defined;
  size_t deepest = 0;
  return findInCode(text, [&](StringRef rest) {
    followBrackets(awaited, rest.front());
    deepest = std::max(deepest, awaited.size());
    if (rest.front() != '#' && rest.front() != '!')
      return false;
    StringRef name = rest.take_front(rest.find_if_not(
        [](char c) {
          return llvm::isAlnum(c) || StringRef("_$.-").contains(c);
        },
        /*From=*/1));
    if (awaited.empty() &&
        skipBlanks(rest.drop_front(name.size())).starts_with("=")) {
      defined = name;
      deepest = 0;
    } else {
      deepest =
          std::max(deepest, awaited.size() +
                                (name == defined ? 0 : depths.lookup(name)));
    }
    depths[defined] = deepest;
    return deepest > limit;
  });
}

std::optional<mlir::fa::Hazard> mlir::fa::findHazard(StringRef text) {
  constexpr size_t kMaxNesting = 256, kMaxResultNumber = 65535;
  if (const char *place = findTooDeep(text, kMaxNesting))
    return Hazard{place, "brackets are nested past the limit of " +
                             std::to_string(kMaxNesting) + " levels"};

  if (const char *place = findTooDeepAlias(text, kMaxAttributeDepth))
    return Hazard{place, "aliases are nested past the limit of " +
                             std::to_string(kMaxAttributeDepth) + " levels"};

  // For `%name#N`, the parser allocates room for all results up to N.
  auto isLargeNumber = [](StringRef rest) {
    size_t number = 0;
    return rest.consume_front("#") && !rest.consumeInteger(10, number) &&
           number > kMaxResultNumber;
  };
  if (const char *place = findInCode(text, isLargeNumber))
    return Hazard{place, "a result's number is past the limit of " +
                             std::to_string(kMaxResultNumber)};

  // It asks a dense array's element for its width, and `index` has none. Any
  // alias may stand for that.
  auto isIndexArray = [](StringRef rest) {
    for (StringRef token : {"array", "<"}) {
      if (!rest.consume_front(token))
        return false;
      rest = skipBlanks(rest);
    }
    return rest.starts_with("index") || rest.starts_with("!");
  };
  if (const char *place = findInCode(text, isIndexArray))
    return Hazard{place, "a dense array cannot hold index or a type's alias; "
                         "write a type such as i64"};
  return std::nullopt;
}
