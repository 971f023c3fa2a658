//===- TileToThreads.cpp - From tiles to threads --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Cursors.h"

#include "fa/Analysis/Allocation.h"
#include "fa/Dialect/FA/IR/Parameters.h"
#include "fa/Passes.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::fa {
#define GEN_PASS_DEF_CONVERTTILETOTHREADSPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

namespace {
struct RegisterConverter : TypeConverter {
  explicit RegisterConverter(MLIRContext *context) {
    Type i32 = IntegerType::get(context, 32);
    addConversion([](Type type) -> Type {
      return isFragment(type) ? getRegistersType(type) : type;
    });
    addConversion(
        [this](PendingType type) { return convertType(type.getFragment()); });
    addConversion([=](BufferType) { return i32; });
    addConversion([=](SlabType) { return i32; });
    addConversion([=](ChannelType) { return Cursor::getType(context); });
    addConversion([=](HandoverType, SmallVectorImpl<Type> &parts) {
      parts.append({Cursor::getType(context), i32});
      return success();
    });
    addConversion([=](ViewType) { return i32; });
  }
};
} // namespace

/// Places the buffers, which keep each other aligned, and then the barriers.
/// Returns the bytes used.
static int64_t placeBuffers(gpu::GPUFuncOp kernel, Thread &thread) {
  Allocation memory;
  Thread::Offsets &buffers = thread.bufferOffsets,
                  &barriers = thread.barrierOffsets;
  auto placeAllocs = [&](Allocation::Life life) {
    kernel.walk([&](AllocOp op) {
      if (op.getOverlay() == (life == Allocation::Merge))
        buffers[op] = memory.add(op.getType(), 1, life);
    });
  };
  placeAllocs(Allocation::Always);
  kernel.walk([&](ChannelOp op) {
    buffers[op] = memory.add(op.getType().getBuffer(), op.getType().getSlots(),
                             Allocation::Loop);
  });
  placeAllocs(Allocation::Merge);
  // The strips of a cluster's merge take turns in the same memory.
  int64_t staging = memory.getBytes(Allocation::Merge), most = 0;
  kernel.walk([&](ReduceScatterOp op) {
    buffers[op] = staging;
    most = std::max(most, op.getStagingBytes());
  });
  memory.addBytes(most, Allocation::Merge);

  if (thread.engine) {
    kernel.walk([&](ChannelOp op) {
      barriers[op] = memory.addBytes(2 * op.getType().getSlots() *
                                     CopyEngine::kBarrierBytes);
    });
    kernel.walk([&](HandoverOp op) {
      barriers[op] =
          memory.addBytes(op.getType().getSlabs() * CopyEngine::kBarrierBytes);
    });
  }
  // The roles' copies of a queue share this.
  kernel.walk([&](WorkQueueOp op) {
    barriers[op] = memory.addBytes(WorkQueueOp::kSharedBytes);
    return WalkResult::interrupt();
  });
  kernel.walk(
      [&](ReserveOp op) { buffers[op] = memory.addBytes(sizeof(int32_t)); });
  kernel.walk([&](CutWorkOp op) {
    buffers[op] = memory.addBytes(CutWorkOp::kSharedBytes,
                                  Allocation::getLifeOfCut(thread.engine));
  });
  return memory.getBytes();
}

/// Returns the one op that gives the kernel its roles, or null after a
/// diagnostic if an earlier pass has yet to run.
static RolesOp getRoles(gpu::GPUFuncOp kernel) {
  SmallVector<RolesOp> all;
  kernel.walk([&](RolesOp op) { all.push_back(op); });
  bool hasFetch = kernel.walk([](FetchOp) { return WalkResult::interrupt(); })
                      .wasInterrupted();
  if (all.size() == 1 && !hasFetch &&
      all.front().getBodies().size() == all.front().getWarps().size())
    return all.front();
  kernel.emitOpError("needs one pipelined 'fa_tile.roles'; run "
                     "-convert-fa-to-tile and -fa-tile-pipeline first");
  return {};
}

/// Checks that `op` is for the kind of matrix unit that the target has.
static LogicalResult verifyMatrixUnit(Operation *op, const Target &target) {
  int64_t columns = target.chip.tensorColumns;
  if (auto reserve = dyn_cast<ReserveOp>(op);
      reserve && reserve.getType().getColumns() > columns)
    return op->emitOpError("needs ") << reserve.getType().getColumns()
                                     << " columns of tensor memory, but "
                                     << target.chip.name << " has " << columns;
  if (auto release = dyn_cast<ReleaseOp>(op);
      !columns &&
      ((release && release.getAfterProducts()) ||
       llvm::any_of(op->getOperandTypes(), llvm::IsaPred<SlabType>)))
    return op->emitOpError("is for tensor memory, which ")
           << target.chip.name << " does not have";
  if (!target.unit.getOpaqueProducts() &&
      llvm::any_of(op->getResultTypes(), llvm::IsaPred<SealedType>))
    return op->emitOpError("is for opaque matrices, which ")
           << target.chip.name << " does not have";
  if (auto product = dyn_cast<MmaOp>(op);
      product && product.getTransposedLhs() && !target.pipeline.getCopyEngine())
    return op->emitOpError("has a transposed lhs, which ")
           << target.chip.name << " does not take";
  auto fill = dyn_cast<FillOp>(op);
  if (!target.unit.getRegisterProducts() &&
      (isa<MmaOp, AwaitOp>(op) ||
       (fill &&
        fill.getChannel().getType().getBuffer().getElementBytes() == 1)))
    return op->emitOpError("is for products in registers, which ")
           << target.chip.name << " does not have";
  return success();
}

static bool needsCopyEngine(Operation *op) {
  if (auto roles = dyn_cast<RolesOp>(op))
    return roles.getWarps().size() > 1 || roles.getRegisters().front() != 0;
  if (auto store = dyn_cast<tile::StoreOp>(op))
    return !!store.getStaging();
  if (auto send = dyn_cast<tile::SendOp>(op))
    return isa<BufferType>(send.getPart().getType());
  return isa<FillOp, ReduceScatterOp, AwaitStoresOp>(op);
}

static BufferType getMadeBuffer(Operation *op) {
  if (auto channel = dyn_cast<ChannelOp>(op))
    return channel.getType().getBuffer();
  auto alloc = dyn_cast<AllocOp>(op);
  return alloc ? alloc.getType() : nullptr;
}

static LogicalResult verifyUnits(Operation *op, const Target &target) {
  if (!target.pipeline.getCopyEngine() && needsCopyEngine(op))
    return op->emitOpError("is for a copy engine and its roles, which ")
           << target.chip.name << " does not have";
  if (!target.pipeline.getSignals() &&
      isa<WorkQueueOp, AwaitPeersOp, TellPeersOp, tile::SendOp>(op))
    return op->emitOpError("is for blocks that wait for each other, which ")
           << target.chip.name << " does not have";
  if (BufferType buffer = getMadeBuffer(op);
      buffer && !buffer.getSwizzle() !=
                    !target.unit.getBufferType(buffer.getTile()).getSwizzle())
    return op->emitOpError("needs a buffer ")
           << (buffer.getSwizzle() ? "without" : "with") << " a swizzle on "
           << target.chip.name;
  return verifyMatrixUnit(op, target);
}

/// A relay's loop has no registers for the coordinates that it would share with
/// its first trip, so each use gets its own.
static void separateIotas(WorkQueueOp queue) {
  queue.walk([](IotaOp op) {
    for (OpOperand &use : llvm::make_early_inc_range(op->getUses()))
      if (use.getOwner()->getBlock() != op->getBlock())
        use.set(OpBuilder(use.getOwner()).clone(*op)->getResult(0));
  });
}

static LogicalResult convertKernel(gpu::GPUFuncOp kernel,
                                   const Target &target) {
  if (kernel->hasAttr(kThreadsAttrName))
    return success();
  RolesOp roles = getRoles(kernel);
  auto verify = [&](Operation *op) {
    return WalkResult(verifyUnits(op, target));
  };
  if (!roles || kernel.walk(verify).wasInterrupted())
    return failure();

  const Emitter &emitter = target.backend.getEmitter();
  const Chip &chip = target.chip;
  auto b = IRBuilder::atBlockBegin(kernel.getLoc(), &kernel.front());
  Int id(b,
         arith::IndexCastUIOp::create(
             b, b.getI32Type(), gpu::ThreadIdOp::create(b, gpu::Dimension::x)));
  Thread thread = {chip,
                   emitter,
                   target.pipeline.getCopyEngine(),
                   target.pipeline.getBlockCopies(),
                   target.unit.getRegisterProducts(),
                   target.unit.getTensorMemory(),
                   target.unit.getOpaqueProducts(),
                   target.pipeline.getSignals(),
                   chip.lanes,
                   chip.groupWarps,
                   id % chip.lanes,
                   emitter.uniform(b, id / chip.lanes),
                   emitter.getSharedBase(b)};

  int64_t threads = llvm::sum_of(roles.getWarps()) * chip.lanes;
  int64_t sharedBytes = placeBuffers(kernel, thread);
  if (threads > chip.maxThreads || sharedBytes > chip.getSharedBytes(1))
    return kernel.emitOpError("needs ")
           << threads << " threads and " << sharedBytes
           << " bytes of shared memory, but " << target.chip.name << " has "
           << chip.maxThreads << " and " << chip.getSharedBytes(1);
  kernel->setAttr(kThreadsAttrName, b.getI64IntegerAttr(threads));
  kernel->setAttr(kSharedBytesAttrName, b.getI64IntegerAttr(sharedBytes));
  kernel.setKnownBlockSize(
      ArrayRef<int32_t>{static_cast<int32_t>(threads), 1, 1});
  // What reads memory must wait for the kernel before. The barriers need not.
  b.setInsertionPoint(roles);
  auto cuts = llvm::to_vector(kernel.getOps<CutWorkOp>());
  if (!llvm::all_of(cuts, [&](CutWorkOp op) {
        return llvm::all_of(op->getUsers(), [&](Operation *user) {
          return roles->isAncestor(user);
        });
      }))
    return kernel.emitOpError("may use 'fa.cut_work' only within its roles");
  auto schedule = kernel->getAttrOfType<ScheduleAttr>(kScheduleAttrName);
  int64_t prefetch = schedule ? schedule.getPrefetch() : 0;
  if (prefetch && failed(buildPrefetches(b, roles, thread, prefetch)))
    return failure();
  if (emitter.awaitPreviousKernel(b))
    kernel->setAttr(kStartsEarlyAttrName, b.getUnitAttr());
  if (!prefetch)
    emitter.admitNextKernel(b);
  for (CutWorkOp op : cuts) {
    op->moveBefore(roles);
    lowerCutWork(op, roles, thread, threads / chip.lanes);
  }
  kernel.walk([&](ListTilesOp op) {
    lowerListTiles(op, thread, threads / chip.lanes);
  });
  kernel.walk([&](RankListOp op) { lowerRankList(op, thread); });
  if (!chip.knowsGrid)
    kernel.walk([](gpu::GridDimOp op) {
      IRBuilder here(op.getLoc(), op);
      IRRewriter(here).replaceOpWithNewOp<arith::IndexCastUIOp>(
          op, op.getType(),
          Value(buildFormula(here, Formula::named(kBlocksFormula))));
    });
  if (auto address = kernel->getAttrOfType<StringAttr>(kTimelineAttrName);
      address && thread.engine)
    recordTimeline(roles, thread, address);
  kernel.walk(separateIotas);
  if (failed(lowerWorkQueue(roles, thread)))
    return failure();
  lowerRoles(roles, thread);
  thread.hazards = Hazards(
      kernel, [&](MmaOp op) { return thread.products->isAsynchronous(op); });
  kernel.walk(
      [&](ChannelOp op) { thread.cursors[op] = Cursor::allocate(b, op); });

  MLIRContext *context = kernel.getContext();
  RegisterConverter converter(context);
  ConversionTarget legal(*context);
  legal.markUnknownOpDynamicallyLegal(
      [&](Operation *op) { return converter.isLegal(op); });
  legal.addIllegalDialect<TileDialect>();
  legal.addIllegalOp<LoadRunOp, LookupOp, MergePartsOp, fa::ReadOp, ReadRangeOp,
                     RecordOp, StoreRunOp, AwaitPeersOp, TellPeersOp, LoadSumOp,
                     math::Exp2Op, math::Log2Op>();
  RewritePatternSet patterns(context);
  populateFragmentPatterns(patterns, converter, thread);
  populateMemoryPatterns(patterns, thread);
  populateMergePartsPatterns(patterns, thread);
  populateReadPatterns(patterns, thread);
  populateReadRangePatterns(patterns, thread);
  populateRelayPatterns(patterns, thread);
  populateRunPatterns(patterns, thread);
  populateModifyPatterns(patterns, thread);
  populateConvertPatterns(patterns, thread);
  populateDotPatterns(patterns, thread);
  populateScatterAddPatterns(patterns, thread);
  populateOpaquePatterns(patterns, converter, thread);
  populateReduceScatterPatterns(patterns, thread);
  (thread.engine ? populateSyncPatterns : populateLockstepPatterns)(patterns,
                                                                    thread);
  populateTensorMemoryPatterns(patterns, thread);
  scf::populateSCFStructuralTypeConversionsAndLegality(converter, patterns,
                                                       legal);
  // Folding would make fragments that are not splats.
  ConversionConfig config;
  config.foldingMode = DialectConversionFoldingMode::Never;
  return applyPartialConversion(kernel, legal, std::move(patterns), config);
}

namespace {
struct ConvertTileToThreads
    : fa::impl::ConvertTileToThreadsPassBase<ConvertTileToThreads> {
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, FADialect, math::MathDialect,
                    memref::MemRefDialect, scf::SCFDialect,
                    vector::VectorDialect>();
    for (const Target *target : getTargets())
      target->backend.getDependentDialects(registry);
  }

  void runOnOperation() override {
    if (failed(forEachKernel(getOperation(), convertKernel)))
      signalPassFailure();
  }
};
} // namespace
