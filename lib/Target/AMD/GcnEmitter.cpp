//===- GcnEmitter.cpp - The instructions of AMD's GPUs --------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CDNA.h"

#include "fa/Support/Float8.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::amd;

/// Builds a statement that returns `value`. Being convergent, as all our
/// assembly is, it stays in its block.
static Value hide(IRBuilder &b, Value value, bool hasSideEffects) {
  return LLVM::InlineAsmOp::create(b, value.getType(), value, "", "=v,0",
                                   hasSideEffects, /*is_align_stack=*/false,
                                   LLVM::TailCallKind::None, {}, {})
      .getRes();
}

static Int splat(IRBuilder &b, VectorType type, int64_t number) {
  return {b,
          arith::ConstantOp::create(
              b, DenseElementsAttr::get(
                     type, b.getIntegerAttr(type.getElementType(), number)))};
}

/// Returns the two OCP FP8s in an `i16` as `f16`s, with no conversion.
static Value widenByBits(IRBuilder &b, Value pair) {
  auto shorts = VectorType::get(2, b.getI16Type());
  Type halves = shorts.clone(b.getF16Type());
  // Each byte goes to the top of a half. Then its exponent and fraction move
  // down by one, which makes an `f16` that is 256 times too small.
  constexpr int64_t kSpread = 0x010c000c, kTopOfExponent = 0x4000;
  Value word = callIntrinsic(b, "llvm.amdgcn.perm", b.getI32Type(),
                             {Int::constant(b, 0), Int(b, pair).resize(32),
                              Int::constant(b, kSpread)});
  word =
      vector::BroadcastOp::create(b, VectorType::get(1, word.getType()), word);
  Int bits(b, arith::ShRSIOp::create(b, castVector(b, word, b.getI16Type()),
                                     splat(b, shorts, 1)));
  Value small = arith::BitcastOp::create(
      b, halves, bits & Value(splat(b, shorts, ~kTopOfExponent)));
  // NaN has become 480 / 256. This factor takes it to infinity, but not 448.
  constexpr double kOverflow = 36000;
  auto times = [&](Value value, double factor) {
    return arith::MulFOp::create(b, value, buildFloat(b, halves, factor),
                                 arith::FastMathFlags::contract);
  };
  Value zeroOrNaN = times(times(small, kOverflow), 0);
  return arith::AddFOp::create(b, zeroOrNaN, times(small, 256),
                               arith::FastMathFlags::contract);
}

namespace {
struct GcnEmitter final : LLVMEmitter {
  explicit GcnEmitter(const CdnaChip &chip) : chip(chip) {}

  bool awaitPreviousKernel(IRBuilder &) const override { return false; }

  Value uniform(IRBuilder &b, Value value) const override {
    return callIntrinsic(b, "llvm.amdgcn.readfirstlane", value.getType(),
                         value);
  }

  Value electLane(IRBuilder &b) const override {
    return Int(b, callIntrinsic(b, "llvm.amdgcn.workitem.id.x", b.getI32Type(),
                                {})) %
               kLanes ==
           0;
  }

  /// Votes guard rare work, which is best kept out of line.
  Value any(IRBuilder &b, Value condition) const override {
    Int votes(
        b, callIntrinsic(b, "llvm.amdgcn.ballot", b.getI64Type(), condition));
    return LLVM::ExpectOp::create(b, ~(votes == 0), Int::constant(b, 0, 1));
  }

  void syncWarp(IRBuilder &b) const override {
    callIntrinsic(b, "llvm.amdgcn.wave.barrier", {}, {});
  }

  /// No product is asynchronous, so there is no order to keep.
  void keepOrder(IRBuilder &, Value) const override {}

  Value anchor(IRBuilder &b, Value registers) const override {
    return buildVector(
        b, llvm::map_to_vector(getRegisters(b, registers), [&](Value each) {
          return hide(b, each, false);
        }));
  }

  Value pin(IRBuilder &b, Value value) const override {
    return hide(b, value, /*hasSideEffects=*/true);
  }

  Value approximate(IRBuilder &b, Approximation function,
                    Value argument) const override {
    return callIntrinsic(b,
                         function == Approximation::Exp2 ? "llvm.amdgcn.exp2"
                                                         : "llvm.amdgcn.log",
                         argument.getType(), argument);
  }

  /// gfx942 has no conversion to bf16, and LLVM's takes five instructions.
  Value narrowRoughly(IRBuilder &b, Value wide, Type element) const override {
    auto type = cast<VectorType>(wide.getType());
    if (chip.isCdna4 || !element.isBF16() || type.getNumElements() % 2 != 0)
      return convertFloat(b, wide, element);
    constexpr int64_t kHalfUlp = 0x8000, kUpperHalves = 0x07060302;
    SmallVector<Value> bits =
                           getRegisters(b, castVector(b, wide, b.getI32Type())),
                       words;
    for (size_t low = 0; low < bits.size(); low += 2)
      words.push_back(callIntrinsic(b, "llvm.amdgcn.perm", b.getI32Type(),
                                    {Int(b, bits[low + 1]) + kHalfUlp,
                                     Int(b, bits[low]) + kHalfUlp,
                                     Int::constant(b, kUpperHalves)}));
    return castVector(b, buildVector(b, words), element);
  }

  /// The conversion of gfx942 would make FNUZ.
  Value narrowToFp8(IRBuilder &b, Value low, Value high) const override {
    if (!chip.isCdna4)
      return narrowToFp8ByBits(b, low, high);
    Value word =
        callIntrinsic(b, "llvm.amdgcn.cvt.pk.fp8.f32", b.getI32Type(),
                      {low, high, Int::constant(b, 0), Int::constant(b, 0, 1)});
    return Int(b, word).resize(16);
  }

  /// The conversions of gfx942 would read the bits as FNUZ.
  Value widenFp8(IRBuilder &b, Value pair) const override {
    if (!chip.isCdna4)
      return widenByBits(b, pair);
    return callIntrinsic(b, "llvm.amdgcn.cvt.scalef32.pk.f16.fp8",
                         VectorType::get(2, b.getF16Type()),
                         {Int(b, pair).resize(32),
                          buildFloat(b, b.getF32Type(), 1),
                          Int::constant(b, 0, 1)});
  }

  const CdnaChip &chip;
};

struct LdsCopies final : BlockCopies {
  explicit LdsCopies(const CdnaChip &chip) : laneBytes(chip.isCdna4 ? 16 : 4) {}

  int64_t getLaneBytes() const override { return laneBytes; }

  void copy(IRBuilder &b, Value source, Value target) const override {
    Int zero = Int::constant(b, 0);
    callIntrinsic(b, "llvm.amdgcn.global.load.lds", {},
                  {buildPointer(b, Space::Global, source),
                   buildPointer(b, Space::Shared, target), zero.like(laneBytes),
                   zero, zero});
  }

  /// A fence would always wait for the copies, and LLVM would put its own wait
  /// for them after the barrier.
  void meet(IRBuilder &b, std::optional<int64_t> inFlight) const override {
    // The count of loads lies in bits 3:0 and 15:14 of s_waitcnt. A field at
    // its largest waits for nothing.
    constexpr int64_t kAnyLoads = 63, kAnyExports = 0x70;
    int64_t loads = std::min(inFlight.value_or(kAnyLoads), kAnyLoads);
    callIntrinsic(
        b, "llvm.amdgcn.s.waitcnt", {},
        Value(Int::constant(b, kAnyExports | loads % 16 | loads / 16 << 14)));
    callIntrinsic(b, "llvm.amdgcn.s.barrier", {}, {});
  }

  int64_t laneBytes;
};
} // namespace

std::unique_ptr<Emitter> amd::createEmitter(const CdnaChip &chip) {
  return std::make_unique<GcnEmitter>(chip);
}

std::unique_ptr<BlockCopies> amd::createBlockCopies(const CdnaChip &chip) {
  return std::make_unique<LdsCopies>(chip);
}
