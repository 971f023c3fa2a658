//===- Parameters.h - What kernels ask the host for -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_PARAMETERS_H
#define FA_DIALECT_FA_IR_PARAMETERS_H

#include "fa/Dialect/FA/IR/FA.h"
#include "fa/Support/Int.h"

#include "llvm/ADT/StringExtras.h"

namespace mlir::fa {

/// Builds the value of a host formula.
inline Int buildFormula(IRBuilder &b, const Formula &formula,
                        unsigned bits = 32) {
  return {b, ParameterOp::create(b, b.getIntegerType(bits),
                                 b.getStringAttr(formula.str()))};
}

/// Builds whether the host finds that `guard` holds.
inline Int buildGuard(IRBuilder &b, const Guard &guard) {
  return buildFormula(b, Formula(guard)) == 1;
}

/// The formulas that describe the tensor of an `fa.argument`.
class HostTensor {
public:
  explicit HostTensor(Value argument)
      : op(argument.getDefiningOp<ArgumentOp>()),
        type(cast<RankedTensorType>(argument.getType())), name(op.getName()) {}

  Dims getDims() const {
    return Dims::get(name, type.getRank()).value_or(Dims());
  }
  int64_t getElementBytes() const { return getBytes(type.getElementType()); }

  bool isContiguous(unsigned dim) const {
    return dim + 1 == type.getRank() && !ArgumentOp(op).getStrided();
  }

  Formula getAddress() const {
    Formula address =
        getWorkspace() ? Formula::address("workspace") + getWorkspaceFormula(0)
                       : Formula::address(name);
    if (auto index = op->getAttrOfType<IntegerAttr>(kComponentAttrName))
      return address + getElementBytes() * index.getValue().getSExtValue();
    return address;
  }

  Formula getSize(unsigned dim) const {
    return getWorkspace() ? getWorkspaceFormula(dim + 1)
                          : Formula::size(name, dim);
  }

  Formula getByteStride(unsigned dim) const {
    Formula stride = getElementBytes();
    if (!getWorkspace())
      return Formula::stride(name, dim) * stride;
    for (unsigned inner = dim + 1; inner + 1 < getWorkspace().size(); ++inner)
      stride = stride * getSize(inner);
    return stride;
  }

  Int buildSize(IRBuilder &b, unsigned dim) const {
    return type.isDynamicDim(dim) ? buildFormula(b, getSize(dim))
                                  : Int::constant(b, type.getDimSize(dim));
  }

  /// Builds the bytes from the start of the tensor to `index` along `dim`.
  Int buildOffset(IRBuilder &b, unsigned dim, Int index) const {
    std::optional<int64_t> known = getKnownStride(dim);
    Int stride = known ? Int::constant(b, *known * getElementBytes(), 64)
                       : buildFormula(b, getByteStride(dim), 64);
    return stride * index.widen();
  }

  /// Builds the address of `index` along the first dimension.
  Int buildAddress(IRBuilder &b, Value index) const {
    Int start = buildFormula(b, getAddress(), 64);
    return start + buildOffset(b, 0, {b, index});
  }

private:
  std::optional<int64_t> getKnownStride(unsigned dim) const {
    if (isContiguous(dim))
      return 1;
    int64_t components = 0;
    if (getWorkspace() && dim + 3 == getWorkspace().size() &&
        op->hasAttr(kComponentAttrName) &&
        llvm::to_integer(cast<StringAttr>(getWorkspace()[dim + 2]), components))
      return components;
    return std::nullopt;
  }

  ArrayAttr getWorkspace() const { return ArgumentOp(op).getWorkspaceAttr(); }
  Formula getWorkspaceFormula(unsigned index) const {
    return Formula::stored(cast<StringAttr>(getWorkspace()[index]));
  }

  ArgumentOp op;
  RankedTensorType type;
  std::string name;
};

} // namespace mlir::fa

#endif // FA_DIALECT_FA_IR_PARAMETERS_H
