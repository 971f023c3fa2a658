//===- CombineBackward.cpp - The gradients of a merge ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Combine.h"

#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;
using namespace mlir::fa;

/// Returns each part's share of its rows' sums.
static SmallVector<Value> getShares(const PartTiles &tiles, size_t count) {
  IRBuilder &b = tiles.b;
  Type column = tiles.tiling.getColumnType();
  SmallVector<Value> shares;
  // A finite maximum keeps the shares in a row with no keys from being NaN.
  Value max = buildFloat(b, column, std::numeric_limits<float>::lowest());
  for (size_t number : llvm::seq(count)) {
    shares.push_back(tiles.loadMaxima(number));
    max = arith::MaxNumFOp::create(b, max, shares.back());
  }
  Value total = buildFloat(b, column, 0);
  for (auto [number, share] : llvm::enumerate(shares)) {
    share = math::ExpOp::create(b, arith::SubFOp::create(b, share, max));
    if (Value sums = tiles.loadSums(number))
      share = zeroWhere(b, share, 0, arith::MulFOp::create(b, share, sums));
    total = arith::AddFOp::create(b, total, share);
  }
  for (Value &share : shares)
    share = zeroWhere(b, share, 0, arith::DivFOp::create(b, share, total));
  return shares;
}

void fa::buildPartGradients(const PartTiles &tiles, size_t count) {
  IRBuilder &b = tiles.b;
  auto store = [&](const Twine &name, Value tile) {
    Type element = getElementTypeOrSelf(tiles.storage[name.str()]);
    StoreOp::create(b, convertFloat(b, tile, element),
                    tiles.getSequence(name.str()), tiles.row);
  };
  auto weigh = [&](Value column, Value share) {
    return zeroWhere(b, share, 0, arith::MulFOp::create(b, column, share));
  };
  int64_t depth =
      cast<ShapedType>(tiles.storage["out_grad"].getType()).getShape().back();
  SmallVector<Value> shares = getShares(tiles, count), dots;
  Value gradient = tiles.loadOutput("out_grad");
  Value mean = buildFloat(b, tiles.tiling.getColumnType(), 0);
  for (auto [number, share] : llvm::enumerate(shares)) {
    std::string name = "o" + std::to_string(number);
    dots.push_back(buildRowDots(b, tiles.loadOutput(name), gradient, depth));
    mean = arith::AddFOp::create(b, mean, weigh(dots.back(), share));
    store(name + "_grad", tiles.weigh(gradient, share));
  }
  Value own = tiles.storage["lse_grad"] ? tiles.loadColumn("lse_grad")
                                        : buildFloat(b, mean.getType(), 0);
  for (auto [number, share, dot] : llvm::enumerate(shares, dots)) {
    Value excess = arith::SubFOp::create(b, dot, mean);
    store("lse" + Twine(number) + "_grad",
          weigh(arith::AddFOp::create(b, excess, own), share));
  }
}
