//===- FABytecode.cpp - The versions of the dialect's bytecode ------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Attributes and types are stored as text. An `FA_StoredOp` stores its own
// attributes and the sizes of its operands by name, so it may gain optional
// ones anywhere in its arguments with no new version. To rename or reorder any,
// or to change what one means, raise `kVersion` and translate the old form in
// `readStored`.

#include "FABytecode.h"

#include "fa/Dialect/FA/IR/FA.h"

#include "mlir/IR/Builders.h"

using namespace mlir;
using namespace mlir::fa;

constexpr uint64_t kVersion = 2;
constexpr StringLiteral kSizesName = "operandSegmentSizes";

namespace {
struct Version : DialectVersion {
  explicit Version(uint64_t number) : number(number) {}
  uint64_t number;
};

/// The properties of an op. Only the operands that it has are listed.
struct Stored {
  NamedAttrList attributes;
  SmallVector<std::pair<StringRef, uint64_t>> operands;
};

/// Version 1 stored properties by position, as ODS does: these attributes, and
/// then the sizes of these operands.
struct Positions {
  SmallVector<StringRef> attributes, operands;
};
} // namespace

void FABytecode::writeVersion(DialectBytecodeWriter &writer) const {
  writer.writeVarInt(kVersion);
}

std::unique_ptr<DialectVersion>
FABytecode::readVersion(DialectBytecodeReader &reader) const {
  uint64_t number = 0;
  if (failed(reader.readVarInt(number)))
    return nullptr;
  if (number >= 1 && number <= kVersion)
    return std::make_unique<Version>(number);
  reader.emitError("the bytecode has version ")
      << number << " of the dialect 'fa', but this fa-mlir reads versions 1 to "
      << kVersion;
  return nullptr;
}

//===----------------------------------------------------------------------===//
// Version 1
//===----------------------------------------------------------------------===//

static Positions getPositions(StringRef op) {
  if (op == LseCombineOp::getOperationName())
    return {{kSizesName, "slices"}, {"parts", "part_lses", "inits"}};
  if (op != AttentionOp::getOperationName())
    return {};
  return {{"alignment", "batch_invariant", "named_mask", kSizesName, "schedule",
           "splits"},
          {"query",     "key",        "value",      "output",    "lse",
           "scale",     "q_offsets",  "kv_offsets", "q_lengths", "kv_lengths",
           "kv_starts", "page_table", "softcap",    "bias",      "alibi_slopes",
           "sinks",     "q_scale",    "k_scale",    "v_scale",   "documents",
           "dense_mask"}};
}

static LogicalResult readByPosition(DialectBytecodeReader &reader,
                                    const Positions &positions,
                                    Stored &stored) {
  // Before this version of MLIR's format, the sizes were an attribute.
  constexpr uint64_t kNativeSizes = 6;
  bool hasNativeSizes = reader.getBytecodeVersion() >= kNativeSizes;
  for (StringRef name : positions.attributes) {
    Attribute value;
    if (failed(name != kSizesName ? reader.readOptionalAttribute(value)
               : hasNativeSizes   ? success()
                                  : reader.readAttribute(value)))
      return failure();
    if (value)
      stored.attributes.set(name, value);
  }
  SmallVector<int32_t> sizes(positions.operands.size());
  if (auto listed = dyn_cast_if_present<DenseI32ArrayAttr>(
          stored.attributes.erase(kSizesName)))
    sizes.assign(listed.asArrayRef());
  else if (failed(reader.readSparseArray(MutableArrayRef(sizes))))
    return failure();
  for (auto [name, size] : llvm::zip(positions.operands, sizes))
    if (size != 0)
      stored.operands.push_back({name, size});
  return success();
}

//===----------------------------------------------------------------------===//
// Version 2
//===----------------------------------------------------------------------===//

static LogicalResult readByName(DialectBytecodeReader &reader, Stored &stored) {
  DictionaryAttr attributes;
  uint64_t count = 0;
  if (failed(reader.readAttribute(attributes)) ||
      failed(reader.readVarInt(count)))
    return failure();
  stored.attributes = attributes;
  for (; count > 0; --count) {
    auto &[name, size] = stored.operands.emplace_back();
    if (failed(reader.readString(name)) || failed(reader.readVarInt(size)))
      return failure();
  }
  return success();
}

template <typename Op>
static void writeStored(DialectBytecodeWriter &writer, Op op) {
  NamedAttrList attributes;
  Op::populateInherentAttrs(op.getContext(), op.getProperties(), attributes);
  attributes.erase(kSizesName);
  writer.writeAttribute(attributes.getDictionary(op.getContext()));
  ArrayRef<int32_t> sizes = op.getProperties().operandSegmentSizes;
  writer.writeVarInt(sizes.size() - llvm::count(sizes, 0));
  for (auto [name, size] : llvm::zip_equal(Op::kOperandNames, sizes)) {
    if (size == 0)
      continue;
    writer.writeOwnedString(name);
    writer.writeVarInt(size);
  }
}

template <typename Op>
static LogicalResult readStored(DialectBytecodeReader &reader,
                                OperationState &state) {
  FailureOr<const DialectVersion *> version =
      reader.getDialectVersion<FADialect>();
  uint64_t number =
      succeeded(version) ? static_cast<const Version *>(*version)->number : 1;
  Stored stored;
  if (failed(number == 1
                 ? readByPosition(reader, getPositions(Op::getOperationName()),
                                  stored)
                 : readByName(reader, stored)))
    return failure();

  auto refuse = [&](StringRef name) {
    return reader.emitError("the bytecode's '")
           << Op::getOperationName() << "' has '" << name
           << "', which this fa-mlir does not know; upgrade it";
  };
  for (NamedAttribute attribute : stored.attributes)
    if (!llvm::is_contained(Op::getAttributeNames(),
                            attribute.getName().strref()))
      return refuse(attribute.getName());
  ArrayRef<StringLiteral> names = Op::kOperandNames;
  SmallVector<int32_t> sizes(names.size());
  for (auto [name, size] : stored.operands) {
    const StringLiteral *found = llvm::find(names, name);
    if (found == names.end())
      return refuse(name);
    sizes[found - names.begin()] = std::min<uint64_t>(size, INT32_MAX);
  }
  Builder b(reader.getContext());
  stored.attributes.set(kSizesName, b.getDenseI32ArrayAttr(sizes));
  return Op::setPropertiesFromAttr(
      state.getOrAddProperties<typename Op::Properties>(),
      stored.attributes.getDictionary(b.getContext()),
      [&] { return reader.emitError(); });
}

#define FA_DEFINE_STORED(Op)                                                   \
  LogicalResult Op::readProperties(DialectBytecodeReader &reader,              \
                                   OperationState &state) {                    \
    return readStored<Op>(reader, state);                                      \
  }                                                                            \
  void Op::writeProperties(DialectBytecodeWriter &writer) {                    \
    writeStored(writer, *this);                                                \
  }

FA_DEFINE_STORED(AppendOp)
FA_DEFINE_STORED(AttentionBackwardOp)
FA_DEFINE_STORED(AttentionOp)
FA_DEFINE_STORED(LseCombineBackwardOp)
FA_DEFINE_STORED(LseCombineOp)
