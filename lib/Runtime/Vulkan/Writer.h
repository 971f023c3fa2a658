//===- Writer.h - Writes SPIR-V -------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_RUNTIME_VULKAN_WRITER_H
#define FA_RUNTIME_VULKAN_WRITER_H

#include "Extensions.h"

#include <algorithm>
#include <span>
#include <vector>

namespace fa_mlir::runtime::vulkan {

using Id = uint32_t;
using Words = std::vector<uint32_t>;

inline constexpr size_t kHeaderWords = 5;

/// Calls `visit` with the opcode and the words of each instruction.
void forEachInstruction(std::span<const uint32_t> words, auto visit) {
  while (!words.empty()) {
    size_t count = words[0] >> spv::WordCountShift;
    visit(spv::Op(words[0] & spv::OpCodeMask), words.first(count));
    words = words.subspan(count);
  }
}

/// Adds instructions to the end of a module.
struct Writer {
  static constexpr auto kAligned = uint32_t(spv::MemoryAccessMask::Aligned);

  Id makeId() {
    constexpr size_t kBoundWord = 3;
    return words[kBoundWord]++;
  }

  void add(spv::Op opcode, const Words &operands) {
    words.push_back((operands.size() + 1) << spv::WordCountShift |
                    uint32_t(opcode));
    words.insert(words.end(), operands.begin(), operands.end());
  }

  Id addValue(spv::Op opcode, Id type, Words operands) {
    Id result = makeId();
    operands.insert(operands.begin(), {type, result});
    add(opcode, operands);
    return result;
  }

  /// A module may not declare a scalar or a vector type twice.
  Id getType(spv::Op opcode, Words operands) {
    Id type = 0;
    forEachInstruction(
        std::span(words).subspan(kHeaderWords),
        [&](spv::Op other, std::span<const uint32_t> instruction) {
          if (other == opcode && instruction.size() >= 2 &&
              std::ranges::equal(instruction.subspan(2), operands))
            type = instruction[1];
        });
    if (type)
      return type;
    operands.insert(operands.begin(), makeId());
    add(opcode, operands);
    return operands.front();
  }

  Words words;
};

} // namespace fa_mlir::runtime::vulkan

#endif // FA_RUNTIME_VULKAN_WRITER_H
