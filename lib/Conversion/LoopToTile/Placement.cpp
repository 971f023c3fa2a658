//===- Placement.cpp - Where a schedule puts tiles and steps --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Placement.h"

#include "fa/Schedule/SharedMemory.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;
using namespace mlir::fa;

Placement::Placement(const Target &target, ScheduleAttr schedule,
                     const Problem &problem)
    : target(target), schedule(schedule), problem(problem),
      roles(getRoles(target, schedule, problem)),
      sealing(getSealingBuffer(target, schedule, problem)),
      order(target.pipeline.getOrder(schedule)) {}

void Placement::buildTurn(IRBuilder &b, tile::TurnAction action) const {
  int64_t groups = schedule.getGroups();
  if (schedule.getNaive() || schedule.getAbreast() || !schedule.getTurns() ||
      groups == 1)
    return;
  place(action == tile::TurnAction::Pass ? Step::PassTurn : Step::TakeTurn,
        tile::TurnOp::create(b, action, groups,
                             roles[roles.find(Role::Products)].warps / groups));
}

/// Returns the role that runs `step`, where a block has such a one.
static Role::Kind getRole(Step step) {
  switch (step) {
  case Step::FetchQueries:
  case Step::FetchKeys:
  case Step::FetchValues:
    return Role::Loads;
  case Step::ConvertQueries:
  case Step::ConvertKeys:
  case Step::ConvertValues:
    return Role::Conversions;
  case Step::TakeTurn:
  case Step::StartScores:
  case Step::PassTurn:
  case Step::StartOutput:
    return Role::Products;
  case Step::Rescale:
  case Step::ReadPart:
    return Role::Correction;
  case Step::Send:
    return Role::Sends;
  case Step::Tell:
    return Role::Tells;
  default:
    return Role::Softmax;
  }
}

tile::PlaceAttr Placement::getPlace(Step step, bool isLate) const {
  if (schedule.getNaive())
    return tile::PlaceAttr::get(schedule.getContext(), 0, 0, 0);

  int64_t stage =
      isLate || (schedule.getOverlap() && llvm::is_contained(order.late, step));
  // A producer runs ahead by itself. Without one, the loop must.
  if (getRole(step) == Role::Loads && !roles.has(Role::Loads))
    stage -= schedule.getStages() - 1;
  return tile::PlaceAttr::get(
      schedule.getContext(), roles.find(getRole(step)), stage,
      llvm::find(order.steps, step) - order.steps.begin());
}

void Placement::followDependences(scf::ForOp loop) const {
  // Those that are not listed have the place after the last.
  int64_t round = std::ssize(order.steps) + 1;
  // The stage and the order of the first role's ops. One with no place follows
  // its last operand.
  using Time = std::pair<int64_t, int64_t>;
  DenseMap<Operation *, Time> times;
  for (Operation &op : *loop.getBody()) {
    auto place = op.getAttrOfType<tile::PlaceAttr>(tile::kPlaceAttrName);
    if (place && place.getRole() != 0)
      continue;
    SetVector<Value> inputs(llvm::from_range, op.getOperands());
    getUsedValuesDefinedAbove(op.getRegions(), inputs);
    std::optional<Time> time;
    for (Value input : inputs)
      if (auto found = times.find(input.getDefiningOp()); found != times.end())
        time = std::max(time, std::optional(found->second));
    if (place) {
      Time own = {place.getStage(), place.getOrder()};
      if (time && time->first == own.first && time->second > own.second)
        own.second += roundUp(time->second - own.second, round);
      op.setAttr(
          tile::kPlaceAttrName,
          tile::PlaceAttr::get(op.getContext(), 0, own.first, own.second));
      time = own;
    }
    if (time)
      times[&op] = *time;
  }
}

Layout Placement::getLayout(Point shape, Type element) const {
  auto [rows, columns] = shape;
  int64_t lanes = target.chip.lanes;
  if (schedule.getNaive() && schedule.getQueries() > schedule.getGroups()) {
    constexpr int64_t kRun = 8, kPass = kRun * kWideRowLanes;
    int64_t warpRows = lanes / kWideRowLanes;
    return {{{kRun, {0, 1}}, {columns / kPass, {0, kPass}}},
            {{kWideRowLanes, {0, kRun}}, {warpRows, {1, 0}}},
            {{getSoftmaxWarps(), {warpRows, 0}}}};
  }
  if (schedule.getNaive())
    return {{{columns / lanes, {0, lanes}}},
            {{lanes, {0, 1}}},
            {{getSoftmaxWarps(), {1, 0}}}};
  if (schedule.getAbreast())
    return target.unit.getAbreastLayout(schedule, columns, problem.cache);
  // Once slices are merged or bands joined, their threads share the columns.
  int64_t merged = schedule.getStackedRows() / std::max<int64_t>(1, rows);
  if (merged < 2 || schedule.getStack() % merged != 0)
    return target.unit.getProductLayout(schedule, columns, element);
  return target.unit.getProductLayout(schedule, columns / merged, element)
      .fold(rows);
}

RankedTensorType Placement::getFragmentType(RankedTensorType tile) const {
  bool isColumn = tile.getRank() == 1;
  Point shape = {tile.getDimSize(kRowAxis),
                 isColumn ? schedule.getKeys() : tile.getDimSize(kColumnAxis)};
  Layout layout = getLayout(shape, tile.getElementType());
  if (layout.getShape() != shape)
    return {};
  return tile::getFragmentType(isColumn ? layout.reduce(kColumnAxis) : layout,
                               tile.getElementType());
}

RankedTensorType Placement::getPartType(Point shape) const {
  auto [rows, columns] = shape;
  Type f32 = Float32Type::get(schedule.getContext());
  if (rows == schedule.getQueries())
    return getFragmentType(RankedTensorType::get(shape, f32));
  ScheduleFields abreast = {.queries = rows,
                            .keys = schedule.getKeys(),
                            .groups = schedule.getGroups(),
                            .abreast = true,
                            .overlap = false,
                            .staging = 0};
  ScheduleAttr valid = abreast.getIfValid(schedule.getContext());
  if (!valid || !target.chip.goesAbreast)
    return {};
  Layout layout = target.unit.getAbreastLayout(valid, columns, problem.cache);
  return layout.getShape() == shape ? tile::getFragmentType(layout, f32)
                                    : nullptr;
}

SmallVector<Type> Placement::getStatsTypes(RowStatsType stats) const {
  int64_t rows = stats.getRows();
  Type f32 = Float32Type::get(stats.getContext());
  Type column =
      rows > 0 ? getFragmentType(RankedTensorType::get(rows, f32)) : Type();
  if (!column)
    return {};
  if (rows != schedule.getStackedRows())
    return {column, column};
  Layout scores = getLayout({rows, schedule.getKeys()}, f32);
  return {column,
          tile::getFragmentType(scores.reduceRegisters(kColumnAxis), f32)};
}
