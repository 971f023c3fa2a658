//===- Tcgen05.cpp - Blackwell's tensor cores -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// A group's product has 128 stacked rows, which the tensor cores make in one of
// three ways (PTX ISA 9.7.16.10.5):
//
// - 128 queries: one instruction with M = 128.
// - 2 or 4 slices: `.ws` with M = 64 or 32. It cuts the right operand's columns
//   into that many parts, and puts their products on top of each other.
// - 2 bands: two instructions with M = 64, each of which fills one half of
//   every warp's rows.
//
// A product whose left factor is transposed has one group, and M = 128 or 64.
//
// NVVM's load does not name its registers in its wait, so that LLVM would use
// them early. Hence inline PTX.

#include "Blackwell.h"
#include "Descriptors.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/FormatVariadic.h"

#include <bit>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;
using llvm::formatv;

/// An address has the row above the column (PTX ISA 9.7.16.1.1).
constexpr int64_t kRowStride = 1 << 16, kCellBytes = 4;

Layout nvidia::getTensorLayout(int64_t columns, int64_t groups, int64_t bands) {
  int64_t rows = kLanes / bands;
  return {{{columns, {0, 1}}},
          {{rows, {1, 0}}, {bands, {kTensorRows / bands, 0}}},
          {{kGroupWarps, {rows, 0}}, {groups, {kTensorRows, 0}}}};
}

Layout nvidia::getPartLayout(int64_t rows, int64_t columns) {
  int64_t lanes = rows / kGroupWarps;
  return {{{columns, {0, 1}}},
          {{lanes, {1, 0}}, {kLanes / lanes, {0, 0}}},
          {{kGroupWarps, {lanes, 0}}}};
}

/// Returns the instruction descriptor for sums in f32 (PTX ISA 9.7.16.4.2).
static int64_t describe(int64_t rows, int64_t columns, Type element,
                        bool turnsLeft, bool turnsRight) {
  constexpr unsigned kSumType = 4, kLeftType = 7, kRightType = 10,
                     kTransposeLeft = 15, kTransposeRight = 16,
                     kColumnsBy8 = 17, kRowsBy16 = 24;
  // Each kind of instruction has its own numbers: f16 and E4M3 are both 0.
  int64_t type = element.isBF16();
  return 1 << kSumType | type << kLeftType | type << kRightType |
         int64_t{turnsLeft} << kTransposeLeft |
         int64_t{turnsRight} << kTransposeRight | columns / 8 << kColumnsBy8 |
         rows / 16 << kRowsBy16;
}

namespace {
/// The instructions of one group's product.
class Product {
public:
  explicit Product(tile::MultiplyOp op)
      : op(op), rhs(op.getRhs().getType()),
        element(rhs.getTile().getElementType()),
        columns(op.getProduct().getDimSize(kColumnAxis)),
        groups(op.getProduct().getDimSize(kRowAxis) / kTensorRows),
        slices(static_cast<int64_t>(op.getSlices())),
        bands(static_cast<int64_t>(op.getBands())),
        stack(std::max<int64_t>(1, slices / std::max<int64_t>(1, groups))),
        rows(groups ? kTensorRows / (stack * bands) : kTensorRows / 2),
        width(stack > 1 && !op.getTransposed() ? rhs.getPanelColumns()
                                               : columns) {}

  bool exists() {
    int64_t n = stack * width;
    bool hasShape = stack == 1
                        ? bands <= 2 && n % 16 == 0
                        : bands == 1 && (stack == 2 || stack == 4) &&
                              n >= kMinStackedColumns && llvm::isPowerOf2_64(n);
    return hasShape && n <= kMaxMmaColumns && columns % width == 0 &&
           (slices == 1 || slices == groups * stack) && !element.isF32() &&
           op.getDepth() % getMmaDepth(element) == 0 &&
           tile::getLayout(op.getProduct()) ==
               (op.getTransposedLhs()
                    ? getPartLayout(rows, columns)
                    : getTensorLayout(columns, groups, bands));
  }

  void build(IRBuilder &b, tile::MultiplyOp::Adaptor operands, Int group) {
    constexpr auto kVersion = Descriptors::Version::Tcgen05;
    // The groups share out the keys, or else the queries.
    int64_t sliceBytes = rhs.getRows() / slices * rhs.getSwizzle();
    Descriptors right(
        b, group * (slices > 1 ? stack * sliceBytes : 0) + operands.getRhs(),
        rhs, getPanelStride(sliceBytes), kVersion);
    std::optional<Descriptors> left;
    bool turnsLeft = op.getTransposedLhs();
    if (auto lhs = dyn_cast<tile::BufferType>(op.getLhs().getType()))
      left.emplace(b,
                   group * (slices > 1 ? 0 : rows * lhs.getSwizzle()) +
                       operands.getLhs(),
                   lhs, turnsLeft ? lhs.getLayout().getPanelStride() : 0,
                   kVersion);

    auto addTerms = [&](int64_t k, int64_t band, int64_t column) {
      int64_t row = band * (kLanes / bands) * kRowStride;
      issue(b, Int(b, operands.getSlab()) + (row + column),
            left ? (turnsLeft ? left->at(k, 0) : left->at(0, k))
                 : Int(b, operands.getLhs()) +
                       (row + k * getBytes(element) / kCellBytes),
            op.getTransposed() ? right.at(0, k)
                               : right.at(k, band * columns + column),
            op.getAdds() || k > 0);
    };
    // In this order an operand that instructions share is soon done with.
    buildIf(b, getPtxEmitter().electLane(b), [&] {
      for (int64_t k = 0; k < op.getDepth(); k += getMmaDepth(element))
        for (int64_t band : llvm::seq(bands))
          for (int64_t column = 0; column < columns; column += width)
            addTerms(k, band, column);
    });
  }

private:
  /// Each slice of the weights needs its own rows of V. So an instruction takes
  /// one panel, and is told that its columns go on where the next slice starts.
  int64_t getPanelStride(int64_t sliceBytes) {
    if (op.getTransposed())
      return 0;
    return stack > 1 ? sliceBytes : rhs.getLayout().getPanelStride();
  }

  void issue(IRBuilder &b, Value sum, Value left, Value right, bool adds) {
    InlinePtx ptx(b);
    ptx.reads(
        {sum, left, right,
         Int::constant(b, describe(rows, stack * width, element,
                                   op.getTransposedLhs(), !op.getTransposed())),
         Int::constant(b, adds)});
    ptx.build(formatv("{{ .reg .pred adds; setp.ne.b32 adds, $4, 0; "
                      "tcgen05.mma{0}.cta_group::1.kind::{1} "
                      "[$0], {2}, $2, $3, adds; }",
                      stack > 1 ? ".ws" : "", isFp8(element) ? "f8f6f4" : "f16",
                      left.getType().isInteger(64) ? "$1" : "[$1]"));
  }

  tile::MultiplyOp op;
  tile::BufferType rhs;
  Type element;
  int64_t columns, groups, slices, bands;
  /// The slices of one group, and the rows and columns that one instruction
  /// makes of each.
  int64_t stack, rows, width;
};
} // namespace

/// Calls `fn` with the address, the first register and the length of each piece
/// in which a warp moves `count` columns.
static void forEachPiece(IRBuilder &b, Value slab, Value warp, int64_t count,
                         function_ref<void(Value, int64_t, int64_t)> fn) {
  // Longer ones would need as many consecutive registers.
  constexpr uint64_t kLongest = 32;
  Int start = Int(b, warp) % kGroupWarps * (kLanes * kRowStride) + slab;
  for (int64_t first = 0; first < count;) {
    auto length = static_cast<int64_t>(
        std::bit_floor(std::min<uint64_t>(kLongest, count - first)));
    fn(start + first, first, length);
    first += length;
  }
}

/// Columns are reserved in powers of two (PTX ISA 9.7.16.1.2).
static uint64_t getReserved(int64_t columns) {
  return std::max<uint64_t>(32, llvm::PowerOf2Ceil(columns));
}

namespace {
struct Tcgen05 final : TensorMemory {
  void reserve(IRBuilder &b, Value address, int64_t columns) const override {
    InlinePtx ptx(b);
    ptx.reads(address);
    ptx.build("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [$0], " +
              Twine(getReserved(columns)) + ";");
    InlinePtx(b).build(
        "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;");
  }

  void free(IRBuilder &b, Value slab, int64_t columns) const override {
    InlinePtx ptx(b);
    ptx.reads(slab);
    ptx.build("tcgen05.dealloc.cta_group::1.sync.aligned.b32 $0, " +
              Twine(getReserved(columns)) + ";");
  }

  Value load(IRBuilder &b, Value slab, Value warp,
             VectorType type) const override {
    SmallVector<Value> registers;
    auto loadPiece = [&](Value address, int64_t, int64_t length) {
      InlinePtx ptx(b);
      std::string results =
          ptx.writes(SmallVector<Type>(length, type.getElementType()));
      registers.append(ptx.build(
          formatv("tcgen05.ld.sync.aligned.32x32b.x{0}.b32 {{{1}}, [{2}];",
                  length, results, ptx.reads(address))));
    };
    forEachPiece(b, slab, warp, type.getNumElements(), loadPiece);
    InlinePtx wait(b);
    wait.updates(registers);
    return vector::FromElementsOp::create(
        b, type, wait.build("tcgen05.wait::ld.sync.aligned;"));
  }

  void store(IRBuilder &b, Value slab, Value warp,
             Value registers) const override {
    SmallVector<Value> all = getRegisters(b, registers);
    auto storePiece = [&](Value address, int64_t first, int64_t length) {
      InlinePtx ptx(b);
      ptx.reads(address);
      ptx.build(formatv("tcgen05.st.sync.aligned.32x32b.x{0}.b32 [$0], {{{1}};",
                        length, ptx.reads(ArrayRef(all).slice(first, length))));
    };
    forEachPiece(b, slab, warp, std::ssize(all), storePiece);
  }

  void beforeBarrier(IRBuilder &b) const override {
    InlinePtx(b).build("tcgen05.wait::st.sync.aligned;");
    InlinePtx(b).build("tcgen05.fence::before_thread_sync;");
  }

  void afterBarrier(IRBuilder &b) const override {
    InlinePtx(b).build("tcgen05.fence::after_thread_sync;");
  }

  LogicalResult multiply(IRBuilder &b, tile::MultiplyOp op,
                         tile::MultiplyOp::Adaptor operands,
                         Int group) const override {
    Product product(op);
    if (!product.exists())
      return op.emitOpError("has types or layouts that no tcgen05.mma has");
    product.build(b, operands, group);
    return success();
  }

  /// The elected lane is the one that started the products.
  void arriveAfterProducts(IRBuilder &b, Value barrier) const override {
    InlinePtx ptx(b);
    ptx.reads(barrier);
    ptx.build("{ .reg .pred elected; elect.sync _|elected, -1; @elected "
              "tcgen05.commit.cta_group::1.mbarrier::arrive::one"
              ".shared::cluster.b64 [$0]; }");
  }
};
} // namespace

const TensorMemory &nvidia::getTcgen05() {
  static const Tcgen05 tcgen05;
  return tcgen05;
}
