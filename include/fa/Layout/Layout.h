//===- Layout.h - Who holds which element ---------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_LAYOUT_LAYOUT_H
#define FA_LAYOUT_LAYOUT_H

// A thread's register is named by three numbers: its index among the thread's
// registers, the lane and the warp. A layout writes each in mixed radix and
// says how far each digit moves in the tile. The accumulator of a 64x24 WGMMA:
//
//   registers = [2 * (0, 1), 2 * (8, 0), 3 * (0, 8)]
//   lanes     = [4 * (0, 2), 8 * (1, 0)]
//   warps     = [4 * (16, 0)]
//
// Register 7 has the digits (1, 1, 1), least significant first, and moves by
// (8, 9). Lane 6 has (2, 1) and moves by (1, 4). So in warp 2 they hold the
// element in row 8 + 1 + 32 and column 9 + 4.
//
// A digit that moves by (0, 0) tells apart holders of the same element.

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/Hashing.h"
#include "llvm/ADT/SmallVector.h"

#include <array>
#include <cstdint>
#include <optional>

namespace mlir::fa {

/// A row and a column.
using Point = std::array<int64_t, 2>;
constexpr unsigned kRowAxis = 0, kColumnAxis = 1;

struct Digit {
  int64_t size;
  Point step;

  bool operator==(const Digit &) const = default;
};

/// The digits of one index, least significant first.
class Digits : public llvm::SmallVector<Digit, 4> {
public:
  Digits() = default;
  /// Leaves out the digits of size 1.
  Digits(std::initializer_list<Digit> digits);

  /// Returns the number of values of the index.
  int64_t getCount() const;
  /// Returns how far `index` moves in the tile.
  Point locate(int64_t index) const;
  /// Returns the first index that moves by `point`.
  std::optional<int64_t> find(Point point) const;
};

struct Layout {
  Digits registers, lanes, warps;

  bool operator==(const Layout &) const = default;

  Point getShape() const;
  /// Returns whether every element of a tile has a holder, and no thread holds
  /// one twice.
  bool isComplete() const;

  /// Returns the layout of a reduction along `axis`, in which every thread
  /// that contributed to an element holds it.
  Layout reduce(unsigned axis) const;
  /// Returns the layout after each thread has reduced its own registers along
  /// `axis`: there is an element for each lane that the axis is spread over.
  Layout reduceRegisters(unsigned axis) const;
  /// Returns the XOR masks of the butterfly exchanges that reduce `axis` over
  /// the lanes, or nothing if the axis crosses warps or an odd lane digit.
  std::optional<llvm::SmallVector<int64_t>> getButterflies(unsigned axis) const;

  /// Returns the layout in which the same registers hold the transposed tile.
  Layout transpose() const;
  /// Returns the layout of a tile of `rows` rows, in which the threads that
  /// held a later run of as many rows hold a later run of columns.
  Layout fold(int64_t rows) const;
  /// For threads that each hold one run of consecutive columns: returns the
  /// layout in which the runs are `width` long.
  Layout resizeRuns(int64_t width) const;

  /// Returns how many consecutive registers hold consecutive columns.
  int64_t getVectorWidth() const;
  /// Returns the length of the runs of consecutive rows that one warp holds.
  int64_t getWarpRows() const;
};

llvm::hash_code hash_value(const Digit &digit);
llvm::hash_code hash_value(const Layout &layout);

/// A tile in shared memory. It is cut into panels that are `panelBytes` wide,
/// each stored row by row. The 16-byte chunks of a row are permuted, so that a
/// column of chunks is spread over all banks. Or else they stay in order, and a
/// spare chunk follows each row.
struct SwizzledLayout {
  static constexpr int64_t kChunkBytes = 16;

  int64_t rows, panelBytes;
  /// The width of all banks together.
  int64_t bankBytes = 128;
  bool isPadded = false;

  int64_t getPitch() const { return panelBytes + (isPadded ? kChunkBytes : 0); }
  int64_t getPanelStride() const { return rows * getPitch(); }

  /// Returns where byte `byte` of row `row` is. `T` is a number, or builds IR.
  template <typename T>
  T getOffset(T row, T byte) const {
    if (isPadded)
      return row * getPitch() + byte;
    T twist = row / (bankBytes / panelBytes) % (panelBytes / kChunkBytes);
    return byte / panelBytes * getPanelStride() + row * panelBytes +
           ((byte % panelBytes) ^ (twist * kChunkBytes));
  }
};

} // namespace mlir::fa

#endif // FA_LAYOUT_LAYOUT_H
