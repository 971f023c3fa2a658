//===- BackwardRelay.h - Summing dQ in the loop of dK and dV --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_CONVERSION_FATOLOOP_BACKWARDRELAY_H
#define FA_CONVERSION_FATOLOOP_BACKWARDRELAY_H

#include "Backward.h"

namespace mlir::fa {

/// The key tiles of a head are the peers of a relay, whose sums are the tiles
/// of dQ. This is where those and their counters lie in the workspace.
class Relay {
public:
  /// `keys` is the schedule of the loop, and `queries` has a tile for each of
  /// its steps. A sum has `columns`.
  Relay(AttentionBackwardOp op, ScheduleAttr keys, ScheduleAttr queries,
        int64_t columns);

  /// Returns where it ends in the workspace.
  Formula getEnd() const;
  /// Returns whether the sums are at least half filled with queries.
  Guard isCompact() const;

  /// Builds a work loop that zeroes the counters.
  void buildReset(BackwardBuilder builder) const;
  /// These build the bodies of the kernels `dqkv` and `round`.
  void buildGrads(BackwardBuilder builder) const;
  void buildRound(BackwardBuilder builder) const;

private:
  friend class Peer;

  /// The counters are the queue's, then the peers', then the sums'.
  Formula getFirstVisits() const { return 1 + peers; }
  Formula getSumsOffset() const;
  void addTo(Storage &storage) const;
  Int findSum(const Storage &storage, Int head, Int number) const;

  AttentionBackwardOp op;
  ScheduleAttr queries;
  int64_t columns;
  Formula peers, sums;
};

/// What one tile of keys does for its relay.
class Peer {
public:
  Peer(const BackwardBuilder &builder, const Relay &relay,
       const ResidentKeys &tile, Int rises);

  /// Whether the peers walk from the first query to the last. Then the one with
  /// the last keys is the first.
  const Int rises;

  /// Returns the state that the first of `steps` takes.
  SmallVector<Value> start(Int steps) const;
  /// Adds the product of `slopes` and `keys` to dQ, and returns the next state.
  SmallVector<Value> add(ValueRange state, const QueryStep &step, Int isLast,
                         Value slopes, Value keys) const;

private:
  IRBuilder &b;
  const Storage &storage;
  const Relay &relay;
  const ResidentKeys &tile;
  /// The first peer's counter, the tile's own, and the number of its sequence's
  /// first sum.
  Int first, index, firstSum;
  int64_t keys;
};

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_BACKWARDRELAY_H
