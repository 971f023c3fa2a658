//===- Placement.cpp - Where a schedule puts tiles and steps --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Placement.h"

using namespace mlir;
using namespace mlir::fa;

static SmallVector<Step> getOrder(ScheduleAttr schedule) {
  using enum Step;
  if (!schedule.getOverlap())
    return {FetchKeys,   FetchValues,   TakeTurn, StartScores, PassTurn,
            AwaitScores, NarrowWeights, Rescale,  StartOutput, AwaitOutput};
  // The softmax follows AwaitScores, and so runs beside the second product of
  // the step before. That reads the old weights, so the new ones are narrowed
  // into their registers only once it is done.
  if (schedule.getLateRescale())
    return {FetchKeys,   FetchValues, TakeTurn,    StartScores, Rescale,
            StartOutput, PassTurn,    AwaitScores, AwaitOutput, NarrowWeights};
  return {FetchKeys, FetchValues, TakeTurn,    StartScores,   StartOutput,
          PassTurn,  AwaitScores, AwaitOutput, NarrowWeights, Rescale};
}

Placement::Placement(const Target &target, ScheduleAttr schedule)
    : target(target), schedule(schedule), order(getOrder(schedule)) {}

bool Placement::hasProducer() const {
  return !schedule.getNaive() && schedule.getProducer();
}

bool Placement::takesTurns() const {
  return !schedule.getNaive() && schedule.getTurns() &&
         schedule.getGroups() > 1;
}

tile::PlaceAttr Placement::getPlace(Step step) const {
  using enum Step;
  if (schedule.getNaive())
    return tile::PlaceAttr::get(schedule.getContext(), 0, 0, 0);

  bool isFetch =
      llvm::is_contained({FetchQueries, FetchKeys, FetchValues}, step);
  bool isLate =
      llvm::is_contained({FetchValues, StartOutput, AwaitOutput}, step) ||
      (step == Rescale && schedule.getLateRescale());
  int64_t stage = schedule.getOverlap() && isLate ? 1 : 0;
  // A producer runs ahead by itself. Without one, the loop must.
  if (isFetch && !hasProducer())
    stage -= schedule.getStages() - 1;
  return tile::PlaceAttr::get(schedule.getContext(),
                              isFetch && hasProducer() ? 1 : 0, stage,
                              llvm::find(order, step) - order.begin());
}

int64_t Placement::getSoftmaxWarps() const {
  return schedule.getGroups() *
         (schedule.getNaive() ? 1 : target.getResources().groupWarps);
}

Layout Placement::getLayout(Point shape) const {
  auto [rows, columns] = shape;
  int64_t lanes = target.getResources().lanes, slices = schedule.getSlices();
  if (schedule.getNaive())
    return {{{columns / lanes, {0, lanes}}},
            {{lanes, {0, 1}}},
            {{getSoftmaxWarps(), {1, 0}}}};
  if (slices == 1 || rows == schedule.getStackedRows())
    return target.getAccumulatorLayout({schedule.getStackedRows(), columns},
                                       getSoftmaxWarps());
  // Once the slices are merged, their warps share the columns.
  Layout merged = target.getAccumulatorLayout(
      {schedule.getQueries(), columns / slices}, getSoftmaxWarps() / slices);
  merged.warps.push_back({slices, {0, columns / slices}});
  return merged;
}

RankedTensorType Placement::getFragmentType(RankedTensorType tile) const {
  bool isColumn = tile.getRank() == 1;
  Point shape = {tile.getDimSize(kRowAxis),
                 isColumn ? schedule.getKeys() : tile.getDimSize(kColumnAxis)};
  Layout layout = getLayout(shape);
  if (layout.getShape() != shape)
    return {};
  return tile::getFragmentType(isColumn ? layout.reduce(kColumnAxis) : layout,
                               tile.getElementType());
}

RankedTensorType Placement::getMaxType() const {
  return getFragmentType(RankedTensorType::get(
      schedule.getStackedRows(), Float32Type::get(schedule.getContext())));
}

RankedTensorType Placement::getSumType() const {
  return tile::getFragmentType(
      getLayout({schedule.getStackedRows(), schedule.getKeys()})
          .reduceRegisters(kColumnAxis),
      Float32Type::get(schedule.getContext()));
}
