fa_add_library(FALinalgToFA
  LinalgToFA/Arranger.cpp
  LinalgToFA/Build.cpp
  LinalgToFA/Expression.cpp
  LinalgToFA/LinalgToFA.cpp
  LinalgToFA/Masks.cpp
  LinalgToFA/Match.cpp
  LinalgToFA/Scalars.cpp
  LinalgToFA/Score.cpp
  LinalgToFA/Sizes.cpp
  LinalgToFA/Tables.cpp
  LinalgToFA/Tracer.cpp
  USES MLIR LINK FATransforms)

fa_add_library(FAToLinalg
  FAToLinalg/Append.cpp
  FAToLinalg/Attention.cpp
  FAToLinalg/Backward.cpp
  FAToLinalg/FAToLinalg.cpp
  FAToLinalg/LinalgBuilder.cpp
  FAToLinalg/LseCombine.cpp
  FAToLinalg/Region.cpp
  FAToLinalg/RowBlock.cpp
  FAToLinalg/Sequence.cpp
  USES MLIR LINK FATransforms)

fa_add_library(FAStandIns Common/StandIns.cpp USES MLIR LINK FATarget)

fa_add_library(FAToLoop
  FAToLoop/Append.cpp
  FAToLoop/AppendSlots.cpp
  FAToLoop/Backward.cpp
  FAToLoop/BackwardLoops.cpp
  FAToLoop/BackwardPlanner.cpp
  FAToLoop/BackwardRedo.cpp
  FAToLoop/BackwardRelay.cpp
  FAToLoop/BackwardRows.cpp
  FAToLoop/BackwardVariables.cpp
  FAToLoop/Balance.cpp
  FAToLoop/Combine.cpp
  FAToLoop/CombineBackward.cpp
  FAToLoop/Copies.cpp
  FAToLoop/CopyKernel.cpp
  FAToLoop/FAToLoop.cpp
  FAToLoop/Forward.cpp
  FAToLoop/Kernel.cpp
  FAToLoop/KernelChecks.cpp
  FAToLoop/ListKernels.cpp
  FAToLoop/Planner.cpp
  FAToLoop/QueryTile.cpp
  FAToLoop/ResidentKeys.cpp
  FAToLoop/Sharing.cpp
  FAToLoop/Storage.cpp
  FAToLoop/TileLists.cpp
  USES MLIR LINK FASchedule FAStandIns FATransforms)

fa_add_library(FAMerge Common/Merge.cpp USES MLIR LINK FASupport)

fa_add_library(FALoopToTile
  LoopToTile/Abreast.cpp
  LoopToTile/Delegate.cpp
  LoopToTile/Functions.cpp
  LoopToTile/LoopToTile.cpp
  LoopToTile/Math.cpp
  LoopToTile/Partials.cpp
  LoopToTile/Pieces.cpp
  LoopToTile/Placement.cpp
  LoopToTile/Products.cpp
  LoopToTile/Relay.cpp
  LoopToTile/Seal.cpp
  LoopToTile/Softmax.cpp
  LoopToTile/Tanh.cpp
  LoopToTile/WorkLoop.cpp
  USES MLIR LINK FAMerge FASchedule FAStandIns)

fa_add_library(FATileToThreads
  TileToThreads/CapturedTensor.cpp
  TileToThreads/Convert.cpp
  TileToThreads/CutWork.cpp
  TileToThreads/Dot.cpp
  TileToThreads/Fragments.cpp
  TileToThreads/Gather.cpp
  TileToThreads/InPlace.cpp
  TileToThreads/Lockstep.cpp
  TileToThreads/Memory.cpp
  TileToThreads/MergeParts.cpp
  TileToThreads/Modify.cpp
  TileToThreads/Opaque.cpp
  TileToThreads/Prefetch.cpp
  TileToThreads/ReadRanges.cpp
  TileToThreads/Reads.cpp
  TileToThreads/ReduceScatter.cpp
  TileToThreads/Relay.cpp
  TileToThreads/Roles.cpp
  TileToThreads/Rows.cpp
  TileToThreads/ScatterAdd.cpp
  TileToThreads/Sync.cpp
  TileToThreads/TensorMemory.cpp
  TileToThreads/Thread.cpp
  TileToThreads/ThreadRuns.cpp
  TileToThreads/TileLists.cpp
  TileToThreads/TileToThreads.cpp
  TileToThreads/Timeline.cpp
  TileToThreads/WorkQueue.cpp
  USES MLIR LINK FAAnalysis FAMerge FAStandIns FATarget)
