//===- Copies.cpp - Plans that work on copies of the tensors --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Copies.h"

#include "../Common/StandIns.h"
#include "QueryTile.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fa;

SmallVector<Formula, 0> Copy::getSizes() const {
  SmallVector<Formula, 0> sizes;
  for (int64_t dim : llvm::seq(type.getRank() - 1))
    sizes.push_back(Formula::size(tensor.name, dim));
  sizes.push_back(type.getShape().back());
  return sizes;
}

/// A call may use little of a pool of pages, and the pool most of the memory.
/// So a larger copy is not made.
constexpr int64_t kMostPoolGiB = 1;

namespace {
/// What is copied: the operands that are not of the kernels' types, those and
/// all whose alignment is not to matter, or the same but for pools of pages.
enum class Extent : uint8_t { Needed, Any, NoPools };

/// A tensor that tiled kernels read or write in chunks.
struct Operand {
  NamedOperand given;
  OpOperand *use;
  /// The type that the kernels take.
  RankedTensorType type;
  /// Whether they read the tensor itself, and whether its pieces.
  bool isUsedWhole, isSplit;
};

/// The copies that some calls need, and where they lie.
class Copies {
public:
  Copies(const PlanSite &site, AttentionOpInterface op,
         ArrayRef<Operand> operands, Extent extent);

  size_t size() const { return inputs.size() + outputs.size(); }
  /// Makes each of `plans` work on the copies, and serve only the calls that
  /// need no others.
  void apply(ArrayRef<PlanOp> plans) const;

private:
  void add(const Operand &operand, RankedTensorType type, int64_t count);
  Formula getEnd() const;
  DictionaryAttr getBindings() const;

  const PlanSite &site;
  AttentionOpInterface op;
  SmallVector<Copy, 0> inputs, outputs;
  Guard guard;
  /// For the rows of Q and of K: their number, and the bytes of each so far.
  std::array<Formula, 2> rows;
  std::array<int64_t, 2> rowBytes = {};
};
} // namespace

static bool hasKeys(const NamedOperand &tensor) {
  return tensor.name.starts_with("k") || tensor.name.starts_with("v");
}

Copies::Copies(const PlanSite &site, AttentionOpInterface op,
               ArrayRef<Operand> operands, Extent extent)
    : site(site), op(op),
      rows{getRowCount(operands[0].given), getRowCount(operands[1].given)} {
  for (const Operand &each : operands) {
    bool isPool = op.getPageTable() && hasKeys(each.given);
    if (isPool && extent == Extent::NoPools)
      continue;
    if (each.isSplit)
      add(each,
          RankedTensorType(each.type).clone(BFloat16Type::get(op.getContext())),
          kF32Pieces);
    if (!each.isUsedWhole)
      continue;
    if (each.type != each.given.getType() ||
        (extent != Extent::Needed && !isPool && canCopy(op, each.given.value)))
      add(each, each.type, 1);
    else
      guard &= site.target.pipeline.getCopyGuard(each.given.name, each.type);
  }
  if (rowBytes[1])
    guard &= rows[1] <= (op.getPageTable() ? (kMostPoolGiB << 30) / rowBytes[1]
                                           : kMaxItems);
}

void Copies::add(const Operand &operand, RankedTensorType type, int64_t count) {
  Copy &copy = (operand.given.isOutput ? outputs : inputs)
                   .emplace_back(operand.given, type);
  while (std::ssize(copy.offsets) < count) {
    copy.offsets.push_back(getEnd());
    rowBytes[hasKeys(operand.given)] +=
        type.getShape().back() * getBytes(type.getElementType());
  }
}

Formula Copies::getEnd() const {
  // So each copy starts with a line of the cache.
  constexpr int64_t kRows = 16;
  return ceilDiv(rows[0], kRows) * (kRows * rowBytes[0]) +
         ceilDiv(rows[1], kRows) * (kRows * rowBytes[1]);
}

/// What the kernels take for the workspace comes after the copies.
DictionaryAttr Copies::getBindings() const {
  Builder b(site.entry);
  NamedAttrList bindings;
  auto bind = [&](const Formula &name, const Formula &value) {
    bindings.set(name.str(), b.getStringAttr(value.str()));
  };
  Formula workspace = Formula::address("workspace");
  bind(workspace, workspace + getEnd());
  for (const Copy &copy : llvm::concat<const Copy>(inputs, outputs)) {
    SmallVector<Formula, 0> sizes = copy.getSizes();
    for (auto [index, offset] : llvm::enumerate(copy.offsets)) {
      std::string name = copy.getName(static_cast<int64_t>(index));
      bind(Formula::address(name), workspace + offset);
      for (auto [dim, size] : llvm::enumerate(sizes)) {
        if (size.str() != Formula::size(name, dim).str())
          bind(Formula::size(name, dim), size);
        if (dim + 1 < sizes.size())
          bind(Formula::stride(name, dim),
               llvm::product_of(ArrayRef(sizes).drop_front(dim + 2),
                                sizes[dim + 1]));
      }
    }
  }
  return bindings.getDictionary(b.getContext());
}

void Copies::apply(ArrayRef<PlanOp> plans) const {
  for (PlanOp plan : plans)
    plan.setGuard((Guard::stored(plan.getGuard()) && guard).str());
  if (size() == 0)
    return;
  DictionaryAttr bindings = getBindings();
  for (PlanOp plan : plans) {
    plan.setWorkspace((getEnd() + Formula::stored(plan.getWorkspace())).str());
    for (auto launch : plan.getOps<fa::LaunchOp>()) {
      NamedAttrList all(
          launch->getAttrOfType<DictionaryAttr>(kBindingsAttrName));
      all.append(bindings);
      launch->setAttr(kBindingsAttrName, all.getDictionary(plan.getContext()));
    }
  }
  for (ArrayRef<Copy> copies : {ArrayRef(inputs), ArrayRef(outputs)}) {
    if (copies.empty())
      continue;
    KernelLaunch launch = addCopyKernel(site, op, copies);
    for (PlanOp plan : plans) {
      auto b = copies.front().tensor.isOutput
                   ? IRBuilder::atBlockEnd(plan.getLoc(), plan.getBody())
                   : IRBuilder::atBlockBegin(plan.getLoc(), plan.getBody());
      fa::LaunchOp::create(b, launch.kernel, launch.blocks.str());
    }
  }
}

static SmallVector<Operand, 0> getOperands(AttentionOpInterface op,
                                           const Problem &problem) {
  auto backward = dyn_cast<AttentionBackwardOp>(*op);
  SmallVector<Operand, 0> operands;
  auto add = [&](StringRef name, OpOperand &use, int64_t depth,
                 Type factor = {}) {
    NamedOperand given = {
        name.str(), use.get(),
        cast<DestinationStyleOpInterface>(*op).isDpsInit(&use)};
    SmallVector<int64_t> shape(given.getType().getShape());
    shape.back() = depth;
    bool isSplit = factor && problem.pieces > 1;
    auto type = RankedTensorType::get(
        shape, factor && !isSplit ? factor : given.getType().getElementType());
    // The backward pass has kernels with no products too.
    operands.push_back({given, &use, type, backward || !isSplit, isSplit});
  };
  TypeSwitch<Operation *>(op).Case<AttentionOp, AttentionBackwardOp>(
      [&](auto pass) {
        add("q", pass.getQueryMutable(), problem.depth,
            problem.widensQueries ? problem.cache : problem.input);
        add("k", pass.getKeyMutable(), problem.depth, problem.cache);
        add("v", pass.getValueMutable(), problem.valueDepth, problem.cache);
        add("out", pass.getOutputMutable(), problem.valueDepth);
      });
  if (backward) {
    add("out_grad", backward.getOutputGradMutable(), problem.valueDepth,
        problem.input);
    add("q_grad", backward.getQueryGradMutable(), problem.depth);
    add("k_grad", backward.getKeyGradMutable(), problem.depth);
    add("v_grad", backward.getValueGradMutable(), problem.valueDepth);
  }
  return operands;
}

/// Keeps the default scale from following a depth that is padded.
static void pinScale(AttentionOpInterface op) {
  IRBuilder b(op.getLoc(), op);
  TypeSwitch<Operation *>(op).Case<AttentionOp, AttentionBackwardOp>(
      [&](auto pass) {
        pass.getScaleMutable().assign(buildDefaultScale(b, op));
      });
}

/// Calls `body` while `op` has stand-ins of the kernels' types for `operands`.
static void withKernelTypes(AttentionOpInterface op, ArrayRef<Operand> operands,
                            function_ref<void()> body) {
  IRBuilder b(op.getLoc(), op);
  for (const Operand &each : operands)
    if (each.type != each.given.getType())
      each.use->set(
          UnrealizedConversionCastOp::create(b, each.type, each.given.value)
              .getResult(0));
  body();
  for (const Operand &each : operands) {
    Value standIn = each.use->get();
    each.use->set(each.given.value);
    if (standIn != each.given.value)
      standIn.getDefiningOp()->erase();
  }
}

/// Gives `plans` kernels of their own, which read K and V as they are.
static void readPoolsInPlace(const PlanSite &site, AttentionOpInterface op,
                             ArrayRef<PlanOp> plans) {
  auto mark = [&](SequenceOp sequence) {
    auto tensor = sequence.getTensor().getDefiningOp<ArgumentOp>();
    Value given = tensor.getName() == "k" ? op.getKey() : op.getValue();
    if (sequence.getPageTable())
      tensor->setAttr(kGivenAttrName, TypeAttr::get(given.getType()));
  };
  auto readsPages = [](SequenceOp sequence) {
    return sequence.getPageTable() ? WalkResult::interrupt()
                                   : WalkResult::advance();
  };
  for (PlanOp plan : plans) {
    for (auto launch : plan.getOps<fa::LaunchOp>()) {
      auto module = site.symbols.lookup<gpu::GPUModuleOp>(launch.getKernel());
      if (!module.walk(readsPages).wasInterrupted())
        continue;
      module = module.clone();
      module.setName((module.getName() + "_in_place").str());
      StringAttr name = site.symbols.insert(module);
      module.walk([&](gpu::GPUFuncOp kernel) { kernel.setName(name); });
      module.walk(mark);
      launch.setKernel(name);
    }
  }
}

std::string fa::addTiledPlans(const PlanSite &site, AttentionOpInterface op,
                              const Problem &problem,
                              function_ref<void()> addPlans) {
  if (problem.depth != op.getDepth() && !op.getScale())
    pinScale(op);
  SmallVector<Operand, 0> operands = getOperands(op, problem);
  Block *body = EntryOp(site.entry).getBody();
  Operation *last = &body->back();
  withKernelTypes(op, operands, addPlans);

  SmallVector<PlanOp> plans;
  while ((last = last->getNextNode()))
    plans.push_back(cast<PlanOp>(last));
  auto cloneAll = [&](ArrayRef<PlanOp> originals) {
    return llvm::map_to_vector(originals, [&](PlanOp plan) {
      return cast<PlanOp>(OpBuilder::atBlockEnd(body).clone(*plan));
    });
  };
  Copies needed(site, op, operands, Extent::Needed),
      any(site, op, operands, Extent::Any);
  if (any.size() > needed.size())
    any.apply(cloneAll(plans));
  if (op.getPageTable()) {
    Copies others(site, op, operands, Extent::NoPools);
    // Few pools are misaligned, so those do with the plan that serves any call.
    SmallVector<PlanOp> twins =
        cloneAll(any.size() > others.size() ? plans : ArrayRef(plans.back()));
    readPoolsInPlace(site, op, twins);
    others.apply(twins);
  }
  needed.apply(plans);

  if (!llvm::all_of(operands, [&](const Operand &each) {
        return canCopy(op, each.given.value);
      }))
    return "a tensor that a mask or a score function reads too has an address "
           "or a stride that is negative or not a multiple of 16 bytes; pass a "
           "contiguous copy";
  return "k has too many rows to copy; pass it contiguous, in 16 bits and with "
         "a depth that is a multiple of 8";
}
