//===- Sharing.h - What heads and sequences have in common ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// The types do not say which dimensions of a mask or a bias are broadcast, but
// each call's strides do.

#ifndef FA_CONVERSION_FATOLOOP_SHARING_H
#define FA_CONVERSION_FATOLOOP_SHARING_H

#include "fa/Analysis/MaskAnalysis.h"

namespace mlir::fa {

/// Each is 1 in the calls whose heads, or whose sequences, may differ in what
/// the mask leaves them, and else 0.
struct MaskVariety {
  static MaskVariety of(AttentionOpInterface op, const MaskAnalysis &mask);

  Formula byHead = 1, bySequence = 1;
};

/// Returns when each head reads numbers of its own for each pair, which all
/// sequences share. Returns nothing if that is never.
std::optional<Guard> getSharesPairs(AttentionOpInterface op);

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_SHARING_H
