//===- Chips.cpp - AMD's GPUs ---------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CDNA.h"

#include "../Common/Lockstep.h"

#include "fa/Target/GPUs.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::amd;

static CdnaChip getChip(StringRef name, SmallVector<StringRef> aliases,
                        int64_t sharedKiB, bool isCdna4) {
  return {{.name = name,
           .aliases = std::move(aliases),
           .lanes = kLanes,
           .groupWarps = kGroupWaves,
           .maxThreads = 1024,
           .sharedBytes = sharedKiB * 1024,
           .mmaRows = {kNarrow, kWide},
           .thresholds = kUsualThresholds,
           .knowsGrid = false},
          isCdna4};
}

namespace {
/// A target, and its parts.
struct Gpu {
  CdnaChip chip;

  std::unique_ptr<Backend> backend = createRocdlBackend(chip);
  std::unique_ptr<MatrixUnit> unit =
      createMatrixCores(chip, backend->getEmitter());
  std::unique_ptr<BlockCopies> copies = createBlockCopies(chip);
  Lockstep pipeline{*copies, &getGcnSignals()};
  std::unique_ptr<ScheduleRules> rules = createRules(chip);
  Target target = {chip, *unit, pipeline, *backend, *rules};
};
} // namespace

SmallVector<const Target *> fa::getAmdTargets() {
  static const Gpu gpus[] = {
      {getChip("gfx942", {"mi300", "mi325"}, 64, /*isCdna4=*/false)},
      {getChip("gfx950", {"mi35"}, 160, /*isCdna4=*/true)}};
  return llvm::map_to_vector(gpus, [](const Gpu &gpu) { return &gpu.target; });
}
