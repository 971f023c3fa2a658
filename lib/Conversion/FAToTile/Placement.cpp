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

Layout Placement::getLayout(int64_t columns) const {
  if (!schedule.getNaive())
    return target.getAccumulatorLayout({schedule.getQueries(), columns},
                                       schedule.getGroups());
  int64_t lanes = target.getResources().lanes;
  return {{{columns / lanes, {0, lanes}}},
          {{lanes, {0, 1}}},
          {{schedule.getGroups(), {1, 0}}}};
}

RankedTensorType Placement::getFragmentType(RankedTensorType tile) const {
  if (tile.getDimSize(kRowAxis) != schedule.getQueries())
    return {};
  if (tile.getRank() == 1)
    return getMaxType().clone(tile.getElementType());
  Layout layout = getLayout(tile.getDimSize(kColumnAxis));
  if (!llvm::equal(layout.getShape(), tile.getShape()))
    return {};
  return tile::getFragmentType(layout, tile.getElementType());
}

RankedTensorType Placement::getMaxType() const {
  return tile::getFragmentType(
      getLayout(schedule.getKeys()).reduce(kColumnAxis),
      Float32Type::get(schedule.getContext()));
}

RankedTensorType Placement::getSumType() const {
  return tile::getFragmentType(
      getLayout(schedule.getKeys()).reduceRegisters(kColumnAxis),
      Float32Type::get(schedule.getContext()));
}
