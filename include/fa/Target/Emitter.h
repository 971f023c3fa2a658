//===- Emitter.h - A target's instructions --------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_EMITTER_H
#define FA_TARGET_EMITTER_H

#include "fa/Dialect/Tile/IR/Tile.h"
#include "fa/Support/Int.h"

namespace mlir::fa {

enum class Space : uint8_t { Global, Shared };
enum class Approximation : uint8_t { Exp2, Log2 };

/// A position in a sequence, and a column.
struct TensorPosition {
  SequenceOp sequence;
  Value row;
  int64_t column;
};

Value buildVector(IRBuilder &b, ArrayRef<Value> elements);
/// Returns the bits of `vector` as a vector of `element`s.
Value castVector(IRBuilder &b, Value vector, Type element);

/// Builds the instructions that the `fa_tile` dialect is lowered to. A global
/// address is an `i64`, and a shared one an `i32`. A fragment is a vector of
/// the thread's registers, with narrow floats packed into `i32`s.
class Emitter {
public:
  virtual ~Emitter() = default;

  // Threads.

  /// Waits for the kernel before this one on the stream. Returns false if the
  /// target keeps kernels in order by itself.
  virtual bool awaitPreviousKernel(IRBuilder &b) const = 0;
  /// Lets the next kernel start, once a thread of each block has said so.
  virtual void admitNextKernel(IRBuilder &b) const {}
  /// Returns `value`, which is the same in all lanes, in a form that tells the
  /// back end so.
  virtual Value uniform(IRBuilder &b, Value value) const = 0;
  /// Returns a condition that holds in one lane of the warp, always the same.
  virtual Value electLane(IRBuilder &b) const = 0;
  virtual Value any(IRBuilder &b, Value condition) const = 0;
  virtual void syncWarp(IRBuilder &b) const = 0;

  /// Makes the back end compute `registers` before what follows.
  virtual void keepOrder(IRBuilder &b, Value registers) const = 0;

  /// Returns `registers` in a form that keeps their computation from sinking
  /// into the block that uses them.
  virtual Value anchor(IRBuilder &, Value registers) const { return registers; }

  /// Returns `value`, an `i32`, in a form that keeps what is computed from it
  /// from being hoisted out of loops, where it would hold on to registers.
  virtual Value pin(IRBuilder &b, Value value) const = 0;

  /// Computes a function of an `f32` to within a few units in the last place.
  virtual Value approximate(IRBuilder &b, Approximation function,
                            Value argument) const = 0;

  /// Builds the instruction of a chip that `hasTanh`.
  virtual Value tanhCoarsely(IRBuilder &b, Value argument) const {
    llvm_unreachable("only a target with that instruction is asked");
  }
  /// Builds the inverse of an `f32` that is near 1.
  virtual Value invertRoughly(IRBuilder &b, Value divisor) const {
    return arith::DivFOp::create(b, buildFloat(b, divisor.getType(), 1),
                                 divisor, arith::FastMathFlags::afn);
  }
  /// Builds the larger of two `f32`s, or either if one is NaN.
  virtual Value maxRoughly(IRBuilder &b, Value lhs, Value rhs) const {
    return arith::MaxNumFOp::create(b, lhs, rhs);
  }
  /// Narrows a vector of `f32`s to 16-bit floats. Ties may round either way,
  /// and a NaN need only stay one if the hardware made it.
  virtual Value narrowRoughly(IRBuilder &b, Value wide, Type element) const {
    return convertFloat(b, wide, element);
  }
  /// Rounds two `f32`s to FP8, and returns them in an `i16`. Past its range
  /// they may saturate or become NaN.
  virtual Value narrowToFp8(IRBuilder &b, Value low, Value high) const = 0;
  /// Returns the two FP8s in an `i16` as a vector of `f16`.
  virtual Value widenFp8(IRBuilder &b, Value pair) const = 0;
  /// Widens the FP8s in a vector to 16-bit floats, in a vector of `i32`s.
  Value widenRun(IRBuilder &b, Value run, Type element) const;

  // Memory.

  virtual Value getSharedBase(IRBuilder &b) const = 0;
  virtual Value load(IRBuilder &b, Space space, Value address,
                     Type type) const = 0;
  /// Loads an integer from global memory, or gives 0. Nothing writes there
  /// while the kernel runs.
  virtual Value loadIf(IRBuilder &b, Value condition, Value address,
                       unsigned bits) const;
  virtual void store(IRBuilder &b, Space space, Value address,
                     Value value) const = 0;
};

/// The counters in global memory through which blocks that run at once order
/// their work. One thread drives these.
class Signals {
public:
  virtual ~Signals() = default;

  /// Adds 1 to a counter, and returns what it held. This orders nothing.
  virtual Value count(IRBuilder &b, Value address) const = 0;
  /// Loads a counter that may change meanwhile, and orders nothing either.
  virtual Value glance(IRBuilder &b, Value address) const = 0;
  /// Loads a counter, and acquires what came before its `release`.
  virtual Value acquire(IRBuilder &b, Value address) const = 0;
  /// Stores a counter, and releases all that the thread knows of.
  virtual void release(IRBuilder &b, Value address, Value value) const = 0;
  /// Starts to add to an `f32` in global memory. Any thread may.
  virtual void add(IRBuilder &b, Value address, Value term) const {
    llvm_unreachable("only a target with no copy engine is asked");
  }
};

/// A copy engine, and the barriers through which roles of their own drive it.
class CopyEngine {
public:
  virtual ~CopyEngine() = default;

  // Roles.

  /// Makes the calling role's threads have `registers` each.
  virtual void setRegisters(IRBuilder &b, int64_t registers,
                            bool increase) const = 0;
  /// Arrives at the block's barrier number `id`, which counts `threads`, and
  /// waits there if `wait`. Number 0 is `gpu.barrier`.
  virtual void arriveAtNamedBarrier(IRBuilder &b, Value id, int64_t threads,
                                    bool wait) const = 0;
  /// Reads the low 32 bits of the processor's count of cycles, or of the
  /// device's count of nanoseconds.
  enum class Clock : uint8_t { Cycles, Nanoseconds };
  virtual Value readClock(IRBuilder &b, Clock clock) const = 0;

  // Barriers in shared memory, which count arrivals in phases.

  static constexpr int64_t kBarrierBytes = 8;
  virtual void initBarrier(IRBuilder &b, Value barrier,
                           int64_t arrivals) const = 0;
  /// Makes initialised barriers known to the copy engine.
  virtual void publishBarriers(IRBuilder &b) const = 0;
  /// Makes `count` arrivals for the whole warp.
  virtual void arrive(IRBuilder &b, Value barrier, int64_t count) const = 0;
  /// Waits until the last phase of that `parity` is over. For a new barrier,
  /// that of parity 1 is.
  virtual void waitForPhase(IRBuilder &b, Value barrier,
                            Value parity) const = 0;

  // The copy engine, driven by one thread.

  /// Starts to fill `rows` rows of a buffer, of which the first is at `start`.
  /// The copy is one arrival at `barrier`.
  virtual void copyIn(IRBuilder &b, const TensorPosition &source, Value start,
                      tile::BufferType type, int64_t rows,
                      Value barrier) const = 0;
  /// Starts to bring what would fill a buffer into the cache. Whoever writes
  /// there meanwhile is still seen by a later copy.
  virtual void prefetch(IRBuilder &b, const TensorPosition &source,
                        tile::BufferType type) const = 0;
  /// Makes the writes to shared memory that the calling thread knows of known
  /// to the engine and the matrix unit.
  virtual void publishStores(IRBuilder &b) const = 0;
  /// Starts to copy `rows` rows of a buffer, of which the first is at `start`.
  virtual void copyOut(IRBuilder &b, Value start, tile::BufferType type,
                       int64_t rows, const TensorPosition &target) const = 0;
  /// Waits until the calling thread's copies have read their buffers.
  virtual void awaitCopiesOut(IRBuilder &b) const = 0;
  /// Copies `bytes` from shared to global memory, or if it `adds` adds them as
  /// `f32`s, behind what the thread has acquired. It waits until that is done.
  virtual void send(IRBuilder &b, Value source, Value target, int64_t bytes,
                    Value adds) const = 0;

  // Copies by every thread, for rows that lie anywhere.

  /// Starts to copy 16 bytes from global to shared memory. If `bytes` is
  /// given it reads only so many, and the rest are zeros.
  virtual void gather(IRBuilder &b, Value source, Value target,
                      Value bytes) const = 0;
  /// Makes the thread arrive once its copies so far have landed.
  virtual void arriveAfterGathers(IRBuilder &b, Value barrier) const = 0;
  virtual void awaitGathers(IRBuilder &b) const = 0;

  // Clusters.

  /// Waits for all warps of the cluster that have not exited, and orders their
  /// accesses to shared memory.
  virtual void syncCluster(IRBuilder &b) const = 0;
  /// Loads from the shared memory of block number `peer` of the cluster.
  virtual Value loadFromPeer(IRBuilder &b, Value peer, Value address,
                             Type type) const = 0;
};

/// Copies for a block whose warps all run the same code, and fill its buffers
/// together.
class BlockCopies {
public:
  virtual ~BlockCopies() = default;

  /// Returns the bytes that a lane copies at a time with no register, or 0 if
  /// the target has only loads and stores.
  virtual int64_t getLaneBytes() const { return 0; }
  /// Starts to copy those from each lane's `source` in global memory. They land
  /// one after another from `target`, which is the same in all lanes.
  virtual void copy(IRBuilder &b, Value source, Value target) const {
    llvm_unreachable("only a target with such copies is asked");
  }
  /// Waits for all warps of the block, and orders their uses of shared memory.
  /// With `inFlight`, each warp's copies have landed too, but for that many of
  /// its latest.
  virtual void meet(IRBuilder &b, std::optional<int64_t> inFlight) const = 0;
};

/// A matrix unit whose products are in the registers of the warps that start
/// them.
class RegisterProducts {
public:
  virtual ~RegisterProducts() = default;

  /// Does the share of warp number `warp`, of `warps`, in transposing a buffer
  /// of FP8 for a product with a fragment.
  virtual void transpose(IRBuilder &b, Value source, tile::BufferType from,
                         Value target, tile::BufferType to, Value warp,
                         int64_t warps) const {
    llvm_unreachable("only a target with a role for conversions is asked");
  }
  /// Writes a fragment to a buffer, if the unit has a quick way to. `origin` is
  /// where the warp's register 0 of lane 0 goes.
  virtual bool write(IRBuilder &b, Value registers, const Layout &layout,
                     Value buffer, tile::BufferType type,
                     std::array<Int, 2> origin) const {
    return false;
  }
  virtual bool isAsynchronous(tile::MmaOp op) const = 0;
  /// Returns the pending registers, or null after a diagnostic.
  virtual Value mma(IRBuilder &b, tile::MmaOp op, tile::MmaOp::Adaptor operands,
                    Value warp) const = 0;
  virtual Value await(IRBuilder &b, Value pending, int64_t younger) const = 0;
};

/// A matrix unit that does not say which lane holds which element. Its matrices
/// are square, and move only to and from shared memory.
class OpaqueProducts {
public:
  virtual ~OpaqueProducts() = default;

  enum class Use : uint8_t { Left, Right, Sum };
  virtual Type getMatrixType(int64_t size, Type element, Use use) const = 0;

  /// `pitch` is the bytes from row to row, or if `transposed` from column to
  /// column.
  virtual Value load(IRBuilder &b, Type matrix, Value address, int64_t pitch,
                     bool transposed) const = 0;
  virtual void store(IRBuilder &b, Value matrix, Value address,
                     int64_t pitch) const = 0;
  /// Orders the warp's uses of shared memory.
  virtual void sync(IRBuilder &b) const = 0;

  virtual Value getZeros(IRBuilder &b, Type matrix) const = 0;
  virtual Value multiply(IRBuilder &b, Value lhs, Value rhs,
                         Value addend) const = 0;

  /// Returns the matrices of `sums + lefts * buffer`, of which there are
  /// `count` down and across. All go row by row, and `sums` is empty for zeros.
  SmallVector<Value> multiplyAll(IRBuilder &b, int64_t size, ValueRange lefts,
                                 Value buffer, tile::BufferType type,
                                 Point count, bool transposed,
                                 SmallVector<Value> sums) const;
};

/// A matrix unit whose products are in a memory of its own. A slab of that is
/// the `i32` address of its first column, and a column's address is 1 more than
/// that of the one before.
class TensorMemory {
public:
  virtual ~TensorMemory() = default;

  /// Takes `columns`, by one warp, and writes their slab to shared memory.
  virtual void reserve(IRBuilder &b, Value address, int64_t columns) const = 0;
  virtual void free(IRBuilder &b, Value slab, int64_t columns) const = 0;

  /// Moves a register to or from each of the slab's first columns, in the rows
  /// of warp number `warp`.
  virtual Value load(IRBuilder &b, Value slab, Value warp,
                     VectorType type) const = 0;
  virtual void store(IRBuilder &b, Value slab, Value warp,
                     Value registers) const = 0;
  /// Make a barrier order the warp's uses of tensor memory too.
  virtual void beforeBarrier(IRBuilder &b) const = 0;
  virtual void afterBarrier(IRBuilder &b) const = 0;

  /// Starts the product of group number `group`, or gives a diagnostic.
  virtual LogicalResult multiply(IRBuilder &b, tile::MultiplyOp op,
                                 tile::MultiplyOp::Adaptor operands,
                                 Int group) const = 0;
  /// Arrives once, when the products that the warp has started are done.
  virtual void arriveAfterProducts(IRBuilder &b, Value barrier) const = 0;
};

} // namespace mlir::fa

#endif // FA_TARGET_EMITTER_H
