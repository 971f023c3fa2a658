//===- Tables.cpp - Constant tensors that follow from their indices -------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Tables.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::fa::raising;

/// Gives the bits of an element, by its place in row-major order.
using Reader = function_ref<APInt(int64_t)>;

/// Matches integers that are linear in their indices.
static std::optional<Table> matchIota(ShapedType type, Reader read) {
  if (!type.getElementType().isInteger(32) &&
      !type.getElementType().isInteger(64))
    return std::nullopt;
  // In 32 bits, nothing below can overflow.
  auto get = [&](int64_t place) -> int64_t {
    return read(place).truncSSat(32).getSExtValue();
  };
  Table table{.base = get(0)};
  SmallVector<int64_t> steps = computeStrides(type.getShape());
  for (auto [size, step] : llvm::zip(type.getShape(), steps))
    table.strides.push_back(size == 1 ? 0 : get(step) - table.base);
  for (int64_t place : llvm::seq(type.getNumElements()))
    if (read(place).getSExtValue() !=
        table.base + linearize(delinearize(place, steps), table.strides))
      return std::nullopt;
  return table;
}

/// Matches a matrix of at most three bands along its diagonal.
static std::optional<Table> matchBands(ShapedType type, Reader read) {
  Table table;
  SmallVector<int64_t, 2> sizes;
  for (int64_t size : type.getShape()) {
    table.strides.push_back(size == 1 ? 0 : sizes.empty() ? -1 : 1);
    if (size != 1)
      sizes.push_back(size);
  }
  if (sizes.size() != 2)
    return std::nullopt;
  int64_t rows = sizes[0], columns = sizes[1];
  for (int64_t place = columns; place < rows * columns; ++place)
    if (place % columns != 0 && read(place) != read(place - columns - 1))
      return std::nullopt;

  Type element = type.getElementType();
  auto real = dyn_cast<FloatType>(element);
  for (int64_t diagonal : llvm::seq(1 - rows, columns)) {
    APInt bits = read(diagonal < 0 ? -diagonal * columns : diagonal);
    TypedAttr value =
        real ? TypedAttr(FloatAttr::get(
                   element, APFloat(real.getFloatSemantics(), bits)))
             : IntegerAttr::get(element, bits);
    if (!table.runs.empty() && table.runs.back().value == value)
      continue;
    if (table.runs.size() == 3)
      return std::nullopt;
    table.runs.push_back({diagonal, value});
  }
  return table;
}

static std::optional<Table> match(ShapedType type, Reader read) {
  std::optional<Table> iota = matchIota(type, read);
  return iota ? iota : matchBands(type, read);
}

static std::optional<Table> match(ElementsAttr constant) {
  ShapedType type = constant.getShapedType();
  if (!type.getElementType().isIntOrFloat() || constant.empty())
    return std::nullopt;
  if (auto floats = dyn_cast<DenseFPElementsAttr>(constant))
    return match(type, [&](int64_t place) {
      return (*(floats.begin() + place)).bitcastToAPInt();
    });
  if (auto integers = dyn_cast<DenseIntElementsAttr>(constant))
    return match(type,
                 [&](int64_t place) { return *(integers.begin() + place); });

  auto resource = dyn_cast<DenseResourceElementsAttr>(constant);
  unsigned bits = type.getElementTypeBitWidth();
  int64_t bytes = llvm::divideCeil(bits, 8);
  if (!resource || bytes > 8 ||
      std::ssize(resource.getData()) != bytes * type.getNumElements())
    return std::nullopt;
  return match(type, [&, data = resource.getData()](int64_t place) {
    uint64_t word = 0;
    std::memcpy(&word, &data[place * bytes], bytes);
    return APInt(64, word).trunc(bits);
  });
}

std::optional<Table> Tables::find(Value tensor) {
  ElementsAttr constant;
  if (!matchPattern(tensor, m_Constant(&constant)))
    return std::nullopt;
  auto [entry, isNew] = known.try_emplace(constant);
  if (isNew)
    entry->second = match(constant);
  return entry->second;
}
