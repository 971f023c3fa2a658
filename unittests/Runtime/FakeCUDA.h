//===- FakeCUDA.h - A libcuda with no GPU behind it -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_UNITTESTS_RUNTIME_FAKECUDA_H
#define FA_UNITTESTS_RUNTIME_FAKECUDA_H

#include <string>
#include <vector>

/// The state of a stand-in for `libcuda.so.1`. It is written against NVIDIA's
/// `cuda.h`, so it sees our calls as the real one would. GPU 0 is an H100,
/// GPU 1 an A100 and GPU 2 a B200.
struct FakeCUDA {
  /// A line for each call that changes something.
  std::vector<std::string> log;
  /// The thread's stack. Context `n` is on GPU `n % 3`, and the first three are
  /// the primary ones.
  std::vector<int> contexts;
  std::vector<int> destroyedContexts;
  /// Added to each context's id, as if all had been made anew.
  int generation = 0;
  bool isPrimaryActive = true;
  /// How many calls have failed because that stack was empty.
  int callsWithoutContext = 0;
  /// The largest cluster that fits, given the non-portable attribute.
  int clusterSize = 16;
  bool allowsLargeClusters = false;
  bool compilesPTX = true;
};

extern FakeCUDA fakeCUDA;

#endif // FA_UNITTESTS_RUNTIME_FAKECUDA_H
