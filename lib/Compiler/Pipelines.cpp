//===- Pipelines.cpp - The pipeline, and its registration -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Pipelines.h"

#include "fa/Passes.h"

#include "mlir/Transforms/Passes.h"

using namespace mlir;
using namespace mlir::fa;

static void addCleanUp(OpPassManager &pm) {
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
}

void mlir::fa::buildLowerToTargetPipeline(OpPassManager &pm,
                                          const CompileOptions &options,
                                          Level last) {
  pm.addPass(createExpandMasksPass());
  pm.addPass(createBuildKernelsPass({options.target, options.schedule}));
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

namespace {
struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target",
                             llvm::cl::desc("The target's name")};
  Option<std::string> schedule{
      *this, "schedule",
      llvm::cl::desc("An #fa.schedule for the ops that have none")};
  Option<Level> last{
      *this, "stop-at", llvm::cl::desc("The level to stop at"),
      llvm::cl::init(Level::Assembly),
      llvm::cl::values(clEnumValN(Level::Algorithm, "algorithm", "Level 2"),
                       clEnumValN(Level::Tile, "tile", "Level 3"),
                       clEnumValN(Level::Threads, "threads", "Level 4"))};
};
} // namespace

void mlir::fa::registerPassesAndPipelines() {
  registerFAPasses();
  PassPipelineRegistration<PipelineOptions>(
      "fa-lower-to-target", "Compile each fa.attention for a target",
      [](OpPassManager &pm, const PipelineOptions &options) {
        buildLowerToTargetPipeline(pm, {options.target, options.schedule},
                                   options.last);
      });
}
