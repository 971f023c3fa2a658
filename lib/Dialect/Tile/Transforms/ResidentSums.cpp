//===- ResidentSums.cpp - Sums that stay in tensor memory -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A role that only starts products has no registers for their fragments, so
// these stay in tensor memory, and the right to use them goes round:
//
//   scores   products -> softmax -> products   The weights replace the scores.
//                                -> rescale    The factors take the last cell.
//   sum      products -> rescale -> products   In each step.
//            softmax -> products -> softmax    Before and after the loop.
//
// Each arrow is a handover. A slab comes back to a role only through the roles
// that had it in between, so no handover needs a barrier for "empty". A loop
// may have any number of such pairs of products, each with slabs of its own.
// The slab of scores that get no weights comes back empty, as a part's does.

#include "Handovers.h"

#include <numeric>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

namespace {
/// A product of two buffers, one that adds a fragment times a buffer to what
/// the loop carries, and what is done to that sum before.
struct Pair {
  Pair(MmaOp scores, MmaOp sum);

  /// Returns why the sum cannot stay in tensor memory, or nothing.
  StringRef whyNotResident();

  MmaOp scores, sum;
  AwaitOp awaitScores, awaitSum;
  tile::RescaleOp rescale;
  scf::ForOp loop;
  BlockArgument carried;
};

/// Scores with no sum of their own, or a relay's part, and the place at whose
/// end their slab must be back.
struct Single {
  MmaOp scores;
  PlaceAttr last;
};

class ResidentSums : HandoverBuilder {
public:
  ResidentSums(RolesOp roles, int64_t issuer)
      : HandoverBuilder(roles, issuer) {}

  void run(MutableArrayRef<Pair> pairs, ArrayRef<Single> singles) {
    SmallVector<std::array<Ring, 2>> rings;
    for (Pair &each : pairs)
      rings.push_back(
          {addScoresRing(each.scores), addRing(getColumns(each.sum))});
    SmallVector<Ring> singleRings;
    for (const Single &each : singles)
      singleRings.push_back(addScoresRing(each.scores));
    reserve();
    for (auto [each, ringsOfEach] : llvm::zip_equal(pairs, rings)) {
      auto [scores, sum] = ringsOfEach;
      pair = &each;
      Value slab = moveScores(each.scores, scores);
      Value weights = moveWeights(scores, slab);
      moveSum(sum, weights,
              each.rescale ? rescaleInPlace(scores, slab, sum) : Value());
    }
    for (auto [each, ring] : llvm::zip_equal(singles, singleRings))
      moveSingle(each, ring);
  }

private:
  Ring addScoresRing(MmaOp scores) {
    return addRing(getColumns(scores), static_cast<int64_t>(scores.getSlots()));
  }

  void moveSingle(const Single &single, Ring ring) {
    Operation *end = single.scores->getBlock()->getTerminator();
    Value slab = moveScores(single.scores, ring),
          back = connect(ring, 0, issuer);
    b.setInsertionPointAfter(slab.getDefiningOp()->getNextNode());
    buildAt(softmax, [&] { HandOp::create(b, back); });
    b.setInsertionPoint(end);
    buildAt(single.last, [&] { ReceiveOp::create(b, back); });
  }

  /// Returns the slab from which the first role reads the scores.
  Value moveScores(MmaOp product, Ring ring) {
    AwaitOp await = getAwait(product);
    softmax = getPlace(await);
    Value handover = connect(ring, issuer, 0), slab;
    b.setInsertionPoint(product);
    buildAt(getPlace(product), [&] {
      multiply(product, product.getLhs(), ClaimOp::create(b, handover));
      handAfterProducts(handover);
    });
    b.setInsertionPoint(await);
    buildAt(softmax, [&] {
      slab = ReceiveOp::create(b, handover);
      await.replaceAllUsesWith(
          ReadSlabOp::create(b, await.getType(), slab).getResult());
    });
    await.erase();
    product.erase();
    return slab;
  }

  /// Writes `fragment` over the scores as soon as it is there, and returns the
  /// handover that brings it to `receiver`.
  Value send(Value fragment, Ring ring, Value slab, int64_t cell,
             int64_t receiver) {
    Value handover = connect(ring, 0, receiver);
    Operation *read = slab.getDefiningOp()->getNextNode(),
              *maker = fragment.getDefiningOp();
    bool isLater = maker && maker->getBlock() == read->getBlock() &&
                   read->isBeforeInBlock(maker);
    b.setInsertionPointAfter(isLater ? maker : read);
    buildAt(softmax, [&] {
      WriteSlabOp::create(b, fragment, slab, cell);
      HandOp::create(b, handover);
    });
    return handover;
  }

  Value moveWeights(Ring ring, Value slab) {
    return send(pair->sum.getLhs(), ring, slab, 0, issuer);
  }

  /// Returns the layout that `fragment` has in one group.
  Layout getGroupLayout(Type fragment) const {
    Layout layout = getLayout(fragment);
    while (layout.warps.getCount() > groupWarps)
      layout.warps.pop_back();
    return layout;
  }

  /// Most steps change no row, and touch nothing.
  void scale(Value slab, Value factor) {
    constexpr int64_t kAtOnce = 32;
    int64_t columns = cast<SlabType>(slab.getType()).getColumns(),
            width = std::gcd(columns, kAtOnce);
    Type strip = getFragmentType(getLayout(factor.getType()).resizeRuns(width),
                                 b.getF32Type());
    Value changes =
        AnyOp::create(b, compare(b, arith::CmpFPredicate::UNE, factor, 1));
    buildIf(b, changes, [&] {
      Value factors = BroadcastOp::create(b, strip, factor, kColumnAxis);
      for (int64_t cell = 0; cell < columns; cell += width) {
        Value old = ReadSlabOp::create(b, strip, slab, cell);
        WriteSlabOp::create(b, arith::MulFOp::create(b, old, factors), slab,
                            cell);
      }
    });
  }

  /// Returns the handover that brings the rescaled sum back.
  Value rescaleInPlace(Ring scores, Value slab, Ring sum) {
    tile::RescaleOp op = pair->rescale;
    int64_t role = getRole(op), last = scores.type.getSlab().getColumns() - 1;
    Value factor = op.getFactor();
    Value there = connect(sum, issuer, role), back = connect(sum, role, issuer);
    auto rescale = [&](bool inTurn) {
      scale(ReceiveOp::create(b, there, inTurn), factor);
      HandOp::create(b, back, inTurn);
    };
    Value factors =
        role == 0 ? Value() : send(factor, scores, slab, last, role);
    auto serveGroup = [&](Int, ValueRange) {
      Type type =
          getFragmentType(getGroupLayout(factor.getType()), b.getF32Type());
      factor = ReadSlabOp::create(
          b, type, ReceiveOp::create(b, factors, /*in_turn=*/true), last);
      rescale(/*inTurn=*/true);
      return SmallVector<Value>();
    };
    b.setInsertionPoint(pair->sum);
    buildAt(getPlace(op), [&] {
      if (role == 0)
        return rescale(/*inTurn=*/false);
      Int first = Int::constant(b, 0);
      buildFor(b, first, first.like(groups), {}, serveGroup);
    });

    // A step's rescale follows the step before's product, whatever its stage.
    PlaceAttr place = getPlace(pair->sum);
    if (place.getStage() > 0)
      b.setInsertionPointAfter(pair->sum);
    buildAt(PlaceAttr::get(b.getContext(), issuer, 0, place.getOrder()),
            [&] { handAfterProducts(there); });
    return back;
  }

  void moveSum(Ring ring, Value weights, Value rescaled) {
    scf::ForOp loop = pair->loop;
    Value start = connect(ring, 0, issuer), end = connect(ring, issuer, 0);
    b.setInsertionPoint(pair->sum);
    buildAt(getPlace(pair->sum), [&] {
      Value lhs = ReceiveOp::create(b, weights);
      multiply(pair->sum, lhs,
               rescaled ? Value(ReceiveOp::create(b, rescaled))
                        : Value(ClaimOp::create(b, end)));
    });

    Value result = loop.getTiedLoopResult(pair->carried);
    bool isShared = llvm::any_of(result.getUsers(), llvm::IsaPred<UnstackOp>);
    auto syncIfShared = [&] {
      if (isShared)
        SyncOp::create(b, roles.getWarps().front());
    };
    b.setInsertionPoint(loop);
    syncIfShared();
    WriteSlabOp::create(b, loop.getTiedLoopInit(pair->carried)->get(),
                        ClaimOp::create(b, start));
    HandOp::create(b, start);

    // The first weights have told the products that the sum is there. They
    // receive it only now, so that the first scores need not wait for it.
    b.setInsertionPointAfter(loop);
    buildAt(asWritten(issuer), [&] {
      ReceiveOp::create(b, start);
      handAfterProducts(end);
    });
    Value slab = ReceiveOp::create(b, end);
    syncIfShared();
    for (OpOperand &use : llvm::make_early_inc_range(result.getUses()))
      read(use, slab, ring);

    loop.getTiedLoopYieldedValue(pair->carried)->set(pair->carried);
    pair->awaitSum.erase();
    pair->sum.erase();
    if (pair->rescale)
      pair->rescale.erase();
  }

  /// Reads the sum as late as it can be, to spare registers.
  void read(OpOperand &use, Value slab, Ring ring) {
    b.setInsertionPoint(use.getOwner());
    auto unstack = dyn_cast<UnstackOp>(use.getOwner());
    if (!unstack)
      return use.set(ReadSlabOp::create(b, use.get().getType(), slab));
    Value rows = ReadSlabOp::create(
        b, unstack.getType(), memory,
        ring.cell + unstack.getGroup() * ring.type.getSlab().getColumns());
    unstack.replaceAllUsesWith(rows);
    unstack.erase();
  }

  /// The pair that is being moved, and the place of its softmax.
  Pair *pair = nullptr;
  PlaceAttr softmax;
};
} // namespace

Pair::Pair(MmaOp scores, MmaOp sum)
    : scores(scores), sum(sum), awaitScores(getAwait(scores)),
      awaitSum(getAwait(sum)), loop(cast<scf::ForOp>(sum->getParentOp())) {
  if (Value addend = sum.getAddend()) {
    rescale = addend.getDefiningOp<tile::RescaleOp>();
    carried = dyn_cast<BlockArgument>(rescale ? rescale.getPartial() : addend);
  }
}

StringRef Pair::whyNotResident() {
  if (awaitScores->getParentOp() != loop ||
      !awaitScores->isBeforeInBlock(sum) || scores.getAddend() ||
      sum.getSlots() != 1 || scores.getSlots() > 2 ||
      getTileType(sum.getLhs().getType()).getDimSize(kColumnAxis) >
          getColumns(scores))
    return "no 'fa.scores' before it leaves room for its weights";
  OpOperand *next = carried ? loop.getTiedLoopYieldedValue(carried) : nullptr;
  if (!next || next->get() != awaitSum || !awaitSum->hasOneUse() ||
      !sum.getAddend().hasOneUse() || !carried.hasOneUse())
    return "the loop does more with its sum than to rescale it and add to it "
           "once";
  return {};
}

std::pair<MmaOp, StringRef> tile::keepSumsInPlace(RolesOp roles,
                                                  ArrayRef<MmaOp> products) {
  llvm::MapVector<Operation *, std::array<SmallVector<MmaOp>, 2>> byLoop;
  SmallVector<Single> singles;
  for (MmaOp product : products) {
    if (!isa<scf::ForOp>(product->getParentOp()))
      return {product, "it is in a branch"};
    if (product.getTransposedLhs())
      singles.push_back({product, getPlace(product)});
    else
      byLoop[product->getParentOp()][isFragment(product.getLhs().getType())]
          .push_back(product);
  }
  SmallVector<Pair> pairs;
  for (auto &[loop, kinds] : byLoop) {
    auto &[scores, sums] = kinds;
    if (scores.size() < sums.size())
      return {sums.back(),
              "its loop does not have an 'fa.scores' for each 'fa.accumulate'"};
    for (auto [first, second] : llvm::zip(scores, sums))
      if (StringRef why = pairs.emplace_back(first, second).whyNotResident();
          !why.empty())
        return {second, why};
    PlaceAttr last = getPlace((sums.empty() ? scores : sums).back());
    for (MmaOp single : ArrayRef(scores).drop_front(sums.size())) {
      if (getAwait(single)->getParentOp() != loop || single.getAddend())
        return {single, "it has an addend, or is awaited in a branch"};
      singles.push_back({single, last});
    }
  }
  ResidentSums(roles, getRole(products.front())).run(pairs, singles);
  return {};
}
