//===- Buffers.cpp - The ops on memrefs -----------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/Transforms/Buffers.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/LoopLikeInterface.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace mlir::fa;

/// Builds `op` again on other operands, and moves its regions there.
static Operation *rebuild(OpBuilder &b, Operation *op, ValueRange operands,
                          TypeRange results) {
  Operation *copy = Operation::create(
      op->getLoc(), op->getName(), results, operands,
      op->getDiscardableAttrDictionary(), op->getPropertiesStorage(),
      /*successors=*/{}, op->getNumRegions());
  b.insert(copy);
  for (auto [from, to] : llvm::zip(op->getRegions(), copy->getRegions()))
    to.takeBody(from);
  return copy;
}

static OperandRange getInits(Operation *op) {
  if (auto combine = dyn_cast<LseCombineOp>(op))
    return combine.getInits();
  return cast<DestinationStyleOpInterface>(op).getDpsInits();
}

// From tensors to memrefs

/// Returns the argument of a loop's body that `tensor` is a view of, or null.
static Value getCarried(Value tensor) {
  while (auto result = dyn_cast<OpResult>(tensor)) {
    Operation *op = result.getOwner();
    if (auto writer = dyn_cast<DestinationStyleOpInterface>(op))
      tensor = writer.getTiedOpOperand(result)->get();
    else if (isa<tensor::CastOp, tensor::CollapseShapeOp, tensor::ExpandShapeOp,
                 tensor::ExtractSliceOp, tensor::ReshapeOp>(op))
      tensor = op->getOperand(0);
    else
      return nullptr;
  }
  return isa<LoopLikeOpInterface>(tensor.getParentBlock()->getParentOp())
             ? tensor
             : nullptr;
}

bool fa::sharesCarriedTensor(Value input, Value output) {
  if (!isa<TensorType>(input.getType()) || !isa<TensorType>(output.getType()))
    return false;
  Value carried = getCarried(output);
  return carried && carried == getCarried(input);
}

void fa::copyInputs(OpBuilder &b, ArrayRef<OpOperand *> inputs,
                    ValueRange outputs) {
  DenseMap<Value, Value> copies;
  for (OpOperand *input : inputs) {
    Value tensor = input->get();
    if (llvm::none_of(outputs, [&](Value output) {
          return sharesCarriedTensor(tensor, output);
        }))
      continue;
    Value &copy = copies[tensor];
    if (!copy)
      copy = AllocTensorOp::create(b, tensor.getLoc(),
                                   cast<RankedTensorType>(tensor.getType()),
                                   /*dynamicSizes=*/{}, tensor);
    input->set(copy);
  }
}

namespace {
template <typename Op>
struct BufferizableDescription
    : DstBufferizableOpInterfaceExternalModel<BufferizableDescription<Op>, Op> {
  /// An output is written whole, except for the rows that no sequence owns,
  /// and for what an append leaves as it is.
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const AnalysisState &) const {
    auto attention = dyn_cast<AttentionOp>(op);
    return !cast<DestinationStyleOpInterface>(op).isDpsInit(&operand) ||
           isa<AppendOp>(op) || (attention && attention.getQOffsets());
  }

  /// Such an input is copied below, so that the output can stay in place.
  bool isNotConflicting(Operation *op, OpOperand *read, OpOperand *write,
                        const AnalysisState &) const {
    auto destinations = cast<DestinationStyleOpInterface>(op);
    return read->getOwner() == op && write->getOwner() == op &&
           !destinations.isDpsInit(read) &&
           sharesCarriedTensor(read->get(), write->get());
  }

  LogicalResult resolveConflicts(Operation *op, RewriterBase &rewriter,
                                 const AnalysisState &analysis,
                                 const BufferizationState &state) const {
    if (failed(
            cast<BufferizableOpInterface>(op).resolveTensorOpOperandConflicts(
                rewriter, analysis, state)))
      return failure();
    rewriter.setInsertionPoint(op);
    copyInputs(rewriter,
               cast<DestinationStyleOpInterface>(op).getDpsInputOperands(),
               getInits(op));
    return success();
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    if (getInits(op).empty())
      return op->emitOpError("needs 'outs' to be bufferized");
    SmallVector<Value> operands(op->getOperands());
    for (Value &operand : operands) {
      if (!isa<TensorType>(operand.getType()))
        continue;
      FailureOr<Value> buffer = getBuffer(rewriter, operand, options, state);
      if (failed(buffer))
        return failure();
      operand = *buffer;
    }
    Operation *onBuffers = rebuild(rewriter, op, operands, {});
    replaceOpWithBufferizedValues(rewriter, op, getInits(onBuffers));
    return success();
  }
};

struct BufferizableRead
    : BufferizableOpInterface::ExternalModel<BufferizableRead, ReadOp> {
  bool bufferizesToMemoryRead(Operation *, OpOperand &,
                              const AnalysisState &) const {
    return true;
  }
  bool bufferizesToMemoryWrite(Operation *, OpOperand &,
                               const AnalysisState &) const {
    return false;
  }
  AliasingValueList getAliasingValues(Operation *, OpOperand &,
                                      const AnalysisState &) const {
    return {};
  }

  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    OpOperand &tensor = cast<ReadOp>(op).getTensorMutable();
    FailureOr<Value> buffer = getBuffer(rewriter, tensor.get(), options, state);
    if (succeeded(buffer))
      rewriter.modifyOpInPlace(op, [&] { tensor.set(*buffer); });
    return buffer;
  }
};
} // namespace

void fa::registerBufferizableOpInterfaceExternalModels(
    DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, FADialect *) {
    AppendOp::attachInterface<BufferizableDescription<AppendOp>>(*context);
    AttentionBackwardOp::attachInterface<
        BufferizableDescription<AttentionBackwardOp>>(*context);
    AttentionOp::attachInterface<BufferizableDescription<AttentionOp>>(
        *context);
    LseCombineBackwardOp::attachInterface<
        BufferizableDescription<LseCombineBackwardOp>>(*context);
    LseCombineOp::attachInterface<BufferizableDescription<LseCombineOp>>(
        *context);
    ReadOp::attachInterface<BufferizableRead>(*context);
  });
}

// And back

DescriptionOpInterface fa::separateFromCall(DescriptionOpInterface op) {
  size_t count = cast<gpu::AsyncOpInterface>(*op).getAsyncDependencies().size();
  if (count == 0 && !op->hasAttr("async") && !op->hasAttr("status"))
    return op;
  OpBuilder b(op);
  Operation *plain = rebuild(b, op, op->getOperands(), {});
  TypeSwitch<Operation *>(plain)
      .Case<AppendOp, AttentionBackwardOp, AttentionOp, LseCombineBackwardOp,
            LseCombineOp>([](auto call) {
        call.getAsyncDependenciesMutable().clear();
        call.setAsync(false);
        call.setStatus(false);
      });
  return cast<DescriptionOpInterface>(plain);
}

void fa::replaceWithBlockingOps(Operation *call, Operation *first,
                                Value status) {
  ImplicitLocOpBuilder b(call->getLoc(), first);
  auto tokens = llvm::filter_to_vector(call->getOperands(), [](Value operand) {
    return isa<gpu::AsyncTokenType>(operand.getType());
  });
  if (!tokens.empty())
    gpu::WaitOp::create(b, Type(), tokens);
  b.setInsertionPoint(call);
  if (Value result = findResult<IntegerType>(call))
    result.replaceAllUsesWith(status ? status
                                     : arith::ConstantIntOp::create(b, 0, 32));
  if (Value token = findResult<gpu::AsyncTokenType>(call))
    token.replaceAllUsesWith(
        gpu::WaitOp::create(b, token.getType(), ValueRange()).getAsyncToken());
  call->erase();
}

DescriptionOpInterface fa::viewAsTensors(DescriptionOpInterface op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> buffers(getInits(op));
  DenseMap<Value, Value> views;
  op->walk([&](Operation *user) {
    for (OpOperand &use : user->getOpOperands()) {
      Value buffer = use.get();
      if (!isa<MemRefType>(buffer.getType()) ||
          (user != op && !isa<ReadOp>(user)))
        continue;
      Value &view = views[buffer];
      if (!view)
        view = ToTensorOp::create(b, getTensorType(buffer.getType()), buffer,
                                  /*restrict=*/true,
                                  llvm::is_contained(buffers, buffer));
      use.set(view);
    }
  });
  if (op->getNumResults() != 0)
    return op;

  Operation *onTensors =
      rebuild(b, op, op->getOperands(), getInits(op).getTypes());
  for (auto [result, buffer] : llvm::zip(onTensors->getResults(), buffers))
    MaterializeInDestinationOp::create(b, Type(), result, buffer,
                                       /*restrict=*/false, /*writable=*/true);
  op.erase();
  return cast<DescriptionOpInterface>(onTensors);
}

/// Returns the memref that `value` is a view of, or else `value`.
static Value getViewed(Value value) {
  auto view = value.getDefiningOp<ToTensorOp>();
  return view ? Value(view.getBuffer()) : value;
}

bool fa::isViewOfBuffers(DescriptionOpInterface op) {
  Operation *next = op;
  for (auto [result, init] : llvm::zip(op->getResults(), getInits(op))) {
    next = next->getNextNode();
    auto write = dyn_cast_if_present<MaterializeInDestinationOp>(next);
    if (!write || write.getSource() != result || !result.hasOneUse() ||
        write.getDest() != getViewed(init))
      return false;
  }
  SmallVector<NamedOperand> all = op.getNamedOperands();
  return llvm::none_of(all, [&](const NamedOperand &operand) {
    return isa<TensorType>(getViewed(operand.value).getType());
  });
}

DispatchOp fa::removeTensorViews(DispatchOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  auto onBuffers =
      DispatchOp::create(b, TypeRange(), op.getEntry(),
                         llvm::map_to_vector(op.getArguments(), getViewed));
  SetVector<Operation *> views;
  for (Value argument : op.getArguments())
    if (auto view = argument.getDefiningOp<ToTensorOp>())
      views.insert(view);
  for (Operation *write : llvm::to_vector(op->getUsers()))
    write->erase();
  op.erase();
  for (Operation *view : views)
    if (view->use_empty())
      view->erase();
  return onBuffers;
}
