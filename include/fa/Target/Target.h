//===- Target.h - What the compiler needs of a GPU ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_TARGET_H
#define FA_TARGET_TARGET_H

#include "fa/Target/Backend.h"
#include "fa/Target/LoopPipeline.h"
#include "fa/Target/MatrixUnit.h"

namespace mlir::fa {

/// On a kernel that waits by itself for the one before it.
constexpr StringLiteral kStartsEarlyAttrName = "fa.starts_early";

/// On a module of kernels, the lanes of the target's variant that it is for.
constexpr StringLiteral kLanesAttrName = "fa.lanes";

/// As a kernel's parameter, stands for the formula of its launch's blocks.
constexpr StringLiteral kBlocksFormula = "blocks";

/// The rows of a loop's tiles that stay, and of those that stream past them.
struct TileRows {
  int64_t resident, streamed;
  /// Whether there is room for `overlap`, in a loop that has sums.
  bool overlaps = false;
};

/// The default schedules. Proposals are tiled ones, of which the last has no
/// guard.
class ScheduleRules {
public:
  virtual ~ScheduleRules() = default;

  /// Proposes for an `fa.attention`.
  virtual SmallVector<Proposal> propose(const Target &target,
                                        const Problem &problem) const = 0;
  /// Proposes for an `fa.kernel`. `given` has what its body fixes, and says
  /// whether its loops allow `overlap`.
  virtual SmallVector<Proposal> complete(const Target &target,
                                         const Problem &problem,
                                         ScheduleFields given) const = 0;
  /// Returns the tiles to try for a loop of the backward pass, the best first.
  /// All lead `complete` to the same instructions, and so to the same scores.
  virtual SmallVector<TileRows> listTiles(const Problem &problem) const = 0;
  /// Returns whether such a loop should stream its queries' numbers.
  virtual bool streamsNumbers() const { return false; }
  /// Returns whether it has the registers to ask for those, and to start its
  /// second product, well before it needs them.
  virtual bool runsAhead(ScheduleAttr schedule, const Problem &problem) const {
    return true;
  }
};

/// A GPU is a chip's data and four parts, each of which other chips may share.
/// None of them has softmax or mask code of its own.
struct Target {
  const Chip &chip;
  const MatrixUnit &unit;
  const LoopPipeline &pipeline;
  const Backend &backend;
  const ScheduleRules &rules;
  /// Where devices differ in the lanes of a warp, the target for each number of
  /// them. This is one of those.
  ArrayRef<const Target *> variants = {};
};

/// Makes `targets` known by their names, in place of any others. They must last
/// as long as the process.
void registerTargets(ArrayRef<const Target *> targets);
ArrayRef<const Target *> getTargets();

/// Returns the GPU of that name, or null after a diagnostic.
const Target *lookupTarget(StringRef name, Location loc);
/// Returns the target of a module of kernels, or null after a diagnostic.
const Target *lookupTarget(gpu::GPUModuleOp module);

/// Runs `fn` on each kernel of `module`, if that has a target of ours.
LogicalResult
forEachKernel(gpu::GPUModuleOp module,
              function_ref<LogicalResult(gpu::GPUFuncOp, const Target &)> fn);

/// Return the depths of the tiles and the roles of any schedule, naive or not.
TileDepths getTileDepths(const Target &target, ScheduleAttr schedule,
                         const Problem &problem);
Roles getRoles(const Target &target, ScheduleAttr schedule,
               const Problem &problem);
/// Returns what the loops of a tiled schedule hold, each piece by itself.
LoopTiles getLoopTiles(const Target &target, ScheduleAttr schedule,
                       const Problem &problem);

} // namespace mlir::fa

#endif // FA_TARGET_TARGET_H
