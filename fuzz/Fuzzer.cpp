//===- Fuzzer.cpp - What libFuzzer calls ----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"

#include <cstdint>

extern "C" int LLVMFuzzerTestOneInput(const char *data, size_t size) {
  fuzz({data, size});
  return 0;
}

/// The installed LLVM has no sanitizer. It would not undo the poison that the
/// inline parts of its allocators and containers spread.
extern "C" const char *__asan_default_options() {
  return "allow_user_poisoning=0:detect_container_overflow=0";
}
