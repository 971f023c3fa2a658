//===- PtxEmitter.cpp - What all NVIDIA GPUs do alike ---------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Nvidia.h"

#include "fa/Dialect/FA/IR/Parameters.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

using NVVM::NVVMMemorySpace;

static Type getPointerType(IRBuilder &b, NVVMMemorySpace space) {
  return LLVM::LLVMPointerType::get(b.getContext(),
                                    static_cast<unsigned>(space));
}

static Value toPointer(IRBuilder &b, Value address,
                       NVVMMemorySpace space = NVVMMemorySpace::Shared) {
  return LLVM::IntToPtrOp::create(b, getPointerType(b, space), address);
}

static Value getAllLanes(IRBuilder &b) { return Int::constant(b, -1); }

/// Calls `copy` with the tensor map, the coordinates and the address of each
/// panel of `rows` rows of a buffer. A box may be no wider than its swizzle.
static void forEachPanel(IRBuilder &b, TensorPosition position, Value start,
                         tile::BufferType type, int64_t rows,
                         function_ref<void(Value, ValueRange, Value)> copy) {
  SequenceOp sequence = position.sequence;
  HostTensor tensor(sequence.getTensor());
  Dims dims = tensor.getDims();
  SmallVector<Attribute> sizes = {b.getStringAttr(
                             tensor.getSize(dims.depth.value_or(0)).str())},
                         strides;
  SmallVector<int64_t> box = {type.getPanelColumns()};
  SmallVector<Value> coordinates(1);
  auto addDimension = [&](unsigned dim, int64_t count, Value index) {
    sizes.push_back(b.getStringAttr(tensor.getSize(dim).str()));
    strides.push_back(b.getStringAttr(tensor.getByteStride(dim).str()));
    box.push_back(count);
    coordinates.push_back(index);
  };

  int64_t heads = sequence.getHeads();
  addDimension(dims.head, heads, sequence.getHead());
  Int row(b, position.row);
  addDimension(dims.row, rows / heads,
               sequence.getStart() ? row + sequence.getStart() : row);
  if (dims.batch)
    addDimension(*dims.batch, 1, sequence.getBatch());

  Value map = ParameterOp::create(
      b, getPointerType(b, NVVMMemorySpace::Generic),
      TensorMapAttr::get(
          b.getContext(), sequence.getElementType(),
          b.getStringAttr(tensor.getAddress().str()), b.getArrayAttr(sizes),
          b.getArrayAttr(strides), b.getI64ArrayAttr(box),
          type.getSwizzle() > SwizzledLayout::kChunkBytes ? type.getSwizzle()
                                                          : 0));
  for (int64_t panel : llvm::seq(type.getPanels())) {
    coordinates.front() =
        Int::constant(b, position.column + panel * type.getPanelColumns());
    copy(map, coordinates,
         Int(b, start) + panel * type.getLayout().getPanelStride());
  }
}

namespace {
struct PtxEmitter final : LLVMEmitter, CopyEngine {
  bool awaitPreviousKernel(IRBuilder &b) const override {
    NVVM::GriddepcontrolOp::create(b, NVVM::GridDepActionKind::wait);
    return true;
  }

  void admitNextKernel(IRBuilder &b) const override {
    NVVM::GriddepcontrolOp::create(b,
                                   NVVM::GridDepActionKind::launch_dependents);
  }

  Value uniform(IRBuilder &b, Value value) const override {
    return gpu::ShuffleOp::create(b, value, 0, kLanes, gpu::ShuffleMode::IDX)
        .getShuffleResult();
  }

  Value electLane(IRBuilder &b) const override {
    return NVVM::ElectSyncOp::create(b, b.getI1Type(), Value());
  }

  Value any(IRBuilder &b, Value condition) const override {
    return NVVM::VoteSyncOp::create(b, b.getI1Type(), getAllLanes(b), condition,
                                    NVVM::VoteSyncKind::any);
  }

  void syncWarp(IRBuilder &b) const override {
    NVVM::SyncWarpOp::create(b, getAllLanes(b));
  }

  void setRegisters(IRBuilder &b, int64_t registers,
                    bool increase) const override {
    NVVM::SetMaxRegisterOp::create(b, registers,
                                   increase
                                       ? NVVM::SetMaxRegisterAction::increase
                                       : NVVM::SetMaxRegisterAction::decrease);
  }

  void arriveAtNamedBarrier(IRBuilder &b, Value id, int64_t threads,
                            bool wait) const override {
    Value count = Int::constant(b, threads);
    if (wait)
      NVVM::BarrierOp::create(b, Type(), id, count, {}, Value());
    else
      NVVM::BarrierArriveOp::create(b, id, count);
  }

  Value readClock(IRBuilder &b, Clock clock) const override {
    InlinePtx ptx(b);
    ptx.writes(b.getI32Type());
    return ptx
        .build(clock == Clock::Cycles ? "mov.u32 $0, %clock;"
                                      : "mov.u32 $0, %globaltimer_lo;")
        .front();
  }

  /// LLVM sinks arithmetic to its first use. ptxas hoists a wait to the top of
  /// its basic block, but moves nothing across a profiler event.
  void keepOrder(IRBuilder &b, Value registers) const override {
    InlinePtx use(b);
    for (Value element : getRegisters(b, registers))
      if (element.getType().getIntOrFloatBitWidth() == 32)
        use.reads(element);
    use.build("");
    NVVM::PMEventOp::create(b, IntegerAttr(), b.getI32IntegerAttr(0));
  }

  Value pin(IRBuilder &b, Value value) const override {
    InlinePtx ptx(b);
    ptx.writes(value.getType());
    ptx.reads(value);
    return ptx.build("mov.b32 $0, $1;").front();
  }

  Value approximate(IRBuilder &b, Approximation function,
                    Value argument) const override {
    StringRef name = function == Approximation::Exp2
                         ? "llvm.nvvm.ex2.approx.ftz.f32"
                         : "llvm.nvvm.lg2.approx.ftz.f";
    return callIntrinsic(b, name, argument.getType(), argument);
  }

  Value tanhCoarsely(IRBuilder &b, Value argument) const override {
    InlinePtx ptx(b);
    ptx.writes(argument.getType());
    ptx.reads(argument);
    return ptx.build("tanh.approx.f32 $0, $1;", /*hasSideEffects=*/false)
        .front();
  }

  /// Without `ftz`, ptxas scales the divisor in five more instructions.
  Value invertRoughly(IRBuilder &b, Value divisor) const override {
    return callIntrinsic(b, "llvm.nvvm.rcp.approx.ftz.f", divisor.getType(),
                         divisor);
  }

  Value narrowToFp8(IRBuilder &b, Value low, Value high) const override {
    return callIntrinsic(b, "llvm.nvvm.ff.to.e4m3x2.rn", b.getI16Type(),
                         {high, low});
  }

  Value widenFp8(IRBuilder &b, Value pair) const override {
    return callIntrinsic(b, "llvm.nvvm.e4m3x2.to.f16x2.rn",
                         VectorType::get(2, b.getF16Type()), pair);
  }

  Value loadIf(IRBuilder &b, Value condition, Value address,
               unsigned bits) const override {
    unsigned registerBits = std::max(bits, 32U);
    InlinePtx ptx(b);
    ptx.writes(b.getIntegerType(registerBits));
    ptx.reads({Int(b, condition).resize(32), address});
    Value loaded =
        ptx.build(llvm::formatv(
                      "{{ .reg .pred wanted; setp.ne.b32 wanted, $1, 0; "
                      "mov.b{0} $0, 0; @wanted ld.global.u{1} $0, [$2]; }",
                      registerBits, bits),
                  /*hasSideEffects=*/false)
            .front();
    return Int(b, loaded).resize(bits);
  }

  void initBarrier(IRBuilder &b, Value barrier,
                   int64_t arrivals) const override {
    Value pointer = toPointer(b, barrier);
    NVVM::MBarrierInitOp::create(b, pointer, Int::constant(b, arrivals),
                                 Value());
  }

  void publishBarriers(IRBuilder &b) const override {
    NVVM::FenceMbarrierInitOp::create(b);
  }

  // The next two hide their branches from LLVM, which would otherwise sink the
  // softmax past them and out from under the product that it overlaps.

  void arrive(IRBuilder &b, Value barrier, int64_t count) const override {
    InlinePtx ptx(b);
    ptx.reads(barrier);
    ptx.build("{ .reg .pred elected; elect.sync _|elected, -1; "
              "@elected mbarrier.arrive.shared::cta.b64 _, [$0], " +
              Twine(count) + "; }");
  }

  void waitForPhase(IRBuilder &b, Value barrier, Value parity) const override {
    InlinePtx ptx(b);
    ptx.reads({barrier, parity});
    ptx.build("{ .reg .pred over; retry: "
              "mbarrier.try_wait.parity.shared::cta.b64 over, [$0], $1; "
              "@!over bra retry; }");
  }

  void copyIn(IRBuilder &b, const TensorPosition &source, Value start,
              tile::BufferType type, int64_t rows,
              Value barrier) const override {
    // Rows that hold no whole position are left as they are.
    int64_t filled = rows - rows % SequenceOp(source.sequence).getHeads();
    Value full = toPointer(b, barrier);
    NVVM::MBarrierArriveExpectTxOp::create(
        b, Type(), full,
        Int::constant(b, type.getBytes() / type.getRows() * filled),
        NVVM::MemScopeKind::CTA, /*relaxed=*/false, Value());
    forEachPanel(b, source, start, type, rows,
                 [&](Value map, ValueRange coordinates, Value address) {
                   NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp::create(
                       b, toPointer(b, address, NVVMMemorySpace::SharedCluster),
                       map, coordinates, full, ValueRange(), Value(), Value(),
                       NVVM::TMALoadMode::TILE, /*isCTAOnly=*/false, {},
                       Value());
                 });
  }

  void prefetch(IRBuilder &b, const TensorPosition &source,
                tile::BufferType type) const override {
    forEachPanel(b, source, Int::constant(b, 0), type, type.getRows(),
                 [&](Value map, ValueRange coordinates, Value) {
                   NVVM::CpAsyncBulkTensorPrefetchOp::create(
                       b, map, coordinates, ValueRange(),
                       NVVM::TMALoadMode::TILE, Value());
                 });
  }

  void publishStores(IRBuilder &b) const override {
    NVVM::FenceProxyOp::create(
        b, NVVM::ProxyKind::async_shared,
        NVVM::SharedSpaceAttr::get(b.getContext(),
                                   NVVM::SharedSpace::shared_cta));
  }

  void copyOut(IRBuilder &b, Value start, tile::BufferType type, int64_t rows,
               const TensorPosition &target) const override {
    forEachPanel(b, target, start, type, rows,
                 [&](Value map, ValueRange coordinates, Value address) {
                   NVVM::CpAsyncBulkTensorSharedCTAToGlobalOp::create(
                       b, map, toPointer(b, address), coordinates, Value(),
                       NVVM::TMAStoreMode::TILE, Value());
                 });
    NVVM::CpAsyncBulkCommitGroupOp::create(b);
  }

  void awaitCopiesOut(IRBuilder &b) const override {
    NVVM::CpAsyncBulkWaitGroupOp::create(b, 0, /*read=*/b.getUnitAttr());
  }

  void send(IRBuilder &b, Value source, Value target, int64_t bytes,
            Value adds) const override {
    // The copy engine reaches memory by another proxy (PTX ISA 8.9.5).
    InlinePtx(b).build("fence.proxy.async.global;");
    auto start = [&](StringRef opcode) {
      InlinePtx ptx(b);
      ptx.reads({target, source});
      ptx.build(opcode + " [$0], [$1], " + Twine(bytes) + ";");
    };
    buildIf(b, adds, [&] {
      start("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32");
    });
    buildIf(b, ~Int(b, adds),
            [&] { start("cp.async.bulk.global.shared::cta.bulk_group"); });
    InlinePtx(b).build("cp.async.bulk.commit_group;");
    InlinePtx(b).build("cp.async.bulk.wait_group 0;");
  }

  void gather(IRBuilder &b, Value source, Value target,
              Value bytes) const override {
    Value from = toPointer(b, source, NVVMMemorySpace::Global);
    NVVM::CpAsyncOp::create(b, toPointer(b, target), from,
                            SwizzledLayout::kChunkBytes,
                            NVVM::LoadCacheModifierKind::CG, bytes);
  }

  void arriveAfterGathers(IRBuilder &b, Value barrier) const override {
    NVVM::CpAsyncMBarrierArriveOp::create(b, toPointer(b, barrier),
                                          /*noinc=*/true);
  }

  void awaitGathers(IRBuilder &b) const override {
    NVVM::CpAsyncCommitGroupOp::create(b);
    NVVM::CpAsyncWaitGroupOp::create(b, 0);
  }

  /// An arrive that releases would also wait for all stores to global memory.
  void syncCluster(IRBuilder &b) const override {
    InlinePtx(b).build("fence.release.sync_restrict::shared::cta.cluster;");
    NVVM::ClusterArriveRelaxedOp::create(b, UnitAttr());
    NVVM::ClusterWaitOp::create(b, UnitAttr());
  }

  Value loadFromPeer(IRBuilder &b, Value peer, Value address,
                     Type type) const override {
    Value pointer = NVVM::MapaOp::create(
        b, getPointerType(b, NVVMMemorySpace::SharedCluster),
        toPointer(b, address), peer);
    return LLVM::LoadOp::create(b, type, pointer);
  }
};
} // namespace

static const PtxEmitter &getInstance() {
  static const PtxEmitter emitter;
  return emitter;
}

const Emitter &nvidia::getPtxEmitter() { return getInstance(); }
const CopyEngine &nvidia::getPtxEngine() { return getInstance(); }
