//===- FA.h - The fa dialect ----------------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_DIALECT_FA_IR_FA_H
#define FA_DIALECT_FA_IR_FA_H

#include "fa/Support/Formula.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::fa {

/// Returns the last result of `op` that has such a type, or null.
template <typename Type>
Value findResult(Operation *op) {
  for (Value result : llvm::reverse(op->getResults()))
    if (isa<Type>(result.getType()))
      return result;
  return nullptr;
}

/// Appends the results that `status` and `async` ask for.
void addCallResults(MLIRContext *context, bool isAsync, bool hasStatus,
                    SmallVectorImpl<Type> &types);
LogicalResult verifyCall(Operation *op, bool isAsync, bool hasStatus,
                         ValueRange dependencies);

/// Of the ops that become calls of the runtime.
template <typename Op>
struct CallTrait : OpTrait::TraitBase<Op, CallTrait> {
  static LogicalResult verifyRegionTrait(Operation *op) {
    auto call = cast<Op>(op);
    return verifyCall(op, call.getAsync(), call.getStatus(),
                      call.getAsyncDependencies());
  }
};

/// The dimensions of dense Q, K, V and O.
constexpr unsigned kBatchDim = 0, kRowDim = 1, kHeadDim = 2, kDepthDim = 3;
/// Those of a dense LSE that are elsewhere.
constexpr unsigned kLseHeadDim = 1, kLseRowDim = 2;

/// A tensor like the LSE, but with several numbers along a last dimension. No
/// user's tensor has this name.
constexpr StringLiteral kNumbersName = "lse.numbers";

/// The dimensions of a tensor in any form. A ragged one has no batch, and LSE
/// no depth. The pages of a pool are its batch.
struct Dims {
  std::optional<unsigned> batch;
  unsigned row, head;
  std::optional<unsigned> depth;

  /// Returns nothing if no tensor of that name has that rank.
  static std::optional<Dims> get(StringRef name, int64_t rank);
};

constexpr int64_t kMaxDepth = 2048;
/// Leaves room in an `i32` for sums and small multiples of positions.
constexpr int64_t kMaxLength = int64_t{1} << 27;

/// The greatest `rescale_threshold` that keeps weights within f16.
constexpr int64_t kMaxF16Threshold = 15;

/// An LSE is that of an op's own keys alone, unless it is above theirs by this
/// share of its size, or of 1. That leaves room for the rounding of both.
constexpr double kOwnLseMargin = 0x1p-19;

/// On a `gpu.module`, the name of its target.
constexpr StringLiteral kTargetAttrName = "fa.target";
/// On a kernel, its schedule.
constexpr StringLiteral kScheduleAttrName = "fa.schedule";
/// On a kernel, the source of each parameter: a formula (with the type of the
/// parameter), a tensor map, or a reference to a scalar argument.
constexpr StringLiteral kParametersAttrName = "fa.parameters";
/// On a kernel, the number of threads in a block and their shared memory.
constexpr StringLiteral kThreadsAttrName = "fa.threads";
constexpr StringLiteral kSharedBytesAttrName = "fa.shared_bytes";
/// On an `fa.attention`, the queries and keys of a tile. Its entry then only
/// lists the tiles that kernels would visit, in the workspace. Internal.
constexpr StringLiteral kListTilesAttrName = "fa.list_tiles";
/// On a `math.tanh` of a tile that may be left to the chip's instruction.
constexpr StringLiteral kCoarseAttrName = "fa.coarse";
/// See `fa.argument`.
constexpr StringLiteral kComponentAttrName = "fa.component";
/// On an `fa.launch`, the formulas that stand for names such as `q.address` in
/// its kernel's parameters.
constexpr StringLiteral kBindingsAttrName = "fa.bindings";
/// On a kernel that records a timeline, the formula for that record's address.
constexpr StringLiteral kTimelineAttrName = "fa.timeline";

/// Returns the attributes above, and all others of this dialect, that are on
/// `kernel`. Whatever takes a kernel's place keeps them.
SmallVector<NamedAttribute> getKernelAttrs(Operation *kernel);

/// The arguments of a mask region. In a score region they follow the score.
constexpr unsigned kBatchArgument = 0, kHeadArgument = 1, kQueryArgument = 2,
                   kKeyArgument = 3;

/// A number in an attribute, which is written with no point if it is whole.
class Decimal {
public:
  Decimal(double value = 0) : value(value) {}
  operator double() const { return value; }

  static FailureOr<Decimal> parse(AsmParser &parser);
  std::string str() const;

  /// Convert from and to an integer or a float attribute.
  static Decimal of(Attribute number);
  Attribute toAttribute(MLIRContext *context) const;

private:
  double value;
};

inline llvm::hash_code hash_value(Decimal number) {
  return llvm::hash_value(llvm::bit_cast<uint64_t>(number + 0.0));
}

/// What a mask leaves of a tile.
enum class Visibility : uint8_t { Empty, Partial, Full };

inline bool isFp8(Type type) { return isa<Float8E4M3FNType>(type); }
/// Returns the bytes that an element of that type takes in memory.
inline int64_t getBytes(Type type) {
  return llvm::divideCeil(type.getIntOrFloatBitWidth(), 8);
}
/// Returns whether kernels have `value` built in, and do not take it.
bool isConstantScalar(Value value);

/// Returns the type of what `fa.read` reads from a `tensor`.
Type getSignlessElement(Type tensor);
/// Returns the tensor that a memref stands for, and any other type as it is.
Type getTensorType(Type type);

/// Returns whether `lse`, which goes with `rows` of Q or O, is there and has
/// each row's maximum and the log of its sum apart.
bool holdsStats(Value lse, Value rows);

struct NamedOperand {
  std::string name;
  Value value;
  bool isOutput = false;
  /// Whether it is a tensor whose last dimension may have any stride.
  bool isStrided = false;
  /// Whether it is an LSE that `holdsStats`.
  bool isStats = false;

  RankedTensorType getType() const {
    return cast<RankedTensorType>(getTensorType(value.getType()));
  }
  Dims getDims() const {
    return Dims::get(name, getType().getRank() - isStats).value_or(Dims());
  }
};

/// A size of an operand, less the one extra entry that offsets have.
struct OperandSize {
  NamedOperand operand;
  unsigned dim;
  bool isOffsets = false;

  /// Returns the size if it is static, else `ShapedType::kDynamic`.
  int64_t getStatic() const;
  Formula getFormula() const;
};

/// The gradients that an `fa.attention_backward` is to give besides those of Q,
/// K and V, each as the tensor to put it in.
struct FurtherGradients {
  Value bias, alibiSlopes, sinks;
  /// A tensor or an `f32` that the score region uses, and that for it.
  SmallVector<std::pair<Value, Value>> captures;
};

/// Two sizes that must be equal.
struct SizeRule {
  StringRef what;
  OperandSize lhs, rhs;
};

} // namespace mlir::fa

#include "fa/Dialect/FA/IR/FADialect.h.inc"
#include "fa/Dialect/FA/IR/FAEnums.h.inc"
#include "fa/Dialect/FA/IR/FAInterfaces.h.inc"
#include "fa/Dialect/FA/IR/FAOpInterfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "fa/Dialect/FA/IR/FAAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "fa/Dialect/FA/IR/FATypes.h.inc"
#define GET_OP_CLASSES
#include "fa/Dialect/FA/IR/FAOps.h.inc"

namespace mlir::fa {

/// Returns the number of sequences of `op`.
OperandSize getBatchSize(AttentionOpInterface op);
OperandSize getBatchSize(AppendOp op);

/// Builds the indices of a tensor that broadcasts to `[batch, heads, q_len,
/// kv_len]`, in a region whose arguments end with `position`.
SmallVector<Value> buildBroadcastIndices(ImplicitLocOpBuilder &b, Value tensor,
                                         ValueRange position);
/// Reads the element there.
Value buildBroadcastRead(ImplicitLocOpBuilder &b, Value tensor,
                         ValueRange position);

/// Returns the name of an `fa.argument` or of an argument of an `fa.kernel`,
/// and nothing for any other value.
StringRef getArgumentName(Value value);

/// Checks that `sequence` comes from `fa.sequence` and can hold a `tile`.
LogicalResult verifySequence(Operation *op, Value sequence, ShapedType tile);

/// Returns the schedule that `text` spells, or null.
ScheduleAttr parseSchedule(StringRef text, MLIRContext *context);

/// The parameters of a `ScheduleAttr`, by name and with their defaults.
struct ScheduleFields {
  int64_t queries, keys, groups;
  int64_t heads = 1, slices = 1, bands = 1;
  bool abreast = false;
  int64_t residents = 1, mmaRows = 0;
  bool openMatrices = false, naive = false;
  int64_t stages = 2, queryStages = 1, convertedStages = 2, scoreStages = 1;
  int64_t prefetch = 0;
  bool sharedValues = false, queryInRegisters = false;
  bool producer = true, correction = false, overlap = true, turns = true,
       lateRescale = false, lateWeights = false;
  Decimal rescaleThreshold = 0;
  int64_t polynomial = 0;
  bool speculate = false, flush = false;
  int64_t staging = 64;
  WorkOrder order = WorkOrder::Linear;
  Reduction reduce = Reduction::None;

  static ScheduleFields of(ScheduleAttr schedule);

  ScheduleAttr get(MLIRContext *context) const;
  /// Returns null if the fields contradict each other.
  ScheduleAttr getIfValid(MLIRContext *context) const;
};

} // namespace mlir::fa

#endif // FA_DIALECT_FA_IR_FA_H
