//===- Entry.cpp - From an op to an entry ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/Transforms/Entry.h"

#include "fa/Dialect/FA/Transforms/Buffers.h"

#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fa;
using llvm::formatv;

SmallVector<NamedOperand> fa::getEntryArguments(DescriptionOpInterface op) {
  SmallVector<NamedOperand> arguments = op.getNamedOperands();
  llvm::erase_if(arguments, [&](const NamedOperand &argument) {
    return isConstantScalar(argument.value);
  });
  return arguments;
}

Formula fa::getRowCount(const NamedOperand &tensor) {
  Formula rows = Formula::size(tensor.name, 0) * Formula::size(tensor.name, 1);
  return tensor.getDims().batch ? rows * Formula::size(tensor.name, 2) : rows;
}

Formula fa::getRowCount(DescriptionOpInterface op) {
  // The first operand has the form of the output.
  return getRowCount(
      NamedOperand{isa<LseCombineBackwardOp>(op) ? "out_grad" : "out",
                   op.getNamedOperands().front().value});
}

Formula fa::getElementCount(const NamedOperand &tensor) {
  Formula count = 1;
  for (int64_t dim : llvm::seq(tensor.getType().getRank()))
    count = count * Formula::size(tensor.name, dim);
  return count;
}

/// Returns a name that every assembler accepts. The user's is only a label.
static std::string getSymbolStem(StringRef label) {
  std::string stem = "fa_";
  for (char c : label.take_front(64))
    stem += llvm::isAlnum(c) ? c : '_';
  return stem;
}

void fa::require(ImplicitLocOpBuilder &b, const Guard &condition,
                 const Twine &message) {
  RequireOp::create(b, condition.str(), message.str());
}

void fa::requireAtMost(ImplicitLocOpBuilder &b, const Twine &what,
                       const Formula &count, int64_t limit) {
  require(b, count <= limit,
          what + " " + count.inMessage() + ", but the limit is " +
              Twine(limit));
}

static void requireNumbers(ImplicitLocOpBuilder &b, AttentionOpInterface op) {
  for (const NamedOperand &argument : getEntryArguments(op)) {
    const std::string &name = argument.name;
    if (!argument.value.getType().isF32() ||
        StringRef(name).starts_with("capture"))
      continue;
    require(b, Guard::named(name + ".finite"), name + " must be finite");
    if (name == "softcap")
      require(b, Guard::named("softcap.positive"),
              "softcap must be positive and normal; for no cap, compile the op "
              "without one");
    if (name == "dropout")
      require(b, Guard::named("dropout.fraction"),
              "dropout must be from 0 to 1");
  }
}

/// A tensor that is too small would be read as zeros. The host knows the
/// lengths only where all sequences have the same.
static void requireSpans(ImplicitLocOpBuilder &b, AttentionOpInterface op) {
  SmallVector<NamedOperand> operands = op.getNamedOperands();
  const NamedOperand &q = operands[0], &k = operands[1];
  using Count = std::optional<Formula>;
  auto getLength = [](const NamedOperand &operand, bool isKnown) {
    return isKnown ? Formula::size(operand.name, operand.getDims().row)
                   : Count();
  };
  bool hasKeyLength = !op.getKvOffsets() && !op.getKvLengths();
  const std::pair<StringRef, Count> axes[] = {
      {"sequences", getBatchSize(op).getFormula()},
      {"heads", Formula::size(q.name, q.getDims().head)},
      {"queries", getLength(q, !op.getQOffsets() && !op.getQLengths())},
      {"keys", getLength(k, hasKeyLength)}};
  for (const NamedOperand &operand : operands) {
    auto span = [&](unsigned dim, StringRef what, const Count &count,
                    bool broadcasts) {
      if (!count)
        return;
      Formula size = Formula::size(operand.name, dim);
      require(b, broadcasts ? size >= *count || size == 1 : size >= *count,
              formatv("{0} has size {1} in dimension {2}, but must span the "
                      "{3} {4}{5}",
                      operand.name, size.inMessage(), dim, count->inMessage(),
                      what, broadcasts ? " or be 1" : ""));
    };
    if (operand.name == "bias" || operand.name == "dense_mask")
      for (auto [dim, axis] : llvm::enumerate(
               ArrayRef(axes).take_back(operand.getType().getRank())))
        span(dim, axis.first, axis.second, /*broadcasts=*/true);
    if (operand.name == "documents")
      span(operand.getType().getRank() - 1, "keys",
           getLength(k, !op.getKvLengths()), /*broadcasts=*/false);
  }
}

static void requireOffsets(ImplicitLocOpBuilder &b) {
  require(b, Formula::size("q_offsets", 0) > 0,
          "q_offsets needs at least one entry");
}

static void buildRequirements(ImplicitLocOpBuilder &b,
                              AttentionOpInterface op) {
  SmallVector<NamedOperand> operands = op.getNamedOperands();
  const NamedOperand &q = operands[0], &k = operands[1];
  Formula heads = Formula::size(q.name, q.getDims().head),
          keyHeads = Formula::size(k.name, k.getDims().head);
  require(
      b, heads % max(keyHeads, 1) == 0 && keyHeads > 0,
      formatv("q has {0} heads, which is not a multiple of the {1} heads of k",
              heads.inMessage(), keyHeads.inMessage()));
  for (const NamedOperand &operand : {q, k})
    requireAtMost(b, operand.name + " has length",
                  Formula::size(operand.name, operand.getDims().row),
                  kMaxLength);
  if (op.getPageTable()) {
    requireAtMost(b, "page_table spans length",
                  Formula::size("page_table", 1) * Formula::size("k", kRowDim),
                  kMaxLength);
    requireAtMost(b, "k has a page count of", Formula::size("k", kBatchDim),
                  kMaxItems);
  }
  Formula rows = getRowCount(op);
  if (op.getQOffsets()) {
    requireOffsets(b);
    rows = (Formula::size("q", 0) + Formula::size("q_offsets", 0)) * heads;
  }
  auto forward = dyn_cast<AttentionOp>(*op);
  uint64_t splits = forward ? forward.getSplits().value_or(1) : 1;
  requireAtMost(b, "the rows of q over all heads number", rows,
                kMaxItems / static_cast<int64_t>(splits));
  if (auto backward = dyn_cast<AttentionBackwardOp>(*op)) {
    requireAtMost(b, "the rows of k over all heads number",
                  op.getKvOffsets() ? (Formula::size("k", 0) +
                                       Formula::size("kv_offsets", 0)) *
                                          keyHeads
                                    : getRowCount(k),
                  kMaxItems);
    // Kernels number them in an i32.
    constexpr int64_t kMaxElements = 2'000'000'000;
    for (const NamedOperand &gradient : backward.getFurtherGradients())
      requireAtMost(b, "the elements of " + gradient.name + " number",
                    getElementCount(gradient), kMaxElements);
  }
  requireNumbers(b, op);
  requireSpans(b, op);
}

static void buildRequirements(ImplicitLocOpBuilder &b, AppendOp op) {
  for (const NamedOperand &argument : getEntryArguments(op)) {
    const std::string &name = argument.name;
    if (argument.value.getType().isF32())
      require(
          b, Guard::named(name + ".finite") && Guard::named(name + ".positive"),
          name + " must be positive and normal");
    if (llvm::is_contained({"k", "q"}, name))
      requireAtMost(b, "the rows of " + name + " over all heads number",
                    getRowCount(argument), kMaxLength);
  }
  Formula batch = getBatchSize(op).getFormula(),
          pages = Formula::size("k_cache", kBatchDim),
          pageSize = Formula::size("k_cache", kRowDim);
  if (op.getQOffsets())
    requireOffsets(b);
  if (op.getKvLengths())
    requireAtMost(b, "the sequences number", batch, kMaxLength);
  if (op.getRotaryCos()) {
    Formula positions = Formula::size("rotary_cos", 0);
    require(b, positions > 0, "rotary_cos needs at least one row");
    requireAtMost(b, "rotary_cos has length", positions, kMaxItems);
  }
  requireAtMost(b, "k_cache has a page count of", pages, kMaxItems);
  if (op.getSlots())
    return requireAtMost(b, "k_cache has a slot count of", pages * pageSize,
                         kMaxItems);
  requireAtMost(b, "k_cache has length", pageSize, kMaxLength);
  if (op.getPageTable())
    requireAtMost(b, "page_table spans length",
                  Formula::size("page_table", 1) * pageSize, kMaxLength);
  else if (!op.getCacheBatchIdx())
    require(b, pages >= batch,
            formatv("k_cache has {0} sequences, but the batch has {1}; say "
                    "where each is with cache_batch_idx or a page_table",
                    pages.inMessage(), batch.inMessage()));
}

static void buildRequirements(ImplicitLocOpBuilder &b,
                              DescriptionOpInterface op) {
  auto attention = dyn_cast<AttentionOpInterface>(*op);
  for (const auto &[what, lhs, rhs] : op.getSizeRules())
    if (what != "depth")
      require(b, lhs.getFormula() == rhs.getFormula(),
              formatv("{0} has {1} {2}, but {3} has {4}", lhs.operand.name,
                      what, lhs.getFormula().inMessage(), rhs.operand.name,
                      rhs.getFormula().inMessage()));
  if (attention)
    buildRequirements(b, attention);
  else if (auto append = dyn_cast<AppendOp>(*op))
    buildRequirements(b, append);
  else
    requireAtMost(b, "the rows of out over all heads number", getRowCount(op),
                  kMaxItems);
}

/// Returns when a call has nothing to compute.
static Guard getEmptyGuard(DescriptionOpInterface op) {
  SmallVector<NamedOperand> operands = op.getNamedOperands();
  Formula work = getRowCount(op);
  // Rows that no sequence owns have a gradient too.
  if (auto backward = dyn_cast<AttentionBackwardOp>(*op))
    return backward.getFurtherGradients().empty()
               ? work + getRowCount(operands[1]) == 0
               : !Guard();
  if (auto append = dyn_cast<AppendOp>(*op)) {
    work = getRowCount(operands.front());
    if (append.getQuery())
      work = work + getRowCount(NamedOperand{"q", append.getQuery()});
    if (append.getKvLengthsOut())
      work = work + Formula::size("kv_lengths_out", 0);
  }
  bool hasOffsets = llvm::any_of(operands, [](const NamedOperand &operand) {
    return operand.name == "q_offsets";
  });
  return hasOffsets ? work == 0 || Formula::size("q_offsets", 0) == 1
                    : work == 0;
}

static StringRef getLabel(Operation *op) {
  auto function = op->getParentOfType<FunctionOpInterface>();
  return function ? function.getName() : "attention";
}

EntryOp fa::createEntry(Location loc, StringRef label,
                        ArrayRef<NamedOperand> arguments, StringRef target,
                        SymbolTable &symbols) {
  ImplicitLocOpBuilder b(loc, loc.getContext());
  auto entry = EntryOp::create(b, getSymbolStem(label), label, target,
                               /*note=*/StringAttr());
  symbols.insert(entry);
  b.createBlock(&entry.getRegion());
  for (const NamedOperand &argument : arguments)
    DeclareOp::create(b, argument.name, argument.value.getType(),
                      argument.isOutput, argument.isStrided);
  return entry;
}

EntryOp fa::createEntry(DescriptionOpInterface op, StringRef target,
                        SymbolTable &symbols) {
  EntryOp entry = createEntry(op.getLoc(), getLabel(op), getEntryArguments(op),
                              target, symbols);
  auto b = ImplicitLocOpBuilder::atBlockEnd(op.getLoc(), entry.getBody());
  buildRequirements(b, op);
  buildEmptyPlan(b, getEmptyGuard(op));
  return entry;
}

void fa::buildEmptyPlan(ImplicitLocOpBuilder &b, const Guard &guard) {
  PlanOp::create(b, "empty", guard.str()).getRegion().emplaceBlock();
}

PlanOp fa::appendPlan(EntryOp entry, StringRef name, const Guard &guard,
                      StringRef warning, const KernelLaunch &launch) {
  auto b = ImplicitLocOpBuilder::atBlockEnd(entry.getLoc(), entry.getBody());
  auto plan = PlanOp::create(b, name, guard.str());
  if (!warning.empty())
    plan.setWarning(warning);
  b.createBlock(&plan.getRegion());
  fa::LaunchOp::create(b, launch.kernel, launch.blocks.str());
  return plan;
}

static DispatchOp replaceWithDispatch(DescriptionOpInterface op,
                                      EntryOp entry) {
  bool onBuffers = isViewOfBuffers(op);
  ImplicitLocOpBuilder b(op.getLoc(), op);
  SmallVector<Value> arguments = llvm::map_to_vector(
      getEntryArguments(op), [](const NamedOperand &a) { return a.value; });
  auto dispatch = DispatchOp::create(b, op->getResultTypes(),
                                     entry.getSymName(), arguments);
  op->replaceAllUsesWith(dispatch);
  op.erase();
  return onBuffers ? removeTensorViews(dispatch) : dispatch;
}

/// Replaces both with a dispatch that has the tokens and the status of `call`.
static void joinWithCall(DispatchOp plain, gpu::AsyncOpInterface call) {
  ImplicitLocOpBuilder b(call.getLoc(), call);
  SmallVector<Value> inputs(plain.getArguments());
  llvm::append_range(inputs, call.getAsyncDependencies());
  call->replaceAllUsesWith(
      DispatchOp::create(b, call->getResultTypes(), plain.getEntry(), inputs));
  call.erase();
  plain.erase();
}

/// Returns all that the kernels of `op` depend on: its text, after a line for
/// each outer value that has its type, or the value itself if that is built in.
static std::string getIdentity(Operation *op) {
  SetVector<Value> outer(llvm::from_range, op->getOperands());
  getUsedValuesDefinedAbove(op->getRegions(), outer);
  OwningOpRef<ModuleOp> alone = ModuleOp::create(op->getLoc());
  auto b = ImplicitLocOpBuilder::atBlockEnd(op->getLoc(), alone->getBody());
  IRMapping mapping;
  for (Value value : outer) {
    if (isConstantScalar(value))
      b.clone(*value.getDefiningOp(), mapping);
    else
      mapping.map(value, UnrealizedConversionCastOp::create(b, value.getType(),
                                                            ValueRange())
                             .getResult(0));
  }
  b.clone(*op, mapping);
  std::string text;
  llvm::raw_string_ostream os(text);
  alone->print(os,
               OpPrintingFlags().printGenericOpForm().enableDebugInfo(false));
  return text;
}

static EntryOp copyFor(Operation *op, EntryOp entry, SymbolTable &symbols) {
  EntryOp copy = entry.clone();
  copy->setLoc(op->getLoc());
  copy.setLabel(getLabel(op));
  copy.setSymName(getSymbolStem(getLabel(op)));
  symbols.insert(copy);
  return copy;
}

LogicalResult
fa::replaceWithDispatches(ArrayRef<DescriptionOpInterface> ops,
                          SymbolTable &symbols,
                          function_ref<EntryOp(DescriptionOpInterface)> build) {
  llvm::StringMap<EntryOp> built;
  for (DescriptionOpInterface op : ops) {
    if (SymbolTable::getNearestSymbolTable(op) != symbols.getOp())
      return op.emitOpError("is in a nested module; compile that by itself");
    if (auto combine = dyn_cast<LseCombineOp>(*op);
        combine && combine.getInits().empty())
      return op.emitOpError("needs 'outs' outside a kernel");
    auto call = cast<gpu::AsyncOpInterface>(*op);
    op = separateFromCall(op);
    bool isPlain = op == call.getOperation();
    op = viewAsTensors(op);
    EntryOp &first = built[getIdentity(op)];
    bool isNew = !first;
    if (isNew)
      first = build(op);
    if (!first)
      return failure();
    DispatchOp dispatch =
        replaceWithDispatch(op, isNew ? first : copyFor(op, first, symbols));
    if (!isPlain)
      joinWithCall(dispatch, call);
  }
  return success();
}
