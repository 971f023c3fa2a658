//===- HopperSchedules.h - What the rules of sm_90a share -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_NVIDIA_HOPPERSCHEDULES_H
#define FA_TARGET_NVIDIA_HOPPERSCHEDULES_H

#include "Hopper.h"

namespace mlir::fa::nvidia {

/// Gives up what matters least until the schedule fits a processor.
ScheduleAttr fitHopper(const Target &target, ScheduleFields fields,
                       const Problem &problem);

/// Returns whether a mask and a score function leave few registers.
bool isCrowded(const Problem &problem);

/// Two groups in turns, for calls that the tensor cores bound.
ScheduleFields getHopperWide(const Problem &problem);

/// Returns the plans for calls with many queries. The last serves any.
SmallVector<Proposal> proposeHopperPrefill(const Target &target,
                                           const Problem &problem);

} // namespace mlir::fa::nvidia

#endif // FA_TARGET_NVIDIA_HOPPERSCHEDULES_H
