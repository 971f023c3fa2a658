//===- Channels.cpp - Buffers that pass from one role to another ----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipeline.h"

#include "llvm/ADT/TypeSwitch.h"

#include <set>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

/// Returns the ops of `block` that hold a use of `buffer`, in order. A product
/// uses its operands until it is awaited, or the last of its chain.
static SmallVector<Operation *> getUsersIn(Block &block, Value buffer,
                                           std::optional<int64_t> role = {}) {
  SmallVector<Operation *> users;
  auto add = [&](Operation *user) {
    if (Operation *ancestor = block.findAncestorOpInBlock(*user))
      users.push_back(ancestor);
  };
  for (Operation *user : buffer.getUsers()) {
    if (role && getRole(user) != role)
      continue;
    add(user);
    for (auto product = dyn_cast<MmaOp>(user); product;) {
      MmaOp next;
      for (Operation *each : product->getUsers()) {
        add(each);
        if (auto await = dyn_cast<AwaitOp>(each))
          next = getNextProduct(await);
      }
      product = next;
    }
  }
  llvm::sort(users, [](Operation *lhs, Operation *rhs) {
    return lhs != rhs && lhs->isBeforeInBlock(rhs);
  });
  return users;
}

static void copyPlace(Operation *from, Operation *to) {
  if (PlaceAttr place = getPlace(from))
    to->setAttr(kPlaceAttrName, place);
}

/// Returns the stage and the order of `op`.
static std::pair<int64_t, int64_t> getTime(Operation *op) {
  PlaceAttr place = getPlace(op);
  return {place ? place.getStage() : 0, place ? place.getOrder() : 0};
}

/// Returns the one of `users` that runs first, which may be written after
/// `first` and placed before it.
static Operation *getEarliest(Operation *first, ArrayRef<Operation *> users) {
  for (Operation *user : users)
    if (PlaceAttr own = getPlace(user), best = getPlace(first);
        own && best && own.getRole() == best.getRole() &&
        getTime(user) < getTime(first))
      first = user;
  return first;
}

static bool isSummedByRows(Value buffer) {
  return llvm::any_of(buffer.getUsers(), [&](Operation *user) {
    if (auto convert = dyn_cast<ConvertOp>(user))
      return convert.getType().getElementBytes() == 1 ||
             isSummedByRows(convert);
    auto product = dyn_cast<MmaOp>(user);
    return product && product.getRhs() == buffer && !product.getTransposed();
  });
}

/// Returns whether the copy engine will not do by itself: for pages, or where a
/// product sums over rows that may be another sequence's, since 0 * NaN is NaN.
static bool needsGatherers(FetchOp fetch) {
  auto sequence = fetch.getSequence().getDefiningOp<SequenceOp>();
  return sequence.getPageTable() ||
         (sequence.getLength() && isSummedByRows(fetch));
}

/// Has `role` wait for the slot of `channel` in place of the buffer of `op`.
static void addWait(Operation *op, ChannelOp channel, int64_t role) {
  Value buffer = op->getResult(0);
  SmallVector<Operation *> users = getUsersIn(*op->getBlock(), buffer, role);
  // Nobody should hold the turn while it waits for data.
  Operation *first = users.front();
  if (isa_and_present<TurnOp>(first->getPrevNode()))
    first = first->getPrevNode();

  ImplicitLocOpBuilder b(op->getLoc(), first);
  auto wait = WaitOp::create(b, channel);
  if (role != 0)
    wait->setAttr(kPlaceAttrName, PlaceAttr::get(b.getContext(), role, 0, 0));
  copyPlace(getEarliest(first, users), wait);
  if (auto place = op->getAttrOfType<PlaceAttr>(kWaitPlaceAttrName))
    wait->setAttr(kPlaceAttrName, place);
  buffer.replaceUsesWithIf(wait.getBuffer(), [&](OpOperand &use) {
    return getRole(use.getOwner()) == role;
  });
}

/// `op` is a fetch, a conversion or a share.
template <typename Op>
static LogicalResult makeChannel(Op op, RolesOp roles) {
  if (op->use_empty())
    return success();
  if (!llvm::all_of(op->getUsers(),
                    llvm::IsaPred<MmaOp, OpaqueMmaOp, tile::ReadOp, ConvertOp,
                                  tile::SendOp>))
    return op.emitOpError(
        "can be used only by products, reads, conversions and sends");

  ImplicitLocOpBuilder b(op.getLoc(), roles);
  auto type = ChannelType::getChecked(
      [&] { return op.emitOpError(); }, b.getContext(),
      static_cast<int64_t>(op.getSlots()), op.getType());
  if (!type)
    return failure();

  std::set<int64_t> readers;
  int64_t warps = 0;
  for (Operation *user : op->getUsers())
    if (readers.insert(getRole(user)).second)
      warps += roles.getWarps()[getRole(user)];
  int64_t writers = roles.getWarps()[getRole(op)];
  auto channel =
      ChannelOp::create(b, type, roles.getFirstWarp(getRole(op)), warps);
  b.setInsertionPoint(op);
  copyPlace(op, AcquireOp::create(b, channel));
  if constexpr (std::is_same_v<Op, FetchOp>) {
    if (needsGatherers(op))
      channel.setGatherers(writers);
    copyPlace(op, CommitOp::create(b, op.getSequence(), op.getRow(), channel));
  } else {
    channel.setConverters(writers);
    using Write =
        std::conditional_t<std::is_same_v<Op, ShareOp>, PutOp, FillOp>;
    copyPlace(op, Write::create(b, op.getSource(), channel));
  }
  for (int64_t role : readers)
    addWait(op, channel, role);
  return success();
}

LogicalResult tile::makeChannels(RolesOp roles) {
  SmallVector<Operation *> writes;
  roles.walk([&](Operation *op) {
    if (isa<FetchOp, ConvertOp, ShareOp>(op))
      writes.push_back(op);
  });
  for (Operation *op : writes) {
    if (failed(TypeSwitch<Operation *, LogicalResult>(op)
                   .Case<FetchOp, ConvertOp, ShareOp>(
                       [&](auto each) { return makeChannel(each, roles); })))
      return failure();
    op->erase();
  }
  return success();
}

static void buildRelease(OpBuilder &b, WaitOp wait) {
  ReleaseOp::create(b, wait.getLoc(), wait.getChannel(),
                    llvm::any_of(wait->getUsers(), llvm::IsaPred<MultiplyOp>));
}

LogicalResult tile::releaseLate(scf::ForOp loop) {
  for (WaitOp wait : loop.getOps<WaitOp>()) {
    Operation *last = wait;
    for (Operation *user : getUsersIn(*loop.getBody(), wait))
      if (getTime(user) >= getTime(last))
        last = user;
    if (getTime(last).first <= getTime(wait).first)
      continue;
    if (wait.getChannel().getType().getSlots() < 2)
      return wait.emitOpError("gives a buffer to steps of two stages, which "
                              "takes two slots or more");
    OpBuilder b(wait);
    b.setInsertionPointAfter(last);
    buildRelease(b, wait);
    copyPlace(last, last->getNextNode());
  }
  return success();
}

/// Releases the slot of `wait` as early as possible on each path of `block`.
static void release(WaitOp wait, Block &block) {
  SmallVector<Operation *> users = getUsersIn(block, wait);
  auto b = OpBuilder::atBlockBegin(&block);
  if (users.empty() && wait->getBlock() == &block)
    users.push_back(wait);
  if (!users.empty()) {
    // Reads need a fence before their release, and a put has one anyway.
    auto put = std::find_if(users.back()->getIterator(), block.end(),
                            [](Operation &op) { return isa<PutOp>(op); });
    if (put != block.end() &&
        llvm::all_of(wait->getUsers(), llvm::IsaPred<tile::ReadOp>))
      users.push_back(&*put);
    auto branch = dyn_cast<scf::IfOp>(users.back());
    if (branch && branch.elseBlock()) {
      release(wait, *branch.thenBlock());
      release(wait, *branch.elseBlock());
      return;
    }
    b.setInsertionPointAfter(users.back());
  }
  buildRelease(b, wait);
}

static LogicalResult countYounger(AwaitOp await) {
  auto product = await.getPending().getDefiningOp<MmaOp>();
  if (!product || product->getBlock() != await->getBlock())
    return await.emitOpError("must be in the block and stage of its product");
  await.setYounger(llvm::count_if(
      llvm::make_range(std::next(product->getIterator()), await->getIterator()),
      [](Operation &op) { return isa<MmaOp>(op); }));
  return success();
}

LogicalResult tile::finishWaits(RolesOp roles) {
  for (Region &role : roles.getBodies()) {
    DenseSet<Value> late;
    role.walk([&](ReleaseOp op) { late.insert(op.getChannel()); });
    role.walk([&](WaitOp wait) {
      if (!late.contains(wait.getChannel()))
        release(wait, *wait->getBlock());
    });
  }
  return failure(
      roles.walk([](AwaitOp await) { return WalkResult(countYounger(await)); })
          .wasInterrupted());
}
