//===- Chips.cpp - NVIDIA's GPUs ------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Blackwell.h"
#include "Hopper.h"

#include "fa/Target/GPUs.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

/// Measured on an H100 and an H200; see README.md.
constexpr SplitThresholds kThresholds = {.splitKeys = 128,
                                         .mostSplits = 64,
                                         .largeClusterKeys = 4096,
                                         .wideKeys = 1024,
                                         .longKeys = 16384,
                                         .fewKeys = 512,
                                         .someKeys = 2048,
                                         .stepKeys = 256};

// The limits are from the CUDA C++ Programming Guide, "Technical Specifications
// per Compute Capability". A cluster must lie within one GPC, and those differ
// in size, which matters the more where each block fills a processor.

static NvidiaChip getSm90a() {
  return {{.name = "sm_90a",
           .aliases = {"sm_90", "sm90", "h100", "h200", "hopper"},
           .lanes = kLanes,
           .groupWarps = kGroupWarps,
           .maxThreads = 1024,
           .sharedBytes = int64_t{228} * 1024,
           .reservedBytes = 1024,
           .maxCluster = 16,
           .usualCluster = 8,
           .clusterPercent = 85,
           .thresholds = kThresholds,
           .sumsFp8Roughly = true,
           .hasTanh = true,
           .comparesIntegersFaster = true,
           .goesAbreast = true},
          /*features=*/"+ptx86"};
}

static NvidiaChip getSm100a() {
  return {{.name = "sm_100a",
           .aliases = {"sm_100", "sm100", "b200", "blackwell"},
           .lanes = kLanes,
           .groupWarps = kGroupWarps,
           .maxThreads = 1024,
           .sharedBytes = int64_t{228} * 1024,
           .reservedBytes = 1024,
           .tensorColumns = 512,
           .maxCluster = 16,
           .usualCluster = 8,
           .clusterPercent = 75,
           .thresholds = kThresholds,
           .maxF32Depth = 128},
          /*features=*/"+ptx86",
          /*hasPairs=*/true};
}

namespace {
/// A target, and the parts that are its own.
struct Gpu {
  NvidiaChip chip;
  std::unique_ptr<MatrixUnit> (*createUnit)(const Chip &);
  const LoopPipeline &pipeline;
  const ScheduleRules &rules;

  std::unique_ptr<MatrixUnit> unit = createUnit(chip);
  std::unique_ptr<Backend> backend = createNvvmBackend(chip);
  Target target = {chip, *unit, pipeline, *backend, rules};
};
} // namespace

SmallVector<const Target *> fa::getNvidiaTargets() {
  static const Gpu gpus[] = {
      {getSm90a(), createHopperUnit, getProducerPipeline(), getHopperRules()},
      {getSm100a(), createBlackwellUnit, getIssuerPipeline(),
       getBlackwellRules()}};
  return llvm::map_to_vector(gpus, [](const Gpu &gpu) { return &gpu.target; });
}
