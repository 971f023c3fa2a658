//===- FADialect.cpp - The fa dialect, its attributes and types -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/FA/IR/FA.h"

#include "FABytecode.h"

#include "fa/Dialect/FA/IR/Parameters.h"
#include "fa/Support/Text.h"

#include "mlir/AsmParser/AsmParser.h"
#include "mlir/Dialect/GPU/IR/CompilationInterfaces.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

#include <charconv>

using namespace mlir;
using namespace mlir::fa;

#include "fa/Dialect/FA/IR/FADialect.cpp.inc"
#include "fa/Dialect/FA/IR/FAEnums.cpp.inc"
#include "fa/Dialect/FA/IR/FAInterfaces.cpp.inc"
#include "fa/Dialect/FA/IR/FAOpInterfaces.cpp.inc"

/// Reads `async [%a, %b] status`, or any parts of that.
static ParseResult
parseCall(OpAsmParser &parser, UnitAttr &async,
          SmallVectorImpl<OpAsmParser::UnresolvedOperand> &dependencies,
          UnitAttr &status) {
  if (succeeded(parser.parseOptionalKeyword("async")))
    async = parser.getBuilder().getUnitAttr();
  if (parser.parseOperandList(dependencies,
                              OpAsmParser::Delimiter::OptionalSquare))
    return failure();
  if (succeeded(parser.parseOptionalKeyword("status")))
    status = parser.getBuilder().getUnitAttr();
  return success();
}

static void printCall(OpAsmPrinter &printer, Operation *, UnitAttr async,
                      ValueRange dependencies, UnitAttr status) {
  if (async)
    printer << " async";
  if (!dependencies.empty())
    printer << " [" << dependencies << "]";
  if (status)
    printer << " status";
}

/// The results of an `fa.lse_combine` follow from its operands, so only
/// statistics in place of the LSE are spelled out.
static ParseResult parseMerged(OpAsmParser &parser,
                               SmallVectorImpl<Type> &results, TypeRange parts,
                               TypeRange inits, UnitAttr async, UnitAttr status,
                               NamedAttrList &attributes) {
  auto slices = dyn_cast_if_present<IntegerAttr>(attributes.get("slices"));
  if (failed(LseCombineOp::inferTypes(
          parser.getEncodedSourceLoc(parser.getNameLoc()), parts, inits,
          slices ? slices.getValue().trySExtValue().value_or(0) : 1, results)))
    return failure();
  addCallResults(parser.getContext(), !!async, !!status, results);
  if (results.empty() || failed(parser.parseOptionalArrow()))
    return success();
  return parser.parseType(results.back());
}

static void printMerged(OpAsmPrinter &printer, Operation *, TypeRange results,
                        TypeRange, TypeRange, UnitAttr, UnitAttr,
                        DictionaryAttr) {
  if (!results.empty() && isa<RowStatsType>(results.back()))
    printer << " -> " << results.back();
}

namespace mlir::fa {
/// Reads the sizes of an op's operands, in place of upstream's function. Text
/// in the generic form lists only those that the op had when it was written.
template <size_t count>
static LogicalResult
convertFromAttribute(std::array<int32_t, count> &sizes, Attribute listed,
                     function_ref<InFlightDiagnostic()> emitError) {
  auto array = dyn_cast<DenseI32ArrayAttr>(listed);
  sizes.fill(0);
  return mlir::convertFromAttribute(
      MutableArrayRef<int32_t>(sizes).take_front(array ? array.size() : count),
      listed, emitError);
}
} // namespace mlir::fa

#define GET_ATTRDEF_CLASSES
#include "fa/Dialect/FA/IR/FAAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "fa/Dialect/FA/IR/FATypes.cpp.inc"
#define GET_OP_CLASSES
#include "fa/Dialect/FA/IR/FAOps.cpp.inc"

void FADialect::initialize() {
  addInterfaces<FABytecode>();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "fa/Dialect/FA/IR/FAAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "fa/Dialect/FA/IR/FATypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "fa/Dialect/FA/IR/FAOps.cpp.inc"
      >();
  // Objects ask for the interface, but only modules ever use it.
  declarePromisedInterface<gpu::TargetAttrInterface, TargetAttr>();
}

LogicalResult FADialect::verifyOperationAttribute(Operation *op,
                                                  NamedAttribute attr) {
  auto expect = [&](bool holds, StringRef what) -> LogicalResult {
    if (holds)
      return success();
    return op->emitOpError("expects ")
           << attr.getName().strref() << " to be " << what;
  };
  StringRef name = attr.getName();
  Attribute value = attr.getValue();
  if (name == kTargetAttrName || name == kTimelineAttrName)
    return expect(isa<StringAttr>(value), "a string");
  if (name == kScheduleAttrName)
    return expect(isa<ScheduleAttr>(value), "an #fa.schedule");
  if (name == kParametersAttrName)
    return expect(isa<ArrayAttr>(value), "an array");
  if (name == kBindingsAttrName)
    return expect(isa<DictionaryAttr>(value), "a dictionary");
  auto count = dyn_cast<IntegerAttr>(value);
  if (name == kComponentAttrName)
    return expect(count && count.getType().isSignlessInteger(32) &&
                      count.getValue().ult(4),
                  "an i32 from 0 to 3");
  if (name != kThreadsAttrName && name != kSharedBytesAttrName)
    return success();
  return expect(count && count.getType().isSignlessInteger(64) &&
                    count.getValue().isIntN(24) &&
                    (count.getInt() > 0 || name == kSharedBytesAttrName),
                "a count");
}

SmallVector<NamedAttribute> fa::getKernelAttrs(Operation *kernel) {
  return llvm::filter_to_vector(
      kernel->getDiscardableAttrDictionary(), [](NamedAttribute attr) {
        return isa_and_present<FADialect>(attr.getNameDialect());
      });
}

FailureOr<Decimal> Decimal::parse(AsmParser &parser) {
  int64_t whole = 0;
  if (OptionalParseResult result = parser.parseOptionalInteger(whole);
      result.has_value()) {
    if (failed(*result))
      return failure();
    return Decimal(static_cast<double>(whole));
  }
  double number = 0;
  if (parser.parseFloat(number))
    return failure();
  return Decimal(number);
}

std::string Decimal::str() const {
  // MLIR reads no exponent without a point. No double needs as many digits.
  std::array<char, 400> digits;
  auto [end, error] = std::to_chars(digits.begin(), digits.end(), value,
                                    std::chars_format::fixed);
  return {digits.begin(), end};
}

Decimal Decimal::of(Attribute number) {
  if (auto whole = dyn_cast<IntegerAttr>(number))
    return static_cast<double>(whole.getInt());
  return cast<FloatAttr>(number).getValueAsDouble();
}

Attribute Decimal::toAttribute(MLIRContext *context) const {
  Builder b(context);
  if (value == std::trunc(value) && std::abs(value) < 0x1p53)
    return b.getI64IntegerAttr(static_cast<int64_t>(value));
  return b.getF64FloatAttr(value);
}

ScheduleAttr fa::parseSchedule(StringRef text, MLIRContext *context) {
  // No schedule is as long.
  constexpr size_t kMaxCharacters = 2048;
  if (text.size() > kMaxCharacters || findHazard(text))
    return {};
  return dyn_cast_if_present<ScheduleAttr>(parseAttribute(text, context));
}

LogicalResult ScheduleAttr::verify(
    function_ref<InFlightDiagnostic()> emitError, int64_t queries, int64_t keys,
    int64_t groups, int64_t heads, int64_t slices, int64_t bands, bool abreast,
    int64_t residents, int64_t mmaRows, bool openMatrices, bool naive,
    int64_t stages, int64_t queryStages, int64_t convertedStages,
    int64_t scoreStages, int64_t prefetch, bool sharedValues,
    bool queryInRegisters, bool producer, bool correction, bool overlap,
    bool turns, bool lateRescale, bool lateWeights, Decimal rescaleThreshold,
    bool speculate, int64_t polynomial, bool flush, int64_t staging,
    WorkOrder order, Reduction reduce) {
  struct Bounded {
    StringRef name;
    int64_t value, least, most;
  };
  // Only what holds on every target.
  const Bounded fields[] = {{"queries", queries, 1, 1024},
                            {"keys", keys, 1, 1024},
                            {"groups", groups, 1, 32},
                            {"heads", heads, 1, queries},
                            {"slices", slices, 1, 16},
                            {"bands", bands, 1, 16},
                            {"residents", residents, 1, 4},
                            {"mma_rows", mmaRows, 0, 256},
                            {"stages", stages, 1, 16},
                            {"query_stages", queryStages, 1, 16},
                            {"converted_stages", convertedStages, 1, 16},
                            {"score_stages", scoreStages, 1, 2},
                            {"prefetch", prefetch, 0, 64},
                            {"polynomial", polynomial, 0, 100},
                            {"staging", staging, 0, kMaxDepth}};
  for (const Bounded &field : fields)
    if (field.value < field.least || field.value > field.most)
      return emitError() << "schedule has " << field.name << " = "
                         << field.value << ", but it must be from "
                         << field.least << " to " << field.most;
  if (rescaleThreshold < 0 || rescaleThreshold > kMaxF16Threshold)
    return emitError() << "schedule has rescale_threshold = "
                       << rescaleThreshold.str()
                       << ", but it must be from 0 to " << kMaxF16Threshold;
  if (!abreast && queries * slices * bands % groups != 0)
    return emitError() << "schedule has " << queries << " queries, which its "
                       << groups << " groups cannot share equally";
  if (slices > 1 &&
      (naive || staging != 0 || queryInRegisters || keys % slices != 0))
    return emitError()
           << "a schedule with slices is tiled, has staging = 0 and Q in "
              "shared memory, and a multiple of the slices as its keys";
  if (bands > 1 && (naive || staging != 0 || queryInRegisters || slices > 1))
    return emitError()
           << "a schedule with bands is tiled, and has staging = 0, "
              "Q in shared memory and no slices";
  if (abreast &&
      (naive || staging != 0 || queryInRegisters || overlap || speculate ||
       slices * bands > 1 || reduce == Reduction::Cluster))
    return emitError()
           << "a schedule with abreast = true is tiled, has staging = 0, "
              "overlap = false and Q in shared memory, and has no slices, "
              "bands, speculation or clusters";
  if (openMatrices && mmaRows == 0)
    return emitError() << "a schedule with open_matrices has mma_rows";
  if (scoreStages > 1 && !overlap)
    return emitError() << "a schedule with score_stages = 2 has overlap = true";
  if (speculate && rescaleThreshold == 0)
    return emitError()
           << "a schedule that speculates needs a rescale_threshold";
  if (sharedValues && (naive || overlap))
    return emitError()
           << "a schedule with shared_values is tiled, and has overlap = false";
  if (naive && reduce == Reduction::Cluster)
    return emitError()
           << "a naive schedule has no clusters; use reduce = workspace";
  if (order == WorkOrder::Drawn && (naive || prefetch || slices > 1))
    return emitError() << "a schedule with order = drawn is tiled, and has no "
                          "slices or prefetch";
  if (order == WorkOrder::Balanced) {
    if (naive || prefetch || reduce != Reduction::Workspace)
      return emitError() << "a schedule with order = balanced is tiled, and "
                            "has reduce = workspace and no prefetch";
    return success();
  }
  if (reduce != Reduction::None &&
      (staging != 0 || order == WorkOrder::Folded || order == WorkOrder::Drawn))
    return emitError() << "a schedule that splits the keys has "
                          "order = balanced, or else staging = 0 and "
                          "order = linear or hardware";
  return success();
}

/// Returns references to the fields, in the order of the parameters.
static auto tie(auto &f) {
  return std::tie(f.queries, f.keys, f.groups, f.heads, f.slices, f.bands,
                  f.abreast, f.residents, f.mmaRows, f.openMatrices, f.naive,
                  f.stages, f.queryStages, f.convertedStages, f.scoreStages,
                  f.prefetch, f.sharedValues, f.queryInRegisters, f.producer,
                  f.correction, f.overlap, f.turns, f.lateRescale,
                  f.lateWeights, f.rescaleThreshold, f.speculate, f.polynomial,
                  f.flush, f.staging, f.order, f.reduce);
}

ScheduleFields ScheduleFields::of(ScheduleAttr schedule) {
  ScheduleFields fields = {};
  tie(fields) = schedule.getImpl()->getAsKey();
  return fields;
}

ScheduleAttr ScheduleFields::get(MLIRContext *context) const {
  return std::apply(
      [&](auto... fields) { return ScheduleAttr::get(context, fields...); },
      tie(*this));
}

ScheduleAttr ScheduleFields::getIfValid(MLIRContext *context) const {
  auto ignore = [&] {
    InFlightDiagnostic error = emitError(UnknownLoc::get(context));
    error.abandon();
    return error;
  };
  return std::apply(
      [&](auto... fields) {
        return ScheduleAttr::getChecked(ignore, context, fields...);
      },
      tie(*this));
}

LogicalResult
TensorMapAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                      Type element, StringAttr, ArrayAttr sizes,
                      ArrayAttr strides, ArrayAttr box, int64_t) {
  if (!element.isFloat() || box.size() != sizes.size() ||
      strides.size() + 1 != sizes.size() ||
      !llvm::all_of(box, llvm::IsaPred<IntegerAttr>) ||
      !llvm::all_of(llvm::concat<const Attribute>(sizes, strides),
                    llvm::IsaPred<StringAttr>))
    return emitError()
           << "expected floats, and a size, a stride and an integer "
              "box for each dimension";
  return success();
}
