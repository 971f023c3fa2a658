//===- Trace.cpp - A kernel's timeline, for Perfetto ----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Harness/Trace.h"

#include "fa/Support/TimelineRecord.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/Sequence.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

using namespace fa_mlir::harness;
using namespace llvm;
using namespace mlir::fa::timeline;

constexpr int64_t kGroupWarps = 4;

static bool isWritten(const Track &track) {
  return track.role < std::size(kRoleNames);
}

/// Clocks wrap, but a kernel takes far less than half of their range.
static int64_t subtract(uint32_t later, uint32_t earlier) {
  return static_cast<int32_t>(later - earlier);
}

namespace {
class Writer {
public:
  /// Each processor counts its own cycles. Only the nanoseconds are common to
  /// all, but they tick slowly, so they place the blocks and scale the cycles.
  Writer(const Record &record, json::OStream &out) : out(out) {
    int64_t cycles = 0, nanoseconds = 0;
    for (const auto &block : record.tracks) {
      for (const Track &track : make_filter_range(block, isWritten)) {
        if (!cycles || subtract(track.startNanoseconds, origin) < 0)
          origin = track.startNanoseconds;
        cycles += subtract(track.endCycles, track.events[0].cycles);
        nanoseconds += subtract(track.endNanoseconds, track.startNanoseconds);
      }
    }
    nanosecondsPerCycle =
        static_cast<double>(std::max<int64_t>(nanoseconds, 1)) /
        static_cast<double>(std::max<int64_t>(cycles, 1));
  }

  /// Writes the first warp of each group or role.
  void writeBlock(int64_t block, ArrayRef<Track> tracks) {
    const Track &first = tracks.front();
    if (!isWritten(first))
      return;
    name("process_name", block, 0, formatv("block {0}", block));
    for (int64_t warp : seq(std::ssize(tracks))) {
      const Track &track = tracks[warp];
      if (!isWritten(track) ||
          (warp % kGroupWarps != 0 && track.role == tracks[warp - 1].role))
        continue;
      name("thread_name", block, warp,
           formatv("{0}, warp {1}", kRoleNames[track.role], warp));
      writeTrack(block, warp, track, first);
    }
  }

  std::string summarize() const {
    std::string text;
    raw_string_ostream os(text);
    for (auto [role, cycles] : zip_equal(kRoleNames, totals)) {
      int64_t all = sum_of(cycles);
      for (auto [activity, some] : zip_equal(kActivityNames, cycles))
        if (some > 0)
          os << formatv("  {0,-12} {1,-20} {2,6:P1}\n", role, activity,
                        static_cast<double>(some) / static_cast<double>(all));
    }
    return text;
  }

private:
  void name(StringRef what, int64_t block, int64_t warp, std::string text) {
    out.value(json::Object{{"ph", "M"},
                           {"name", what},
                           {"pid", block + 1},
                           {"tid", number(block, warp)},
                           {"args", json::Object{{"name", std::move(text)}}}});
  }

  /// Viewers expect threads to be numbered through all processes.
  static int64_t number(int64_t block, int64_t warp) {
    return 100 * (block + 1) + warp;
  }

  void writeTrack(int64_t block, int64_t warp, const Track &track,
                  const Track &first) {
    // Viewers round to nanoseconds, which must not make neighbours overlap.
    auto toNanoseconds = [&](uint32_t cycles) {
      constexpr int64_t kMargin = 1000;
      auto elapsed =
          static_cast<double>(subtract(cycles, first.events[0].cycles));
      return kMargin + subtract(first.startNanoseconds, origin) +
             std::llround(elapsed * nanosecondsPerCycle);
    };
    auto writeTime = [&](StringRef key, int64_t nanoseconds) {
      out.attributeBegin(key);
      out.rawValue(
          formatv("{0:f3}", static_cast<double>(nanoseconds) / 1e3).str());
      out.attributeEnd();
    };
    // The last place holds whichever event did not fit last.
    ArrayRef<Track::Event> events =
        ArrayRef(track.events).drop_back().take_while([](Track::Event event) {
          return event.activity < std::size(kActivityNames);
        });
    bool isCut = events.size() + 1 == Track::kEvents;
    for (size_t index : seq(events.size() - isCut)) {
      Track::Event event = events[index];
      uint32_t end = index + 1 < events.size() ? events[index + 1].cycles
                                               : track.endCycles;
      totals[track.role][event.activity] += subtract(end, event.cycles);
      out.object([&] {
        out.attribute("ph", "X");
        out.attribute("name", kActivityNames[event.activity]);
        out.attribute("pid", block + 1);
        out.attribute("tid", number(block, warp));
        writeTime("ts", toNanoseconds(event.cycles));
        writeTime("dur", toNanoseconds(end) - toNanoseconds(event.cycles));
      });
    }
  }

  json::OStream &out;
  uint32_t origin = 0;
  double nanosecondsPerCycle;
  int64_t totals[std::size(kRoleNames)][std::size(kActivityNames)] = {};
};
} // namespace

Result<Trace> fa_mlir::harness::readTrace(ArrayRef<char> workspace) {
  const auto *record = reinterpret_cast<const Record *>(
      workspace.take_back(sizeof(Record)).data());
  if (workspace.size() < sizeof(Record) || !isWritten(record->tracks[0][0]))
    return invalid("the plan that ran records no timeline; only tiled kernels "
                   "that are compiled from a description do");
  Trace trace;
  raw_string_ostream stream(trace.json);
  json::OStream out(stream);
  Writer writer(*record, out);
  out.object([&] {
    out.attribute("displayTimeUnit", "ns");
    out.attributeArray("traceEvents", [&] {
      for (int64_t block : seq(Record::kBlocks))
        writer.writeBlock(block, record->tracks[block]);
    });
  });
  trace.summary = writer.summarize();
  return trace;
}
