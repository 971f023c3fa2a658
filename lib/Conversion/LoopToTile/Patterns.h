//===- Patterns.h - The parts of the conversion to tiles ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_LOOPTOTILE_PATTERNS_H
#define FA_CONVERSION_LOOPTOTILE_PATTERNS_H

#include "Placement.h"

#include "fa/Analysis/Loops.h"
#include "fa/Support/Lowering.h"

namespace mlir::fa {

/// Replaces `op` with a loop over this block's share of the work.
scf::ForOp lowerWorkLoop(WorkLoopOp op, ScheduleAttr schedule);

/// What is done to a partial result after the key loop.
void populatePartialPatterns(RewritePatternSet &patterns,
                             const Placement &placement);

/// Writes the math functions of `kernel` in terms that the chip has, and as
/// accurately as its inputs call for.
void expandMath(gpu::GPUFuncOp kernel, const Placement &placement);
/// A rough `tanh` that needs no slope ends in an `arith.select` with this mark,
/// which takes a polynomial where the argument's size is below `kNearTanh`.
constexpr StringLiteral kQuickTanhAttrName = "fa.quick_tanh";
constexpr double kNearTanh = 0.5;
/// Takes those marks away. A warp whose arguments are all so small then
/// computes only the polynomial.
void branchOnTanh(gpu::GPUFuncOp kernel);

/// Masks and score functions.
void populateFunctionPatterns(RewritePatternSet &patterns,
                              const Placement &placement);

/// The softmax, the rescale, and the other steps between tiles and columns.
void populateSoftmaxPatterns(RewritePatternSet &patterns,
                             const Placement &placement);

/// Makes the products of `kernel` opaque, and with them the sums that they hand
/// to each other. `scratch` is for what goes in and out.
void sealProducts(gpu::GPUFuncOp kernel, tile::BufferType scratch,
                  int64_t size);

/// Has warps that are abreast exchange what they need of each other.
void exchangeAbreast(tile::RolesOp roles, const Placement &placement);

/// Gives a relay's waits and signals their roles, and lowers its products.
void placeRelay(tile::RolesOp roles, const Placement &placement);
void populateRelayPatterns(RewritePatternSet &patterns,
                           const Placement &placement);

/// Lowers `fa.delegate`, and then moves what follows from it to its role.
void populateDelegatePatterns(RewritePatternSet &patterns,
                              const Placement &placement);
void placeDelegated(tile::RolesOp roles, const Placement &placement);

/// Loads, products and stores.
void populateProductPatterns(RewritePatternSet &patterns,
                             const Placement &placement);

} // namespace mlir::fa

#endif // FA_CONVERSION_LOOPTOTILE_PATTERNS_H
