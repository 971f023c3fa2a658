//===- Target.cpp - The registry, and what all targets share --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Target/Target.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fa;

//===----------------------------------------------------------------------===//
// The registry
//===----------------------------------------------------------------------===//

static ArrayRef<const Target *> registered;

void fa::registerTargets(ArrayRef<const Target *> targets) {
  registered = targets;
}

ArrayRef<const Target *> fa::getTargets() { return registered; }

const Target *fa::lookupTarget(StringRef name, Location loc) {
  for (const Target *target : getTargets())
    if (target->chip.name == name)
      return target;
  InFlightDiagnostic error = emitError(loc);
  error << "unknown GPU target '" << name << "'; the GPU targets are ";
  llvm::interleaveComma(getTargets(), error,
                        [&](const Target *each) { error << each->chip.name; });
  return nullptr;
}

const Target *fa::lookupTarget(gpu::GPUModuleOp module) {
  auto name = module->getAttrOfType<StringAttr>(kTargetAttrName);
  const Target *target =
      lookupTarget(name ? name.getValue() : "", module.getLoc());
  if (!target || target->variants.empty())
    return target;
  auto lanes = module->getAttrOfType<IntegerAttr>(kLanesAttrName);
  for (const Target *variant : target->variants)
    if (lanes && lanes.getValue() == static_cast<uint64_t>(variant->chip.lanes))
      return variant;
  module.emitOpError("needs a number of lanes that ")
      << target->chip.name << " has kernels for, in " << kLanesAttrName;
  return nullptr;
}

LogicalResult fa::forEachKernel(
    gpu::GPUModuleOp module,
    function_ref<LogicalResult(gpu::GPUFuncOp, const Target &)> fn) {
  if (!module->hasAttr(kTargetAttrName))
    return success();
  const Target *target = lookupTarget(module);
  return success(target && llvm::all_of(module.getOps<gpu::GPUFuncOp>(),
                                        [&](gpu::GPUFuncOp kernel) {
                                          return succeeded(fn(kernel, *target));
                                        }));
}

//===----------------------------------------------------------------------===//
// Tiles and roles
//===----------------------------------------------------------------------===//

TileDepths fa::getTileDepths(const Target &target, ScheduleAttr schedule,
                             const Problem &problem) {
  if (!schedule.getNaive())
    return target.unit.getTileDepths(schedule, problem);
  // The columns of O are spread over the lanes.
  int64_t lanes = target.chip.lanes;
  return {problem.depth,
          llvm::divideCeilSigned(problem.valueDepth, lanes) * lanes};
}

static LoopTiles getForwardTiles(const Target &target, ScheduleAttr schedule,
                                 const Problem &problem) {
  TileDepths depths = target.unit.getTileDepths(schedule, problem);
  return {.queries = {depths.keys},
          .keys = {depths.keys},
          .values =
              SmallVector<int64_t>(!schedule.getSharedValues(), depths.values),
          .sums = {depths.values / schedule.getBands()},
          .scores = 1,
          .weights = 1,
          .stores = {problem.output}};
}

LoopTiles fa::getLoopTiles(const Target &target, ScheduleAttr schedule,
                           const Problem &problem) {
  const LoopTiles whole = problem.tiles
                              ? *problem.tiles
                              : getForwardTiles(target, schedule, problem);
  LoopTiles tiles = whole;
  for (int64_t piece = 1; piece < problem.pieces; ++piece) {
    tiles.queries.append(whole.queries);
    tiles.keys.append(whole.keys);
    tiles.reused.append(whole.reused);
    tiles.values.append(whole.values);
    tiles.weights += whole.weights;
  }
  return tiles;
}

std::optional<std::string>
fa::whyNotInChunks(const Chip &chip, const Problem &problem, TileDepths most) {
  if (problem.isPrecise())
    most = {chip.maxF32Depth, chip.maxF32Depth};
  if (problem.depth > most.keys || problem.valueDepth > most.values)
    return llvm::formatv("{0} has tiled kernels{1} for depths up to {2} in K "
                         "and {3} in V, but not {4} and {5}",
                         chip.name, problem.isPrecise() ? " in f32" : "",
                         most.keys, most.values, problem.depth,
                         problem.valueDepth);
  if (problem.input.isF32() && !chip.multipliesF32)
    return llvm::formatv("the tensor cores of {0} do not multiply in f32",
                         chip.name);
  for (int64_t depth : {problem.depth, problem.valueDepth})
    if (int64_t step = SwizzledLayout::kChunkBytes / getBytes(problem.cache);
        depth % step != 0)
      return llvm::formatv("{0} has tiled kernels for depths that are a "
                           "multiple of {1}, but not {2}",
                           chip.name, step, depth);
  return std::nullopt;
}

Guard LoopPipeline::getCopyGuard(StringRef tensor,
                                 RankedTensorType type) const {
  constexpr int64_t kChunk = SwizzledLayout::kChunkBytes;
  Guard guard = Formula::address(tensor) % kChunk == 0;
  for (int64_t dim : llvm::seq(type.getRank() - 1)) {
    Formula stride = Formula::stride(tensor, dim);
    guard &=
        stride % (kChunk / getBytes(type.getElementType())) == 0 && stride >= 0;
  }
  return guard;
}

int64_t Roles::find(Role::Kind kind) const {
  const Role *role =
      llvm::find_if(*this, [&](const Role &each) { return each.kind == kind; });
  return role == end() ? 0 : role - begin();
}

int64_t Roles::countWarps() const {
  return llvm::sum_of(
      llvm::map_range(*this, [](const Role &role) { return role.warps; }));
}

Roles fa::getRoles(const Target &target, ScheduleAttr schedule,
                   const Problem &problem) {
  if (schedule.getNaive())
    return {{Role::Softmax, schedule.getGroups()}};
  return target.pipeline.getRoles(target, schedule, problem);
}
