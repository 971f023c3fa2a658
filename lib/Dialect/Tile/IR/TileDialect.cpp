//===- TileDialect.cpp - The fa_tile dialect, attributes and types --------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Dialect/Tile/IR/Tile.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::tile;

#include "fa/Dialect/Tile/IR/TileDialect.cpp.inc"
#include "fa/Dialect/Tile/IR/TileEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "fa/Dialect/Tile/IR/TileAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "fa/Dialect/Tile/IR/TileTypes.cpp.inc"
#define GET_OP_CLASSES
#include "fa/Dialect/Tile/IR/TileOps.cpp.inc"

namespace {
struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;

  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    auto layout = dyn_cast<LayoutAttr>(attr);
    if (!layout)
      return AliasResult::NoAlias;
    os << (layout.getValue().getShape()[kColumnAxis] == 1 ? "rows" : "layout");
    return AliasResult::FinalAlias;
  }

  AliasResult getAlias(Type type, raw_ostream &os) const override {
    if (!isa<BufferType, ChannelType, HandoverType, SealedType>(type))
      return AliasResult::NoAlias;
    os << type.getAbstractType().getName().split('.').second;
    return AliasResult::FinalAlias;
  }
};
} // namespace

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "fa/Dialect/Tile/IR/TileAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "fa/Dialect/Tile/IR/TileTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "fa/Dialect/Tile/IR/TileOps.cpp.inc"
      >();
  addInterfaces<Aliases>();
}

//===----------------------------------------------------------------------===//
// Attributes
//===----------------------------------------------------------------------===//

static ParseResult parseDigits(AsmParser &parser, StringRef name,
                               Digits &digits) {
  constexpr int64_t kMaxCount = 4096;
  auto parseDigit = [&]() -> ParseResult {
    SMLoc loc = parser.getCurrentLocation();
    uint16_t size = 0, rows = 0, columns = 0;
    if (parser.parseInteger(size) || parser.parseStar() ||
        parser.parseLParen() || parser.parseInteger(rows) ||
        parser.parseComma() || parser.parseInteger(columns) ||
        parser.parseRParen())
      return failure();
    digits.push_back({size, {rows, columns}});
    if (size < 2 || digits.getCount() > kMaxCount)
      return parser.emitError(loc, "expected digits of size 2 or more, for ")
             << kMaxCount << " " << name << " at most";
    return success();
  };
  return failure(
      parser.parseKeyword(name) || parser.parseEqual() ||
      parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, parseDigit));
}

static void printDigits(AsmPrinter &printer, StringRef name,
                        const Digits &digits) {
  printer << name << " = [";
  llvm::interleaveComma(digits, printer, [&](const Digit &digit) {
    printer << digit.size << " * (" << digit.step[kRowAxis] << ", "
            << digit.step[kColumnAxis] << ")";
  });
  printer << "]";
}

Attribute LayoutAttr::parse(AsmParser &parser, Type) {
  SMLoc loc = parser.getCurrentLocation();
  Layout layout;
  if (parser.parseLess() ||
      parseDigits(parser, "registers", layout.registers) ||
      parser.parseComma() || parseDigits(parser, "lanes", layout.lanes) ||
      parser.parseComma() || parseDigits(parser, "warps", layout.warps) ||
      parser.parseGreater())
    return {};
  if (!layout.isComplete()) {
    parser.emitError(loc, "layout has digits that overlap or leave gaps");
    return {};
  }
  return get(parser.getContext(), layout);
}

void LayoutAttr::print(AsmPrinter &printer) const {
  printDigits(printer, "<registers", getValue().registers);
  printDigits(printer, ", lanes", getValue().lanes);
  printDigits(printer, ", warps", getValue().warps);
  printer << ">";
}

LogicalResult PlaceAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                int64_t role, int64_t stage, int64_t) {
  if (role < 0 || stage < -16 || stage > 1)
    return emitError() << "expected a role from 0 and a stage from -16 to 1";
  return success();
}

//===----------------------------------------------------------------------===//
// Types
//===----------------------------------------------------------------------===//

LogicalResult BufferType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 RankedTensorType tile, int64_t swizzle,
                                 int64_t banks) {
  if (banks != 128 && banks != 256)
    return emitError() << "expected banks of 128 or 256 bytes";
  if (!llvm::is_contained({0, 16, 32, 64, 128}, swizzle))
    return emitError() << "expected a swizzle of 16, 32, 64 or 128 bytes, or 0";
  if (tile.getRank() != 2 || !tile.hasStaticShape() ||
      !isa<Float8E4M3FNType, BFloat16Type, Float16Type, Float32Type>(
          tile.getElementType()) ||
      tile.getDimSize(kRowAxis) % 8 != 0)
    return emitError() << "expected a tile of floats with a multiple of 8 rows";
  constexpr int64_t kMaxSize = 1 << 14;
  if (llvm::any_of(tile.getShape(),
                   [](int64_t size) { return size < 1 || size > kMaxSize; }))
    return emitError() << "expected from 1 to " << kMaxSize
                       << " rows, and columns";
  if (int64_t bits =
          tile.getDimSize(kColumnAxis) * tile.getElementTypeBitWidth();
      swizzle == 0 && bits % (8 * SwizzledLayout::kChunkBytes) != 0)
    return emitError() << "expected rows of whole 16-byte chunks";
  return success();
}

LogicalResult ChannelType::verify(function_ref<InFlightDiagnostic()> emitError,
                                  int64_t slots, BufferType) {
  if (slots < 1 || slots > 16)
    return emitError() << "expected from 1 to 16 slots";
  return success();
}

LogicalResult SlabType::verify(function_ref<InFlightDiagnostic()> emitError,
                               int64_t columns) {
  if (columns < 1 || columns > 4096)
    return emitError() << "expected from 1 to 4096 columns";
  return success();
}

LogicalResult HandoverType::verify(function_ref<InFlightDiagnostic()> emitError,
                                   int64_t groups, int64_t slots, SlabType) {
  if (std::min(groups, slots) < 1 || std::max(groups, slots) > 16)
    return emitError() << "expected from 1 to 16 groups, and slots";
  return success();
}

bool tile::isFragment(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  auto layout =
      tensor ? dyn_cast_if_present<LayoutAttr>(tensor.getEncoding()) : nullptr;
  return layout && tensor.getElementType().isIntOrFloat() &&
         llvm::equal(tensor.getShape(), layout.getValue().getShape());
}

RankedTensorType tile::getFragmentType(const Layout &layout, Type element) {
  return RankedTensorType::get(layout.getShape(), element,
                               LayoutAttr::get(element.getContext(), layout));
}

const Layout &tile::getLayout(Type fragment) {
  return cast<LayoutAttr>(cast<RankedTensorType>(fragment).getEncoding())
      .getValue();
}

bool tile::holdsRuns(Type fragment) {
  const Layout &layout = getLayout(fragment);
  return layout.getVectorWidth() == layout.registers.getCount();
}

RankedTensorType tile::getTileType(Type type) {
  return TypeSwitch<Type, RankedTensorType>(type)
      .Case<BufferType, ViewType>([](auto held) { return held.getTile(); })
      .Case<PendingType, SealedType>(
          [](auto held) { return held.getFragment(); })
      .Default([](Type fragment) { return cast<RankedTensorType>(fragment); });
}

void tile::runAsWritten(Operation *op) {
  for (StringRef name : {kPlaceAttrName, kWaitPlaceAttrName})
    if (auto place = op->getAttrOfType<PlaceAttr>(name))
      op->setAttr(name,
                  PlaceAttr::get(op->getContext(), place.getRole(), 0, 0));
}
