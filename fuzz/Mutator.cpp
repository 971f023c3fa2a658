//===- Mutator.cpp - Changes to MLIR that its parser may well take --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <random>

using namespace llvm;

extern "C" size_t LLVMFuzzerMutate(char *data, size_t size, size_t maxSize);

/// Words that can stand for each other. All numbers are of the first kind.
static constexpr StringLiteral kKinds[] = {
    "0 1 2 3 4 7 8 16 24 32 48 64 96 128 256 257 576 1024 2048 2049 65536 "
    "2147483647 4294967296 9223372036854775807 -1",
    "i1 i8 i16 i32 i64 ui32 ui8 index f16 bf16 f32 f64 f8E4M3FN",
    "addi subi muli divsi divui remsi remui floordivsi ceildivsi ceildivui "
    "andi ori xori shli shrsi shrui minsi maxsi minui maxui",
    "addf subf mulf divf remf minimumf maximumf minnumf maxnumf",
    "exp exp2 log log2 tanh erf sin cos sqrt rsqrt floor ceil absf",
    "eq ne slt sle sgt sge ult ule ugt uge",
    "causal documents dense",
    "true false",
    "tensor memref"};

namespace {
class Mutator {
public:
  Mutator(StringRef text, unsigned seed) : text(text), dice(seed) {
    // An `x` after a size ends the word, as in a shape.
    for (StringRef rest = text; !rest.empty();) {
      size_t length = rest.find_if_not(isDigit);
      if (length == 0 && rest.front() != 'x')
        length = rest.find_if_not([](char c) { return isAlnum(c) || c == '_'; },
                                  rest.starts_with('%'));
      if (length != 0)
        words.push_back(rest.take_front(length));
      rest = rest.substr(std::max<size_t>(length, 1));
    }
    text.split(lines, '\n');
  }

  std::string mutate() {
    return words.empty() || roll(4) == 0 ? moveLine() : replaceWord();
  }

private:
  size_t roll(size_t count) { return dice() % count; }

  std::string moveLine() {
    StringRef *line = &lines[roll(lines.size())], taken = *line;
    if (roll(3) != 0)
      lines.erase(line);
    if (roll(3) != 0)
      lines.insert(lines.begin() + roll(lines.size() + 1), taken);
    return join(lines, "\n");
  }

  StringRef pickLike(StringRef word) {
    SmallVector<StringRef> others;
    for (StringRef kind : kKinds) {
      others = to_vector(split(kind, ' '));
      if (isDigit(word.front()) || is_contained(others, word))
        return others[roll(others.size())];
    }
    others.clear();
    for (StringRef other : words)
      if (other.starts_with('%') == word.starts_with('%'))
        others.push_back(other);
    return others[roll(others.size())];
  }

  /// Replacing a word throughout keeps types in agreement.
  std::string replaceWord() {
    StringRef chosen = words[roll(words.size())], other = pickLike(chosen);
    bool throughout = !chosen.starts_with('%') && roll(2) == 0;
    std::string result;
    const char *copied = text.begin();
    for (StringRef word : words) {
      if (throughout ? word != chosen : word.data() != chosen.data())
        continue;
      result.append(copied, word.begin()).append(other);
      copied = word.end();
    }
    return result.append(copied, text.end());
  }

  StringRef text;
  std::mt19937 dice;
  SmallVector<StringRef, 0> words, lines;
};
} // namespace

extern "C" size_t LLVMFuzzerCustomMutator(char *data, size_t size,
                                          size_t maxSize, unsigned seed) {
  if (seed % 8 == 0)
    return LLVMFuzzerMutate(data, size, maxSize);
  return Mutator({data, size}, seed).mutate().copy(data, maxSize);
}
