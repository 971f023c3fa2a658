//===- Product.cpp - The products of a simdgroup --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "../MatrixProduct.h"
#include "Threadgroup.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"

#include <cstring>

using namespace fa_mlir::emulator;
using namespace fa_mlir::emulator::apple;
using namespace llvm;

static constexpr StringLiteral kSmallProduct =
    "air.simdgroup_matrix_8x8_multiply_accumulate";
static constexpr StringLiteral kLargeProduct =
    "air.simdgroup_matrix_16x16x16_multiply_accumulate";

namespace {

/// Multiplies matrices of `Size` rows and columns. It takes a lane's elements
/// of C, A and B, and whether to transpose A and B. D replaces C.
template <unsigned Size>
class Product final : public Builtin {
public:
  Product() {
    argumentSlots = {0, kA, kB, kFlags, kFlags + 1};
    slotCount = kFlags + 2;
  }

private:
  static constexpr unsigned kElements = Size * Size / kSimdSize;
  static constexpr unsigned kA = kElements / 2, kB = 2 * kA, kFlags = 3 * kA;
  using Matrix = std::array<float, size_t(Size) * Size>;

  /// Lanes form 8 rows of 4, in four quadrants of 4 by 2. Each has a quarter of
  /// its row, and of the row 8 further down if there is one.
  static unsigned locate(unsigned lane, unsigned element, bool transposed) {
    constexpr unsigned kRun = Size / 4;
    unsigned row = lane / 16 * 4 + lane / 2 % 4 + element / kRun * 8;
    unsigned column = (lane / 8 % 2 * 2 + lane % 2) * kRun + element % kRun;
    return transposed ? column * Size + row : row * Size + column;
  }

  static Matrix gather(std::span<const Thread> lanes, unsigned slot,
                       bool transposed) {
    Matrix matrix;
    for (unsigned lane = 0; lane < kSimdSize; ++lane) {
      float elements[kElements];
      std::memcpy(elements, lanes[lane].slots + slot, sizeof(elements));
      for (unsigned element = 0; element < kElements; ++element)
        matrix[locate(lane, element, transposed)] = elements[element];
    }
    return matrix;
  }

  static std::pair<bool, bool> getFlags(const Thread &lane) {
    return {lane.slots[kFlags] & 1, lane.slots[kFlags + 1] & 1};
  }

  static void multiply(Thread &thread, Group &group) {
    group.rendezvous.checkWhole(thread, kSimdSize, "simdgroup");
    for (const Thread &lane : group.threads)
      if (getFlags(lane) != getFlags(thread))
        thread.fail("transposes other operands than thread " +
                    Twine(lane.index));
    auto [transposesA, transposesB] = getFlags(thread);
    // `multiplyAdd` takes A by columns.
    Matrix a = gather(group.threads, kA, !transposesA);
    Matrix b = gather(group.threads, kB, transposesB);
    Matrix d = gather(group.threads, 0, false);
    multiplyAdd(a.data(), b.data(), d.data(), Size, Size, Size);
    for (unsigned lane = 0; lane < kSimdSize; ++lane) {
      float elements[kElements];
      for (unsigned element = 0; element < kElements; ++element)
        elements[element] = d[locate(lane, element, false)];
      std::memcpy(group.threads[lane].slots, elements, sizeof(elements));
    }
  }

  void run(Thread &thread) const override {
    Group &group = Threadgroup::getSimdgroup(thread);
    group.meet(thread, [&] { multiply(thread, group); });
  }
};

} // namespace

std::unique_ptr<Builtin> apple::decodeProduct(const CallInst &call) {
  if (call.getCalledFunction()->getName().ends_with(kSmallProduct))
    return std::make_unique<Product<8>>();
  return std::make_unique<Product<16>>();
}

/// Checks a name that ends in the types of D, A, B and C, and its signature.
static Error checkProduct(const CallInst &call, bool large) {
  StringRef name = call.getCalledFunction()->getName();
  std::string width = large ? "v8" : "v64";
  // Each `f` says that an operand is a float, whichever is transposed.
  bool known = name.consume_front(large ? kLargeProduct : kSmallProduct) &&
               name.consume_front((large ? ".f.f." : ".") + width + "f32.") &&
               name.consume_back("." + width + "f32");
  auto parse = [&](StringRef spelling) {
    return known && (spelling.starts_with(width + "f") ||
                     spelling == width + "bf16")
               ? parseType(spelling, call.getContext())
               : nullptr;
  };
  Type *a = parse(name.split('.').first), *b = parse(name.split('.').second);
  Type *sums = parse(width + "f32"), *flag = Type::getInt1Ty(call.getContext());
  return large ? checkSignature(call, sums, {a, flag, b, flag, sums})
               : checkSignature(call, sums, {a, b, sums});
}

/// Returns the first two elements of `vector`, from their source if it shows.
static Value *takePair(IRBuilderBase &b, Value *vector) {
  Value *pair = PoisonValue::get(
      FixedVectorType::get(vector->getType()->getScalarType(), 2));
  for (uint64_t index : {0, 1}) {
    Value *element = findScalarElement(vector, index);
    pair = b.CreateInsertElement(
        pair, element ? element : b.CreateExtractElement(vector, index), index);
  }
  return pair;
}

/// Erases the chain of insertions that ends in `vector`, as far as it is dead.
static void eraseInsertions(Value *vector) {
  while (isa_and_present<InsertElementInst>(vector) && vector->use_empty()) {
    auto *insertion = cast<Instruction>(vector);
    vector = insertion->getOperand(0);
    insertion->eraseFromParent();
  }
}

/// Replaces an 8x8 product by `pair` and NaNs. The host's back end is slow on
/// vectors of 64, so they are left only where they are really used.
static void replaceByPair(IRBuilderBase &b, CallInst &call, Value *pair) {
  Value *wide = ConstantFP::getQNaN(call.getType());
  for (uint64_t index : {0, 1})
    wide =
        b.CreateInsertElement(wide, b.CreateExtractElement(pair, index), index);
  for (User *user : make_early_inc_range(call.users())) {
    auto *extract = dyn_cast<ExtractElementInst>(user);
    auto *index =
        extract ? dyn_cast<ConstantInt>(extract->getIndexOperand()) : nullptr;
    if (!index)
      continue;
    extract->replaceAllUsesWith(
        findScalarElement(wide, index->getLimitedValue(UINT32_MAX)));
    extract->eraseFromParent();
  }
  call.replaceAllUsesWith(wide);
  SmallVector<WeakVH> vectors(call.arg_begin(), call.arg_end());
  vectors.push_back(wide);
  call.eraseFromParent();
  for (Value *vector : vectors)
    eraseInsertions(vector);
}

Error apple::narrowProduct(CallInst &call, Chip chip, bool hasAir28) {
  StringRef name = call.getCalledFunction()->getName();
  bool large = name.starts_with(kLargeProduct);
  if (Error error = checkProduct(call, large))
    return error;
  if (large && (chip != Chip::M5 || !hasAir28))
    return createStringError("'" + name + "' needs apple-m5 and AIR 2.8");
  // Metal.jl, `src/gemm.jl`
  if (chip == Chip::M1 && name.contains("bf16"))
    return createStringError(
        "'" + name +
        "' is refused on apple-m1, where a bfloat matrix that is put together "
        "in registers is reported to read as zeros; widen it to float");

  IRBuilder<> b(&call);
  auto *type = FixedVectorType::get(b.getFloatTy(), large ? 8 : 2);
  auto take = [&](unsigned index) {
    Value *operand = call.getArgOperand(index);
    return b.CreateFPExt(large ? operand : takePair(b, operand), type);
  };
  // The M5 keeps the top 19 bits of a float, which is all of a 16-bit one.
  auto cut = [&](Value *factor) {
    Value *bits = b.CreateBitCast(factor, VectorType::getInteger(type));
    return b.CreateBitCast(b.CreateAnd(bits, 0xffffe000), type);
  };
  SmallVector<Value *> arguments;
  if (large)
    arguments = {take(4), cut(take(0)), cut(take(2)), call.getArgOperand(1),
                 call.getArgOperand(3)};
  else
    arguments = {take(2), take(0), take(1), b.getFalse(), b.getFalse()};
  CallInst *narrow = b.CreateCall(
      call.getModule()->getOrInsertFunction(
          (kOwnPrefix + (large ? kLargeProduct : kSmallProduct)).str(), type,
          type, type, type, b.getInt1Ty(), b.getInt1Ty()),
      arguments);
  narrow->copyMetadata(call);
  if (large) {
    call.replaceAllUsesWith(narrow);
    call.eraseFromParent();
  } else {
    replaceByPair(b, call, narrow);
  }
  return Error::success();
}
