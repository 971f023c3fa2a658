//===- Report.cpp - The estimate for AMD's targets ------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Report.h"

#include "../Rows.h"
#include "ComputeUnit.h"

#include "llvm/ADT/Sequence.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"

#include <bitset>
#include <cmath>

using llvm::ArrayRef;
using llvm::formatv;
using llvm::raw_ostream;
using llvm::SmallVector;
using llvm::StringLiteral;

namespace mlir::fa::estimate::amd {

constexpr std::array<StringLiteral, KindCount> kKindNames = {
    "MFMA",     "VALU",      "packed f32", "transcendental", "move",
    "LDS read", "LDS write", "load",       "scratch",        "scalar",
    "branch",   "wait",      "nop",        "barrier"};
constexpr std::array<StringLiteral, UnitCount> kUnitNames = {
    "matrix", "exp", "VALU", "LDS", "loads", "issue"};
constexpr std::array<StringLiteral, StallCount> kStallNames = {
    "at barriers",         "for LDS data",      "for results",
    "for the matrix core", "for an issue port", "on packed f32 beside an MFMA",
    "for the LDS queue",   "for the load queue"};

/// So many instructions without an MFMA are a phase of their own.
constexpr unsigned kLeastGap = 24;

/// Returns how many key steps a trip has, which is more than one if the loop is
/// unrolled. Scores are the sums that do not go on from an earlier MFMA's.
static unsigned countKeySteps(ArrayRef<Path> paths, unsigned scoresPerStep) {
  unsigned scores = 0;
  for (const Path &path : paths) {
    auto products = llvm::make_filter_range(
        path.trip, [](Step step) { return step.instruction->kind == Mfma; });
    std::bitset<RegisterCount> isSum;
    for (Step step : products)
      isSum[step.instruction->operands[0].first] = true;
    for (Step step : products) {
      ArrayRef<Operand> operands = step.instruction->operands;
      if (!isSum[operands[3].first])
        scores += operands[0].count * kLanes;
    }
  }
  return scoresPerStep ? std::max(scores / scoresPerStep, 1U) : 1;
}

static void printMix(raw_ostream &os, const Path &path, unsigned keySteps) {
  llvm::ListSeparator comma;
  os << "instructions: ";
  for (auto [kind, name] : llvm::enumerate(kKindNames))
    if (double count = countSteps(path.trip, static_cast<Kind>(kind)))
      os << comma << llvm::format("%g ", std::round(10 * count / keySteps) / 10)
         << name;
  os << ", in a wave's key step\n";
}

/// Returns an empty name for a phase that is too small for a row.
static llvm::StringRef getName(ArrayRef<double> cycles) {
  if (cycles[Matrix])
    return cycles[Exp] + cycles[Arithmetic] < kLeastCycles ? "product"
                                                           : "product and more";
  constexpr std::array<StringLiteral, VectorIssue> kNames = {
      "", "exponentials", "arithmetic", "shared memory", "loads"};
  const double *busiest = llvm::max_element(cycles.take_front(VectorIssue));
  return *busiest < kLeastCycles ? "" : kNames[busiest - cycles.data()];
}

/// Returns the length of the first phase: a barrier, a run of MFMAs with what
/// lies among them, or what comes before either.
static size_t findPhase(ArrayRef<Step> steps) {
  size_t lastMfma = 0;
  bool hasMfma = false;
  for (auto [index, step] : llvm::enumerate(steps)) {
    Kind kind = step.instruction->kind;
    if (kind == Barrier)
      return std::max<size_t>(index, 1);
    if (kind == Mfma && !hasMfma && index >= kLeastGap)
      return index;
    if (kind == Mfma) {
      lastMfma = index;
      hasMfma = true;
    } else if (hasMfma && index - lastMfma >= kLeastGap) {
      return lastMfma + 1;
    }
  }
  return steps.size();
}

static SmallVector<Row> getRows(ArrayRef<Step> steps, ArrayRef<Event> events) {
  SmallVector<Row> rows;
  Row rest = {"the rest", std::nullopt, SmallVector<double>(UnitCount)};
  while (!steps.empty()) {
    size_t length = findPhase(steps);
    Span span = {static_cast<double>(events[0].start),
                 static_cast<double>(events[length - 1].end)};
    Row row = {"", span, SmallVector<double>(UnitCount)};
    for (const Event &event : events.take_front(length))
      row.add(event.cost.cycles);
    bool waits = steps[0].instruction->kind == Barrier &&
                 span.end - span.start >= kLeastCycles;
    row.name = waits ? "wait for a barrier" : getName(row.cycles);
    if (row.name.empty())
      rest.add(row.cycles);
    else
      rows.push_back(row);
    steps = steps.drop_front(length);
    events = events.drop_front(length);
  }
  rows.push_back(rest);
  return rows;
}

static void printStalls(raw_ostream &os, const WaveTimeline &wave) {
  llvm::ListSeparator comma;
  os << "    stalls: ";
  for (auto [cycles, name] : llvm::zip(wave.stalls, kStallNames))
    if (cycles)
      os << comma << cycles << " " << name;
  os << "\n";
}

/// Waves get a table of their own if they take another path, or are the second
/// on their SIMD.
static void printWaves(raw_ostream &os, ArrayRef<Path> paths,
                       const UnitTimeline &timeline, const Table &table) {
  auto isLike = [&](size_t wave, size_t other) {
    return wave / kSimds == other / kSimds && paths[wave] == paths[other];
  };
  for (auto [wave, path] : llvm::enumerate(paths)) {
    auto like = [&](size_t other) { return isLike(wave, other); };
    if (llvm::any_of(llvm::seq(wave), like))
      continue;
    const WaveTimeline &own = timeline.waves[wave];
    table.printRows(os,
                    formatv("wave {0}, one of {1}", wave,
                            llvm::count_if(llvm::seq(paths.size()), like))
                        .str(),
                    getRows(path.trip, own.trip),
                    timeline.waves[0].trip[0].start);
    printStalls(os, own);
    int lag = static_cast<int>(countSteps(path.entry, Barrier)) -
              static_cast<int>(countSteps(paths[0].entry, Barrier));
    if (lag)
      os << formatv("    runs {0} barrier{1} {2} wave 0\n", std::abs(lag),
                    std::abs(lag) == 1 ? "" : "s",
                    lag > 0 ? "behind" : "ahead of");
  }
}

llvm::Error printReport(raw_ostream &os, const Chip &chip,
                        const Kernel &kernel) {
  if (!kernel.threads || !kernel.residents)
    return llvm::createStringError("it has no waves");
  auto blocks = readAssembly(kernel.assembly, kernel.name);
  if (!blocks)
    return blocks.takeError();
  auto paths = findPaths(*blocks, llvm::divideCeil(kernel.threads, kLanes));
  if (!paths)
    return paths.takeError();
  auto timeline = simulate(chip, *paths, kernel.residents);
  if (!timeline)
    return timeline.takeError();

  unsigned keySteps = countKeySteps(*paths, kernel.scores);
  printMix(os, paths->front(), keySteps);
  printCycles(os, timeline->cyclesPerTrip / keySteps, kernel.residents);
  SmallVector<double> busy(UnitCount);
  for (const WaveTimeline &wave : timeline->waves)
    for (const Event &event : wave.trip)
      for (auto [share, cycles, copies] :
           llvm::zip(busy, event.cost.cycles, kCopies))
        share += cycles * kernel.residents / (copies * timeline->cyclesPerTrip);
  Table table(kUnitNames, busy);
  table.printBusy(os);
  if (keySteps > 1)
    os << formatv("  the loop is unrolled, and a trip has {0} key steps\n",
                  keySteps);
  printWaves(os, *paths, *timeline, table);
  return llvm::Error::success();
}

} // namespace mlir::fa::estimate::amd
