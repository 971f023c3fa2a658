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
  /// its steps. That is naive if the sums are plain. A sum has `columns`.
  Relay(AttentionBackwardOp op, ScheduleAttr keys, ScheduleAttr queries,
        int64_t columns);

  /// Returns where it ends in the workspace.
  Formula getEnd() const;
  /// Returns whether the sums are at least half filled with queries.
  Guard isCompact() const;

  /// Builds a work loop that zeroes the counters, and plain sums.
  void buildReset(BackwardBuilder builder) const;
  /// These build the bodies of the kernels `dqkv` and `round`.
  void buildGrads(BackwardBuilder builder) const;
  void buildRound(BackwardBuilder builder) const;

private:
  friend class Peer;

  /// Plain sums lie row by row, and start as zeros. Others are in the order of
  /// the threads that make them, and count their visits, so that the first part
  /// can be stored.
  bool isPlain() const { return queries.getNaive(); }
  /// The counters are the queue's, then the peers', then those of visits.
  Formula getFirstVisits() const { return 1 + peers; }
  Formula countCounters() const {
    return isPlain() ? getFirstVisits() : getFirstVisits() + sums;
  }
  Formula getSumsOffset() const;
  void addTo(Storage &storage) const;
  /// Returns the sequence of a plain sum.
  Value getRows(const Storage &storage, Int index) const;
  Value loadScaled(const BackwardBuilder &builder, Int index) const;
  Int findSum(const Storage &storage, Int head, Int number) const;

  AttentionBackwardOp op;
  ScheduleAttr queries;
  int64_t columns;
  /// Whether the heads of a group each have a relay, and not one together.
  bool byHead;
  Formula items, peers, sums;
};

/// What one tile of keys does for its relay.
class Peer {
public:
  Peer(const BackwardBuilder &builder, const Relay &relay,
       const ResidentKeys &tile, Value rises);

  /// Where it rises, the tile with the last keys is the first peer.
  const Walk walk;

  /// Returns the state that the first step of `route` takes.
  SmallVector<Value> start(const Route &route) const;
  /// Adds the product of `slopes` and `keys` to dQ, and returns the next state.
  SmallVector<Value> add(ValueRange state, const QueryStep &step, Value slopes,
                         Value keys) const;

private:
  /// Returns the counter of the first peer in the relay of a query `head`.
  Int getFirst(Int head) const;
  Int getClear() const;

  const BackwardBuilder &builder;
  const Relay &relay;
  const ResidentKeys &tile;
  /// The peers before this one, how far it can go without them, and the number
  /// of its sequence's first sum.
  Int rank, clear, firstSum;
};

} // namespace mlir::fa

#endif // FA_CONVERSION_FATOLOOP_BACKWARDRELAY_H
