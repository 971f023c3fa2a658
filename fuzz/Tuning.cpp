//===- Tuning.cpp - Fuzzes the reader of tuning files ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"

#include "fa/Target/Tuning.h"

using mlir::fa::Tuning;

void fuzz(std::string_view input) {
  // Any other text is a path.
  if (!input.starts_with('{'))
    return;
  llvm::Expected<Tuning> tuning = Tuning::read(input);
  if (!tuning)
    return consumeError(tuning.takeError());
  for (const Tuning::Case &tuned : tuning->cases)
    tuned.getGuard({"batch", "heads", "queries", "keys"});

  llvm::Expected<Tuning> again = Tuning::read(tuning->print());
  require(again && again->cases.size() == tuning->cases.size(),
          "what was read can be written and read again");
}
