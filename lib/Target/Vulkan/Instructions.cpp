//===- Instructions.cpp - Memory, subgroups and matrices ------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Spirv.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::vulkan;

using spirv::MemoryAccess;

static VectorType getChunkType(Builder &b) {
  return VectorType::get(SwizzledLayout::kChunkBytes / 4, b.getI32Type());
}

static int64_t countBits(Type type) {
  auto vector = dyn_cast<VectorType>(type);
  return (vector ? vector.getNumElements() : 1) *
         getElementTypeOrSelf(type).getIntOrFloatBitWidth();
}

namespace {
/// The operands of a load or a store. Barriers order only the accesses that are
/// not private.
struct Access {
  Access(IRBuilder &b, Space space, Value address, Type type) {
    bool isGlobal = space == Space::Global;
    pointer = spirv::ConvertUToPtrOp::create(
        b,
        spirv::PointerType::get(
            type, isGlobal ? spirv::StorageClass::PhysicalStorageBuffer
                           : spirv::StorageClass::Workgroup),
        address);
    flags = b.getAttr<spirv::MemoryAccessAttr>(
        MemoryAccess::NonPrivatePointer |
        (isGlobal ? MemoryAccess::Aligned : MemoryAccess::None));
    if (isGlobal)
      alignment =
          b.getI32IntegerAttr(static_cast<int32_t>(countBits(type) / 8));
  }

  Value pointer;
  spirv::MemoryAccessAttr flags;
  IntegerAttr alignment;
};
} // namespace

Value vulkan::buildLoad(IRBuilder &b, Space space, Value address, Type type) {
  Access access(b, space, address, type);
  return spirv::LoadOp::create(b, access.pointer, access.flags,
                               access.alignment);
}

static spirv::MemorySemantics getSemantics(bool global) {
  using enum spirv::MemorySemantics;
  return AcquireRelease | MakeAvailable | MakeVisible | WorkgroupMemory |
         (global ? UniformMemory : None);
}

void vulkan::buildBarrier(IRBuilder &b, spirv::Scope scope, bool global) {
  spirv::ControlBarrierOp::create(b, scope, scope, getSemantics(global));
}

/// Returns the integers in which `type` moves, so that memory needs no floats
/// that a device may lack. Workgroup memory has only chunks and their words.
static Type getUnit(Builder &b, Space space, Type type) {
  int64_t bits = countBits(type);
  if (bits <= 32 || (space == Space::Shared && bits < 128))
    return b.getIntegerType(std::min<int64_t>(bits, 32));
  if (!isa<VectorType>(type))
    return type;
  return VectorType::get(std::min<int64_t>(bits, 128) / 32, b.getI32Type());
}

namespace {
struct SpirvEmitter final : PortableEmitter {
  Value any(IRBuilder &b, Value condition) const override {
    return spirv::GroupNonUniformAnyOp::create(b, spirv::Scope::Subgroup,
                                               condition);
  }
  /// lavapipe takes a subgroup's control barrier for the workgroup's, so one
  /// that some subgroups branch around puts them out of step. Where kernels
  /// with no roles ask for this, a shuffle already makes the lanes wait for
  /// each other.
  void syncWarp(IRBuilder &b) const override {
    spirv::MemoryBarrierOp::create(b, spirv::Scope::Subgroup,
                                   getSemantics(/*global=*/true));
  }

  /// GLSL.std.450 leaves the logarithm of 0 undefined.
  Value approximate(IRBuilder &b, Approximation function,
                    Value argument) const override {
    Type type = argument.getType();
    if (function == Approximation::Exp2)
      return spirv::GLExp2Op::create(b, type, argument);
    return arith::SelectOp::create(
        b, compare(b, arith::CmpFPredicate::OEQ, argument, 0),
        buildFloat(b, type, kMinusInfinity),
        spirv::GLLog2Op::create(b, type, argument));
  }

  /// The flag spares the tests for NaN around `FMax`, and goes no further.
  Value maxRoughly(IRBuilder &b, Value lhs, Value rhs) const override {
    return arith::MaxNumFOp::create(b, lhs, rhs, arith::FastMathFlags::nnan);
  }

  Value narrowRoughly(IRBuilder &b, Value wide, Type element) const override {
    SmallVector<Value> elements = getRegisters(b, wide), words;
    for (ArrayRef<Value> rest = elements; !rest.empty();
         rest = rest.drop_front(2))
      words.push_back(narrowPair(b, rest.take_front(2), element));
    return castVector(b, buildVector(b, words), element);
  }

  static Value narrowPair(IRBuilder &b, ArrayRef<Value> pair, Type element) {
    if (element.isF16()) {
      Value wide = spirv::CompositeConstructOp::create(
          b, VectorType::get(2, b.getF32Type()), pair);
      return spirv::BitcastOp::create(
          b, b.getI32Type(),
          spirv::FConvertOp::create(b, VectorType::get(2, element), wide));
    }
    constexpr int64_t kHalf = 1 << 16;
    auto round = [&](Value value) {
      return Int(b, arith::BitcastOp::create(b, b.getI32Type(), value)) +
             kHalf / 2;
    };
    Int low = round(pair[0]) / kHalf;
    return low | (round(pair[1]) & -kHalf);
  }

  Value getSharedBase(IRBuilder &b) const override {
    return Int::constant(b, 0);
  }

  Value load(IRBuilder &b, Space space, Value address,
             Type type) const override {
    Type unit = getUnit(b, space, type);
    SmallVector<Value> words;
    for (int64_t bit = 0; bit < countBits(type); bit += countBits(unit)) {
      Value loaded = buildLoad(b, space, Int(b, address) + bit / 8, unit);
      if (auto vector = dyn_cast<VectorType>(unit))
        for (int32_t index : llvm::seq<int32_t>(vector.getNumElements()))
          words.push_back(spirv::CompositeExtractOp::create(b, loaded, index));
      else
        words.push_back(loaded);
    }
    if (!isa<VectorType>(type))
      return b.createOrFold<arith::BitcastOp>(type, words.front());
    return castVector(b, buildVector(b, words), getElementTypeOrSelf(type));
  }

  /// A branch would not do for lavapipe, which makes a load that all lanes
  /// share even if none is active. The back end makes the undefined address
  /// readable.
  Value loadIf(IRBuilder &b, Value condition, Value address,
               unsigned bits) const override {
    Int holds(b, condition);
    Value safe =
        holds.select(address, spirv::UndefOp::create(b, b.getI64Type()));
    Int loaded(b, load(b, Space::Global, safe, b.getIntegerType(bits)));
    return holds.select(loaded, loaded.like(0));
  }

  void store(IRBuilder &b, Space space, Value address,
             Value value) const override {
    Type unit = getUnit(b, space, value.getType());
    if (!isa<VectorType>(value.getType()))
      value = buildVector(b, value);
    SmallVector<Value> words =
        getRegisters(b, castVector(b, value, getElementTypeOrSelf(unit)));
    auto vector = dyn_cast<VectorType>(unit);
    int64_t count = vector ? vector.getNumElements() : 1;
    for (int64_t index : llvm::seq(std::ssize(words) / count)) {
      ArrayRef<Value> part = ArrayRef(words).slice(index * count, count);
      Access access(b, space, Int(b, address) + index * countBits(unit) / 8,
                    unit);
      spirv::StoreOp::create(
          b, access.pointer,
          vector ? spirv::CompositeConstructOp::create(b, unit, part)
                 : part.front(),
          access.flags, access.alignment);
    }
  }
};

struct WorkgroupCopies final : BlockCopies {
  void meet(IRBuilder &b, std::optional<int64_t>) const override {
    buildBarrier(b, spirv::Scope::Workgroup, /*global=*/false);
  }
};

/// A matrix's pointer is to chunks, and its stride counts those.
struct CooperativeMatrices final : OpaqueProducts {
  using Order = spirv::CooperativeMatrixLayoutKHR;

  explicit CooperativeMatrices(bool inLockstep) : inLockstep(inLockstep) {}

  Type getMatrixType(int64_t size, Type element, Use use) const override {
    using enum spirv::CooperativeMatrixUseKHR;
    constexpr std::array kUses = {MatrixA, MatrixB, MatrixAcc};
    return spirv::CooperativeMatrixType::get(element, size, size,
                                             spirv::Scope::Subgroup,
                                             kUses[llvm::to_underlying(use)]);
  }

  Value load(IRBuilder &b, Type matrix, Value address, int64_t pitch,
             bool transposed) const override {
    Access access(b, Space::Shared, address, getChunkType(b));
    return spirv::KHRCooperativeMatrixLoadOp::create(
        b, matrix, access.pointer,
        transposed ? Order::ColumnMajor : Order::RowMajor,
        Int::constant(b, pitch / SwizzledLayout::kChunkBytes), access.flags,
        access.alignment);
  }

  void store(IRBuilder &b, Value matrix, Value address,
             int64_t pitch) const override {
    Access access(b, Space::Shared, address, getChunkType(b));
    spirv::KHRCooperativeMatrixStoreOp::create(
        b, access.pointer, matrix, Order::RowMajor,
        Int::constant(b, pitch / SwizzledLayout::kChunkBytes), access.flags,
        access.alignment);
  }

  void sync(IRBuilder &b) const override {
    if (inLockstep)
      spirv::MemoryBarrierOp::create(b, spirv::Scope::Subgroup,
                                     getSemantics(/*global=*/false));
    else
      buildBarrier(b, spirv::Scope::Subgroup, /*global=*/false);
  }

  Value getZeros(IRBuilder &b, Type matrix) const override {
    return spirv::CompositeConstructOp::create(
        b, matrix, buildFloat(b, b.getF32Type(), 0));
  }

  Value multiply(IRBuilder &b, Value lhs, Value rhs,
                 Value addend) const override {
    return spirv::KHRCooperativeMatrixMulAddOp::create(b, lhs, rhs, addend);
  }

  bool inLockstep;
};
} // namespace

const Emitter &vulkan::getEmitter() {
  static const SpirvEmitter emitter;
  return emitter;
}

const BlockCopies &vulkan::getBlockCopies() {
  static const WorkgroupCopies copies;
  return copies;
}

/// lavapipe must do without control barriers here too. Its subgroups of 8 are
/// vectors of the CPU, and need only their memory ordered.
const OpaqueProducts &vulkan::getCooperativeMatrices(int64_t lanes) {
  static const CooperativeMatrices vectors(/*inLockstep=*/true),
      matrices(/*inLockstep=*/false);
  return lanes <= 8 ? vectors : matrices;
}
