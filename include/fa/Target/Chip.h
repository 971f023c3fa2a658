//===- Chip.h - A GPU, as data --------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_CHIP_H
#define FA_TARGET_CHIP_H

#include "mlir/Support/LLVM.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

namespace mlir::fa {

/// When it pays to split the keys of a query tile among blocks. The rules that
/// read these are in `fa/Schedule/Proposals.h`.
struct SplitThresholds {
  /// The fewest keys that repay the merge of their split, and the most splits.
  int64_t splitKeys, mostSplits;

  // The rest is for chips with clusters.

  /// From this many keys the largest clusters pay.
  int64_t largeClusterKeys;
  /// From this many, wide tiles repay the launch that merges their splits.
  int64_t wideKeys;
  /// From this many, a decode gains by more blocks than a cluster has.
  int64_t longKeys;
  /// With `fewKeys` for each block, no skew costs much more than a balanced
  /// kernel's start and merge. Nor with `someKeys`, where the blocks are so
  /// many that memory, and not the longest sequence, sets the time.
  int64_t fewKeys, someKeys;
  /// The most keys in a step of a balanced kernel.
  int64_t stepKeys;
};

/// The greatest relative error of an H200's `tanh.approx.f32` over all floats.
/// The manual promises only 2^-11.
constexpr double kCoarseTanhError = 1.12e-5;

struct Chip {
  StringRef name;
  /// Parts of other names by which users know it, in lower case.
  SmallVector<StringRef> aliases;

  int64_t lanes;
  /// Warps in a softmax warp group.
  int64_t groupWarps;
  int64_t maxThreads;
  /// The shared memory of a processor, and what of it each block cannot use.
  int64_t sharedBytes, reservedBytes = 0;
  /// The columns of tensor memory, where products accumulate if there are any.
  int64_t tensorColumns = 0;
  /// The sizes of matrix instruction that a schedule may ask for.
  SmallVector<int64_t> mmaRows = {};

  /// The largest cluster, and the largest that spreads evenly over the device.
  int64_t maxCluster = 1, usualCluster = 1;
  /// The percent of the processors that clusters of more than two blocks fill,
  /// if all are to run at once.
  int64_t clusterPercent = 100;
  SplitThresholds thresholds;

  /// Whether a kernel can read the size of its grid, or must be told.
  bool knowsGrid = true;
  /// Whether `device.processors` is a count, or may be a guess.
  bool knowsProcessors = true;
  /// Whether the matrix unit takes f32 whole, or else only in pieces.
  bool multipliesF32 = false;
  /// The greatest depth at which tiles of f32 fit a processor.
  int64_t maxF32Depth = 256;
  /// Whether the matrix unit sums FP8 products with fewer bits than f32 has.
  bool sumsFp8Roughly = false;
  /// Whether an instruction gives `tanh` to `kCoarseTanhError`.
  bool hasTanh = false;
  /// Whether an instruction finds the greatest of three integers, while floats
  /// take two.
  bool comparesIntegersFaster = false;
  /// Whether schedules may have their warps or groups abreast.
  bool goesAbreast = false;

  int64_t getSharedBytes(int64_t residents) const {
    return sharedBytes / residents - reservedBytes;
  }
};

} // namespace mlir::fa

#endif // FA_TARGET_CHIP_H
