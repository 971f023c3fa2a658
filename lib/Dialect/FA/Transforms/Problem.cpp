//===- Problem.cpp - What schedules know of an op -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/Transforms/Problem.h"

#include "Storage.h"

#include "mlir/Analysis/SliceAnalysis.h"

using namespace mlir;
using namespace mlir::fa;

static int64_t countKeyWords(AttentionOp op) {
  int64_t words = 0;
  for (Region &region : op->getRegions()) {
    if (region.empty())
      continue;
    SetVector<Operation *> byKey;
    getForwardSlice(region.getArguments().back(), &byKey);
    for (ReadOp read : region.getOps<ReadOp>())
      if (byKey.contains(read))
        words += &region == &op.getScore() || read.getType().isInteger(64) ||
                         read.getIndices().size() > 2
                     ? 2
                     : 1;
  }
  return words;
}

Problem fa::getProblem(const Target &target, AttentionOp op,
                       const MaskAnalysis &mask) {
  auto getHeads = [](Value tensor) {
    return cast<ShapedType>(tensor.getType()).getShape().drop_back().back();
  };
  int64_t heads = getHeads(op.getQuery()), keyHeads = getHeads(op.getKey());
  Problem problem = {.depth = op.getDepth(),
                     .valueDepth = op.getValueDepth(),
                     .input = op.getInputType(),
                     .cache = op.getKeyType(),
                     .output = op.getOutputType(),
                     .group = heads > 0 && keyHeads > 0 ? heads / keyHeads : 1,
                     .gathers = op.getKvOffsets() || op.getKvLengths(),
                     .ragged = !!op.getQOffsets(),
                     .triangular = mask.isTriangular(),
                     .banded = mask.isBanded(),
                     .listed = !mask.isClosedForm() || mask.readsData() ||
                               op.getQLengths(),
                     .scored = !op.getScore().empty(),
                     .keyWords = countKeyWords(op),
                     .splits = static_cast<int64_t>(op.getSplits().value_or(0)),
                     .batchInvariant = op.getBatchInvariant(),
                     .sizes = getCallSizes(op)};
  // The error of such sums is far below that of rounding the weights to FP8,
  // but an LSE would show it.
  if (isFp8(problem.input) && op.getLse() &&
      target.getResources().sumsFp8Roughly)
    problem.widenQueries();
  return problem;
}

Problem fa::narrow(Problem problem, const Proposal &proposal) {
  if (proposal.splits)
    problem.splits = proposal.splits;
  return problem;
}

bool fa::canRun(const Target &target, const Proposal &proposal,
                const Problem &problem) {
  auto ignore = [&] {
    InFlightDiagnostic error =
        emitError(UnknownLoc::get(proposal.schedule.getContext()));
    error.abandon();
    return error;
  };
  return succeeded(verifySchedule(target, proposal.schedule,
                                  narrow(problem, proposal), ignore));
}
