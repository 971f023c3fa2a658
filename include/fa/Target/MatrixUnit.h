//===- MatrixUnit.h - What multiplies tiles -------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_TARGET_MATRIXUNIT_H
#define FA_TARGET_MATRIXUNIT_H

#include "fa/Dialect/Tile/IR/Tile.h"
#include "fa/Target/Chip.h"
#include "fa/Target/Problem.h"

namespace mlir::fa {

class OpaqueProducts;
class RegisterProducts;
class TensorMemory;
struct Target;

inline int64_t roundUp(int64_t size, int64_t step) {
  return llvm::divideCeilSigned(size, step) * step;
}

/// The columns of the tiles of Q and K, and of V and O.
struct TileDepths {
  int64_t keys, values;
};

/// Room for latent attention, the deepest that models use.
constexpr TileDepths kLatentDepths = {576, 512};

/// The layouts of an `fa.add_product` that is made as its transpose: the
/// values' transpose times the weights.
struct PartLayouts {
  Layout product;
  /// That of the values' transpose, unless the unit reads it from their buffer.
  std::optional<Layout> values = {};
};

/// The shapes and layouts that a family of matrix instructions takes. Its
/// methods are for tiled schedules.
class MatrixUnit {
public:
  virtual ~MatrixUnit() = default;

  /// Returns why only the naive schedule can serve `problem`, or nothing.
  virtual std::optional<std::string>
  whyNotTiled(const Problem &problem) const = 0;
  /// Checks a schedule against the instructions and the registers.
  virtual LogicalResult verify(const Target &target, ScheduleAttr schedule,
                               const Problem &problem,
                               EmitError emitError) const = 0;

  /// Returns what the keys of a step are a multiple of.
  virtual int64_t getKeyStep(ScheduleAttr schedule,
                             const Problem &problem) const = 0;
  /// Pads the depths to what the instructions take.
  virtual TileDepths getTileDepths(ScheduleAttr schedule,
                                   const Problem &problem) const = 0;
  /// Returns the type in which queries of `input` are multiplied.
  virtual Type getOperandType(Type input) const { return input; }
  /// Returns whether tiles of FP8 must be rewritten in shared memory first.
  virtual bool needsConverter(ScheduleAttr schedule,
                              const Problem &problem) const {
    return false;
  }

  /// Returns the layout of a product, or of its left operand, which has the
  /// schedule's stacked rows and `columns` of type `element`.
  virtual Layout getProductLayout(ScheduleAttr schedule, int64_t columns,
                                  Type element) const = 0;
  /// Returns the same for a schedule with `abreast`, on keys of type `cache`.
  /// The last digit of the warps shares out the columns.
  virtual Layout getAbreastLayout(ScheduleAttr schedule, int64_t columns,
                                  Type cache) const {
    llvm_unreachable("only the unit of a chip that goes abreast is asked");
  }
  /// Returns the layout of Q in registers.
  virtual Layout getQueryLayout(ScheduleAttr schedule, int64_t columns,
                                Type element) const {
    return getProductLayout(schedule, columns, element);
  }
  /// Returns whether an `fa.add_product` is made as its transpose, since a step
  /// has too few rows for the instructions.
  virtual bool transposesParts() const { return false; }
  /// If so, returns the layouts for sums of `columns`, if it has any.
  virtual std::optional<PartLayouts>
  getPartLayouts(ScheduleAttr schedule, int64_t columns, Type element) const {
    return std::nullopt;
  }
  virtual tile::BufferType getBufferType(RankedTensorType tile) const = 0;

  /// Return the instructions, which are of one of these two kinds.
  virtual const RegisterProducts *getRegisterProducts() const {
    return nullptr;
  }
  virtual const TensorMemory *getTensorMemory() const { return nullptr; }
  /// Returns those that schedules with `mma_rows` use instead, if any.
  virtual const OpaqueProducts *getOpaqueProducts() const { return nullptr; }
};

/// Returns why a unit that is fed in chunks of 16 bytes, and takes tiles up to
/// `most` deep, cannot serve `problem`, or nothing.
std::optional<std::string>
whyNotInChunks(const Chip &chip, const Problem &problem, TileDepths most);

} // namespace mlir::fa

#endif // FA_TARGET_MATRIXUNIT_H
