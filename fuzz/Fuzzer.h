//===- Fuzzer.h - What libFuzzer calls ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_FUZZ_FUZZER_H
#define FA_FUZZ_FUZZER_H

#include <cstdio>
#include <cstdlib>
#include <string_view>

/// Each fuzzer defines this, and aborts in it if it finds a fault.
void fuzz(std::string_view input);

inline void require(bool holds, const char *what) {
  if (holds)
    return;
  std::fprintf(stderr, "expected that %s\n", what);
  std::abort();
}

#endif // FA_FUZZ_FUZZER_H
