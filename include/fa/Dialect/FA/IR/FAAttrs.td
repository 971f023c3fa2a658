//===- FAAttrs.td - Attributes and types of the fa dialect ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FAATTRS_TD
#define FA_DIALECT_FA_IR_FAATTRS_TD

include "fa/Dialect/FA/IR/FADialect.td"

class FA_Attr<string name, string attrMnemonic, list<Trait> traits = []>
    : AttrDef<FA_Dialect, name, traits> {
  let mnemonic = attrMnemonic;
}

def FA_AlignmentAttr : I32EnumAttr<"Alignment", "the first query's position", [
    I32EnumAttrCase<"BottomRight", 0, "bottom_right">,
    I32EnumAttrCase<"TopLeft", 1, "top_left">]> {
  let cppNamespace = "::mlir::fa";
}

def FA_IndexKindAttr : I32EnumAttr<"IndexKind", "a row, a length or an offset", [
    I32EnumAttrCase<"Row", 0, "row">,
    I32EnumAttrCase<"QLength", 1, "q_length">,
    I32EnumAttrCase<"KvLength", 2, "kv_length">,
    I32EnumAttrCase<"QOffset", 3, "q_offset">,
    I32EnumAttrCase<"KvOffset", 4, "kv_offset">]> {
  let cppNamespace = "::mlir::fa";
}

def FA_WorkOrder : I32Enum<"WorkOrder", "the order of the query tiles", [
    I32EnumCase<"Linear", 0, "linear">,
    I32EnumCase<"Folded", 1, "folded">,
    I32EnumCase<"Hardware", 2, "hardware">,
    I32EnumCase<"Balanced", 3, "balanced">,
    I32EnumCase<"Drawn", 4, "drawn">]> {
  let cppNamespace = "::mlir::fa";
}

def FA_Reduction : I32Enum<"Reduction", "where partitions of the keys meet", [
    I32EnumCase<"None", 0, "none">,
    I32EnumCase<"Cluster", 1, "cluster">,
    I32EnumCase<"Workspace", 2, "workspace">]> {
  let cppNamespace = "::mlir::fa";
}

def FA_MaskAttrInterface : AttrInterface<"MaskAttrInterface"> {
  let cppNamespace = "::mlir::fa";
  let description = "A named mask: shorthand for a mask region.";
  let methods = [
    InterfaceMethod<"Builds the condition on the arguments of `mask`, the block "
      "of an `fa.attention`'s mask region.", "::mlir::Value", "buildCondition",
      (ins "::mlir::ImplicitLocOpBuilder &":$b, "::mlir::Block &":$mask)>
  ];
}

def FA_DescriptionOpInterface : OpInterface<"DescriptionOpInterface"> {
  let cppNamespace = "::mlir::fa";
  let description = "An op on tensors that compiles to an entry of a bundle.";
  let methods = [
    InterfaceMethod<"Returns the operands, in order, with the names that "
      "bundles use.", "::llvm::SmallVector<NamedOperand>", "getNamedOperands">,
    InterfaceMethod<"Returns the pairs of sizes that must agree.",
      "::llvm::SmallVector<SizeRule>", "getSizeRules">
  ];
}

class FA_Getters<string type, list<string> names> {
  list<InterfaceMethod> methods =
      !foreach(name, names, InterfaceMethod<"", type, "get" # name>);
}

def FA_AttentionOpInterface
    : OpInterface<"AttentionOpInterface", [FA_DescriptionOpInterface]> {
  let cppNamespace = "::mlir::fa";
  let description = [{
    What `fa.attention` and `fa.attention_backward` both say: where the
    sequences are, which keys are visible, and how they are scored. The named
    operands of both start with Q, K, V, O and the LSE.
  }];
  let methods = !listconcat(
    FA_Getters<"::mlir::TypedValue<::mlir::ShapedType>", [
      "Query", "Key", "Value", "Output", "Lse", "QOffsets", "KvOffsets",
      "QLengths", "KvLengths", "KvStarts", "PageTable", "Bias", "AlibiSlopes",
      "Sinks", "Documents", "DenseMask", "Seed"]>.methods,
    FA_Getters<"::mlir::Value",
      ["Scale", "Softcap", "QScale", "KScale", "VScale", "Dropout"]>.methods,
    FA_Getters<"::mlir::Region &", ["Mask", "Score"]>.methods,
    FA_Getters<"bool", ["LengthsBeforeAppend"]>.methods,
    FA_Getters<"::std::optional<Alignment>", ["Alignment"]>.methods,
    FA_Getters<"MaskAttrInterface", ["NamedMaskAttr"]>.methods,
    [InterfaceMethod<"", "::mlir::Attribute", "removeNamedMaskAttr">]);
  let extraSharedClassDeclaration = [{
    int64_t getDepth() { return $_op.getQuery().getType().getShape().back(); }
    int64_t getValueDepth() {
      return $_op.getValue().getType().getShape().back();
    }
    Type getInputType() { return $_op.getQuery().getType().getElementType(); }
    Type getKeyType() { return $_op.getKey().getType().getElementType(); }
    Type getOutputType() { return $_op.getOutput().getType().getElementType(); }
    bool hasStats() { return holdsStats($_op.getLse(), $_op.getQuery()); }
  }];
}

class FA_Mask<string name, string attrMnemonic, string condition>
    : FA_Attr<name, attrMnemonic,
              [DeclareAttrInterfaceMethods<FA_MaskAttrInterface>]> {
  let summary = "The mask " # condition;
}

class FA_SizedMask<string name, string attrMnemonic, string condition>
    : FA_Mask<name, attrMnemonic, condition> {
  let parameters = (ins "int32_t":$size);
  let assemblyFormat = "`<` $size `>`";
}

class FA_JoinedMask<string name, string attrMnemonic, string condition>
    : FA_Mask<name, attrMnemonic, condition> {
  let parameters = (ins ArrayRefParameter<"::mlir::fa::MaskAttrInterface">
    :$parts);
  let assemblyFormat = "`<` $parts `>`";
  let genVerifyDecl = 1;
}

def FA_CausalAttr : FA_Mask<"Causal", "causal", "`j <= i`">;
def FA_WindowAttr : FA_Mask<"Window", "window",
    "`i - left <= j <= i + right`, of which either side may be left out"> {
  let parameters = (ins OptionalParameter<"std::optional<int32_t>">:$left,
                        OptionalParameter<"std::optional<int32_t>">:$right);
  let assemblyFormat = "`<` struct(params) `>`";
}
def FA_ChunkedAttr : FA_SizedMask<"Chunked", "chunked",
    "`floor(i / size) == floor(j / size)`"> {
  let genVerifyDecl = 1;
}
def FA_PrefixAttr : FA_SizedMask<"Prefix", "prefix", "`j < size`">;
def FA_DocumentsAttr : FA_Mask<"Documents", "documents",
    "`documents[b, i] == documents[b, j]`"> {
  let description = [{
    The operand `documents` is `[batch, kv_len]` or `[kv_len]`, or `[total_kv]`
    with `kv_offsets`.
  }];
}
def FA_DenseAttr : FA_Mask<"Dense", "dense",
    "`dense_mask[b, h, row, j]`, with broadcasting">;
def FA_AndAttr : FA_JoinedMask<"And", "and", "that all its parts agree on">;
def FA_OrAttr : FA_JoinedMask<"Or", "or", "that shows what any part shows">;
def FA_NotAttr : FA_Mask<"Not", "not", "that shows what its part hides"> {
  let parameters = (ins "::mlir::fa::MaskAttrInterface":$part);
  let assemblyFormat = "`<` $part `>`";
  let genVerifyDecl = 1;
}

class FA_Count<string default, string doc>
    : DefaultValuedParameter<"int64_t", default, doc>;
class FA_Switch<string default, string doc>
    : DefaultValuedParameter<"bool", default, doc>;
class FA_Decimal<string default, string doc>
    : DefaultValuedParameter<"Decimal", default, doc> {
  let parser = "Decimal::parse($_parser)";
  let printer = "$_printer << $_self.str()";
}

def FA_DecimalAttr
    : Attr<Or<[I64Attr.predicate, F32Attr.predicate, F64Attr.predicate]>,
           "integer or float attribute"> {
  let storageType = "::mlir::Attribute";
  let returnType = "double";
  let convertFromStorage = "::mlir::fa::Decimal::of($_self)";
  let constBuilderCall =
      "::mlir::fa::Decimal($0).toAttribute($_builder.getContext())";
}

def FA_ScheduleAttr : FA_Attr<"Schedule", "schedule"> {
  let summary = "How a kernel computes attention";
  let description = [{
    A schedule changes speed and rounding, never the meaning. Each target
    proposes its own and checks any other against its resources.

    ```mlir
    #fa.schedule<queries = 128, keys = 128, groups = 2, order = folded>
    ```
  }];
  let parameters = (ins
    AttrOrTypeParameter<"int64_t", "query rows in a tile">:$queries,
    AttrOrTypeParameter<"int64_t", "keys in a step of the key loop">:$keys,
    AttrOrTypeParameter<"int64_t",
      "softmax warp groups that share the rows of a tile">:$groups,
    FA_Count<"1", "query heads of one key head that share the rows of a tile "
      "(default 1)">:$heads,
    FA_Count<"1", "slices of a step's keys, each taken for the same rows by "
      "warps or groups of its own (default 1)">:$slices,
    FA_Count<"1", "bands of O's columns, each taken for the same rows by "
      "groups of its own (default 1)">:$bands,
    FA_Switch<"false", "give all groups the same rows, or all warps if those "
      "are fewer than a group's, and each a share of a step's keys and of O's "
      "columns (default false)">:$abreast,
    FA_Count<"1", "blocks that share a processor (default 1)">:$residents,
    FA_Count<"0", "rows of the matrix instruction's result, on a target that "
      "has a choice (default 0, for its usual one; on Vulkan, for none)">:$mma_rows,
    FA_Switch<"false", "on Vulkan, reach a cooperative matrix's elements in "
      "registers, for devices whose layout is known (default false)">
      :$open_matrices,
    FA_Switch<"false", "use no matrix unit and no shared memory, but one warp "
      "a row and one lane a key (default false)">:$naive,
    FA_Count<"2", "buffers for K, and for V (default 2)">:$stages,
    FA_Count<"1", "buffers for Q (default 1)">:$query_stages,
    FA_Count<"2", "buffers for an FP8 K or V that is widened or transposed "
      "(default 2)">:$converted_stages,
    FA_Count<"1", "places in tensor memory for each group's scores; with 2, "
      "the next scores are computed beside the softmax (default 1)">
      :$score_stages,
    FA_Count<"0", "steps of the key loop whose K and V a block brings into the "
      "cache while the kernel before it still runs (default 0)">:$prefetch,
    FA_Switch<"false", "serve only calls whose V is the first columns of K, "
      "and load the two as one (default false)">:$shared_values,
    FA_Switch<"false", "hold Q in registers during the key loop "
      "(default false)">:$query_in_registers,
    FA_Switch<"true", "give the loads a role of their own (default true)">
      :$producer,
    FA_Switch<"false", "give the rescale of an O in tensor memory a role of its "
      "own (default false)">:$correction,
    FA_Switch<"true", "run a step's softmax beside the previous step's second "
      "product (default true)">:$overlap,
    FA_Switch<"true", "make the groups take turns on the matrix unit "
      "(default true)">:$turns,
    FA_Switch<"false", "with `overlap`, rescale O while the next first product "
      "runs (default false)">:$late_rescale,
    FA_Switch<"false", "with `overlap`, run only the maxima beside the second "
      "product, and the weights beside the work that follows it "
      "(default false)">:$late_weights,
    FA_Decimal<"0", "log2 of the growth of a row's maximum that is let pass "
      "without a rescale, which may have a fraction (default 0)">:$rescale_threshold,
    FA_Switch<"false", "with a threshold, weigh by the old maxima first, and "
      "look for new ones only if a weight is too large (default false)">
      :$speculate,
    FA_Count<"0", "percent of the weights whose exp2 is a polynomial "
      "(default 0)">:$polynomial,
    FA_Switch<"false", "add each step's second product to O outside the matrix "
      "unit, which sums FP8 with few bits (default false)">:$flush,
    FA_Count<"64", "columns of O that pass through shared memory at a time; "
      "0 stores from registers (default 64)">:$staging,
    DefaultValuedParameter<"WorkOrder", "WorkOrder::Linear",
      "`folded` pairs a head's last query tile with its first, and so on, "
      "which evens out a triangular mask; `hardware` gives each tile a block, "
      "which starts when a processor is free; `balanced` gives each block an "
      "equal run of the steps that the real lengths and the mask leave, with "
      "`reduce = workspace`; `drawn` gives each tile "
      "to the first block that is free (default `linear`)">:$order,
    DefaultValuedParameter<"Reduction", "Reduction::None",
      "split the keys among blocks, and merge them within a `cluster` or "
      "through the `workspace` (default `none`)">:$reduce
  );
  let extraClassDeclaration = [{
    /// Returns how many slices or bands there are, and the rows of a tile in
    /// which they lie on top of each other.
    int64_t getStack() const { return getSlices() * getBands(); }
    int64_t getStackedRows() const { return getQueries() * getStack(); }
    /// Returns how many consecutive queries a tile holds.
    int64_t getPositions() const { return getQueries() / getHeads(); }
    bool isBalanced() const { return getOrder() == WorkOrder::Balanced; }
    /// Returns whether each tile has a block of its own. The blocks of a
    /// cluster meet only once.
    bool hasBlockPerTile() const {
      return getReduce() == Reduction::Cluster ||
             getOrder() == WorkOrder::Hardware;
    }
    /// Returns whether a block can take only one work item, because its merges
    /// overwrite its buffers.
    bool takesOneItem() const {
      return getReduce() == Reduction::Cluster ||
             (hasBlockPerTile() && getSlices() > 1);
    }
  }];
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

def FA_TensorMapAttr : FA_Attr<"TensorMap", "tensor_map"> {
  let summary = "(internal) A tensor's descriptor for a copy engine";
  let description = [{
    The address, the sizes and the strides in bytes are formulas. Dimensions
    run from the innermost, which has no stride.
  }];
  let parameters = (ins "::mlir::Type":$element, "::mlir::StringAttr":$address,
    "::mlir::ArrayAttr":$sizes, "::mlir::ArrayAttr":$strides,
    "::mlir::ArrayAttr":$box, "int64_t":$swizzle);
  let genVerifyDecl = 1;
  let assemblyFormat = "`<` struct(params) `>`";
}

def FA_TargetAttr : FA_Attr<"Target", "target"> {
  let summary = "(internal) The target of a `gpu.object`, where MLIR has none";
  let parameters = (ins "::mlir::StringAttr":$target_name);
  let assemblyFormat = "`<` $target_name `>`";
}

def FA_SequenceType : TypeDef<FA_Dialect, "Sequence"> {
  let mnemonic = "sequence";
  let summary = "rows of one sequence, wherever they are stored";
}

def FA_RowStatsType : TypeDef<FA_Dialect, "RowStats"> {
  let mnemonic = "row_stats";
  let summary = "running maximum and sum of each row";
  let description = [{
    With an unnormalised O, this is a partial result. The type is opaque
    because a sum may stay spread over a row's threads until it is needed.
  }];
  let parameters = (ins "int64_t":$rows);
  let assemblyFormat = "`<` $rows `>`";
}

#endif // FA_DIALECT_FA_IR_FAATTRS_TD
