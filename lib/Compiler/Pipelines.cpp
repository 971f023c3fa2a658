//===- Pipelines.cpp - The pipeline, and its registration -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Pipelines.h"

#include "Binaries.h"
#include "fa/Target/CPU/Host.h"

#include "fa/Passes.h"

#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::fa;

static void addCleanUp(OpPassManager &pm) {
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
}

static void addHostPasses(OpPassManager &pm, Level last) {
  pm.addPass(createBuildHostKernelsPass());
  pm.addPass(createConvertFAToLinalgPass());
  if (last == Level::Algorithm)
    return;

  pm.addPass(createBufferizeHostKernelsPass());
  if (last < Level::LLVM)
    return;

  pm.addPass(createLowerHostKernelsPass());
  if (last == Level::Assembly)
    pm.addPass(createSerializeHostKernelsPass());
}

static void addGPUPasses(OpPassManager &pm, const CompileOptions &options,
                         Level last) {
  pm.addPass(createBuildKernelsPass(
      {options.target, options.schedule, options.tuning, options.timeline}));
  if (options.onlyPlan)
    pm.addPass(createKeepPlanPass(*options.onlyPlan));
  OpPassManager &kernels = pm.nest<gpu::GPUModuleOp>();
  addCleanUp(kernels);
  if (last == Level::Algorithm)
    return;

  kernels.addPass(createConvertFAToTilePass());
  kernels.addPass(createPipelinePass());
  addCleanUp(kernels);
  if (last == Level::Tile)
    return;

  kernels.addPass(createConvertTileToThreadsPass());
  addCleanUp(kernels);
  kernels.addPass(createBindParametersPass());
  if (last == Level::Threads)
    return;

  kernels.addPass(createLowerThreadsPass());
  pm.addPass(createSerializePass({options.ptxas}));
}

void fa::buildLowerToTargetPipeline(OpPassManager &pm,
                                    const CompileOptions &options, Level last) {
  registerAllTargets();
  pm.addPass(createCheckTargetPass({options.target, options.schedule}));
  pm.addPass(createExpandMasksPass());
  pm.addPass(createDifferentiateScoresPass());
  if (options.target == kHostTarget)
    addHostPasses(pm, last);
  else
    addGPUPasses(pm, options, last);
}

namespace {
struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("The target's name")};
  Option<std::string> schedule{
      *this, "schedule",
      llvm::cl::desc("An #fa.schedule for the ops that have none")};
  Option<std::string> tuning{*this, "tuning",
                             llvm::cl::desc("The path of a tuning file")};
  Option<Level> last{
      *this, "stop-at", llvm::cl::desc("The level to stop at"),
      llvm::cl::init(Level::Assembly),
      llvm::cl::values(clEnumValN(Level::Algorithm, "algorithm", "Level 2"),
                       clEnumValN(Level::Tile, "tile", "Level 3"),
                       clEnumValN(Level::Threads, "threads", "Level 4"),
                       clEnumValN(Level::Assembly, "binary",
                                  "Binaries, before they are embedded"))};
};
} // namespace

void fa::registerPassesAndPipelines() {
  registerAllTargets();
  registerFAPasses();
  PassPipelineRegistration<PipelineOptions>(
      "fa-lower-to-target", "Compile each fa.attention for a target",
      [](OpPassManager &pm, const PipelineOptions &options) {
        buildLowerToTargetPipeline(pm,
                                   {.target = options.target,
                                    .schedule = options.schedule,
                                    .tuning = options.tuning},
                                   options.last);
        if (!options.last.hasValue())
          pm.addPass(createEmbedBundlePass());
      });
}
