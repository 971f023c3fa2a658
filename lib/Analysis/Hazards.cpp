//===- Hazards.cpp - Where channels need a barrier or a fence -------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Analysis/Hazards.h"

#include "mlir/Dialect/SCF/IR/SCF.h"
#include "llvm/ADT/SetOperations.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

namespace {
/// The channels with accesses that, on some path, nothing has ordered yet.
struct Pending {
  /// Returns whether that adds any.
  bool join(const Pending &other) {
    bool grows = llvm::set_union(unlanded, other.unlanded);
    grows |= llvm::set_union(released, other.released);
    grows |= llvm::set_union(read, other.read);
    return grows;
  }

  /// Those whose next slot may not have landed, those with a slot that another
  /// warp may still be reading, and those that this thread has read.
  DenseSet<Value> unlanded, released, read;
};
} // namespace

static void assign(DenseSet<Operation *> &ops, Operation *op, bool isMember) {
  if (isMember)
    ops.insert(op);
  else
    ops.erase(op);
}

class Hazards::Walk {
public:
  Walk(Hazards &result, function_ref<bool(MmaOp)> isAsynchronous)
      : result(result), isAsynchronous(isAsynchronous) {}

  Pending walk(Region &region, Pending state) {
    std::swap(pending, state);
    for (Operation &op : region.getOps())
      visit(&op);
    std::swap(pending, state);
    return state;
  }

private:
  /// A loop is walked until no more is pending at its head. The last walk's
  /// findings stand.
  void visitRegions(Operation *op) {
    Pending all;
    if (isa<scf::IfOp>(op)) {
      for (Region &region : op->getRegions())
        all.join(walk(region, pending));
    } else {
      all = heads.lookup(op);
      all.join(pending);
      while (llvm::any_of(op->getRegions(), [&](Region &region) {
        return all.join(walk(region, all));
      }))
        ;
      heads[op] = all;
    }
    pending = std::move(all);
  }

  void visit(Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case([&](ChannelOp channel) { channels.push_back(channel); })
        .Case([&](CommitOp commit) {
          pending.unlanded.insert(commit.getChannel());
        })
        .Case<AcquireOp, WaitOp, ReleaseOp>([&](auto each) { order(each); })
        .Case([&](PutOp put) {
          pending.unlanded.insert(put.getChannel());
          pending.read.clear();
        })
        .Case([&](tile::ReadOp read) { noteRead(read.getBuffer()); })
        .Case([&](MmaOp product) {
          if (isAsynchronous(product))
            return;
          noteRead(product.getLhs());
          noteRead(product.getRhs());
        })
        .Default([&](Operation *other) {
          if (other->getNumRegions() != 0)
            visitRegions(other);
        });
  }

  void order(AcquireOp op) {
    bool meets = pending.released.contains(op.getChannel());
    assign(result.guarded, op, meets);
    if (meets)
      pending.released.clear();
  }

  /// After a meeting the next slot of each channel has landed, but later ones
  /// may be in flight.
  void order(WaitOp op) {
    bool meets = pending.unlanded.contains(op.getChannel());
    assign(result.guarded, op, meets);
    if (meets) {
      pending.unlanded.clear();
      pending.released.clear();
    }
    pending.unlanded.insert(op.getChannel());
    assign(result.fenced, op,
           op.getChannel().getDefiningOp<ChannelOp>().getGatherers() &&
               !llvm::all_of(op->getUsers(), [&](Operation *user) {
                 auto product = dyn_cast<MmaOp>(user);
                 return product ? !isAsynchronous(product)
                                : isa<tile::ReadOp, FillOp>(user);
               }));
  }

  /// Converters overwrite a slot with stores, which need no fence.
  void order(ReleaseOp op) {
    pending.released.insert(op.getChannel());
    bool fences = pending.read.contains(op.getChannel()) &&
                  !op.getChannel().getDefiningOp<ChannelOp>().getConverters();
    assign(result.fenced, op, fences);
    if (fences)
      pending.read.clear();
  }

  /// An overlay lies in the slots of any channel.
  void noteRead(Value operand) {
    auto alloc = operand.getDefiningOp<AllocOp>();
    if (auto wait = operand.getDefiningOp<WaitOp>())
      pending.read.insert(wait.getChannel());
    else if (alloc && alloc.getOverlay())
      pending.released.insert_range(channels);
    else if (!alloc && isa<BufferType>(operand.getType()))
      pending.read.insert_range(channels);
  }

  Hazards &result;
  function_ref<bool(MmaOp)> isAsynchronous;
  SmallVector<Value> channels;
  Pending pending;
  /// Kept from walk to walk, or nested loops would take exponential time.
  DenseMap<Operation *, Pending> heads;
};

Hazards::Hazards(Operation *kernel, function_ref<bool(MmaOp)> isAsynchronous) {
  Walk(*this, isAsynchronous).walk(kernel->getRegion(0), {});
}
