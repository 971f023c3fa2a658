//===- Backend.cpp - From threads to the SPIR-V dialect -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

// Upstream converts the arithmetic and the control flow. This file does what
// depends on how the runtime launches a kernel, which
// lib/Runtime/Vulkan/README.md describes.

#include "Spirv.h"

#include "fa/Runtime/VulkanDriver.h"

#include "mlir/Conversion/ArithToSPIRV/ArithToSPIRV.h"
#include "mlir/Conversion/MathToSPIRV/MathToSPIRV.h"
#include "mlir/Conversion/SCFToSPIRV/SCFToSPIRV.h"
#include "mlir/Conversion/UBToSPIRV/UBToSPIRV.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SPIRV/IR/SPIRVDialect.h"
#include "mlir/Dialect/SPIRV/IR/TargetAndABI.h"
#include "mlir/Dialect/SPIRV/Transforms/SPIRVConversion.h"
#include "mlir/Transforms/Passes.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::vulkan;

using spirv::StorageClass;

/// Returns whether the way in which `value` is computed shows a factor.
static bool isMultiple(Value value, int64_t factor) {
  if (APInt number; matchPattern(value, m_ConstantInt(&number)))
    return number.getSExtValue() % factor == 0;
  if (auto product = value.getDefiningOp<arith::MulIOp>())
    return isMultiple(product.getRhs(), factor);
  auto sum = value.getDefiningOp<arith::AddIOp>();
  return sum && isMultiple(sum.getRhs(), factor) &&
         isMultiple(sum.getLhs(), factor);
}

/// Divides term by term, so that a driver still sees the constant offsets.
static Int divide(IRBuilder &b, Value value, int64_t divisor) {
  if (auto sum = value.getDefiningOp<arith::AddIOp>();
      sum && (isMultiple(sum.getRhs(), divisor) ||
              isMultiple(sum.getLhs(), divisor))) {
    Int lhs = divide(b, sum.getLhs(), divisor);
    return lhs + divide(b, sum.getRhs(), divisor);
  }
  if (auto product = value.getDefiningOp<arith::MulIOp>();
      product && isMultiple(product, divisor))
    return divide(b, product.getRhs(), divisor) * product.getLhs();
  if (APInt number; matchPattern(value, m_ConstantInt(&number)))
    return Int::constant(b, number.getSExtValue() / divisor);
  return Int(b, value) / divisor;
}

static Value shuffle(IRBuilder &b, gpu::ShuffleOp op) {
  return mapWords(b, op.getValue(), [&](Value word) -> Value {
    constexpr auto kScope = spirv::Scope::Subgroup;
    if (op.getMode() == gpu::ShuffleMode::XOR)
      return spirv::GroupNonUniformShuffleXorOp::create(b, kScope, word,
                                                        op.getOffset());
    return spirv::GroupNonUniformShuffleOp::create(b, kScope, word,
                                                   op.getOffset());
  });
}

namespace {
/// Moves a kernel into a SPIR-V module, with variables for all that it takes
/// from outside.
class Shader {
public:
  Shader(gpu::GPUFuncOp kernel, int64_t lanes)
      : b(kernel.getLoc(), kernel), lanes(lanes),
        sharedBytes(
            kernel->getAttrOfType<IntegerAttr>(kSharedBytesAttrName).getInt()) {
    module = spirv::ModuleOp::create(
        b, spirv::AddressingModel::PhysicalStorageBuffer64,
        spirv::MemoryModel::Vulkan, std::nullopt, kernel.getName());
    module->setDiscardableAttrs(getKernelAttrs(kernel));
    b.setInsertionPointToEnd(module.getBody());
    function =
        spirv::FuncOp::create(b, kernel.getName(), b.getFunctionType({}, {}));
    function.getBody().takeBody(kernel.getBody());
    kernel.erase();
    loadParameters();
    function.walk([&](Operation *op) { lower(op); });
  }

  spirv::ModuleOp module;
  spirv::FuncOp function;

private:
  Value getVariable(StringRef name, Type type, StorageClass storage) {
    spirv::GlobalVariableOp &variable = variables[name];
    if (!variable) {
      IRBuilder here(b.getLoc(), function);
      variable = spirv::GlobalVariableOp::create(
          here, spirv::PointerType::get(type, storage), name);
      if (storage == StorageClass::Input)
        variable.setBuiltIn(name);
    }
    return spirv::AddressOfOp::create(b, variable);
  }

  Value loadBuiltIn(spirv::BuiltIn which, Type type) {
    return spirv::LoadOp::create(
        b, getVariable(stringifyBuiltIn(which), type, StorageClass::Input));
  }

  void loadParameters() {
    Block &entry = function.front();
    b.setInsertionPointToStart(&entry);
    Value constants = getVariable(
        "parameters", spirv::StructType::get(b.getI64Type(), /*offsetInfo=*/0U),
        StorageClass::PushConstant);
    Value first = spirv::ConstantOp::getZero(b.getI32Type(), b.getLoc(), b);
    parameters = spirv::LoadOp::create(
        b, spirv::AccessChainOp::create(b, constants, first));
    int64_t end = 0;
    for (BlockArgument parameter : entry.getArguments()) {
      int64_t bytes = getBytes(parameter.getType()),
              offset = roundUp(end, bytes);
      parameter.replaceAllUsesWith(buildLoad(
          b, Space::Global, Int(b, parameters) + offset, parameter.getType()));
      end = offset + bytes;
    }
    entry.eraseArguments(0, entry.getNumArguments());
  }

  Int getLane() {
    return {b, loadBuiltIn(spirv::BuiltIn::SubgroupLocalInvocationId,
                           b.getI32Type())};
  }

  /// Vulkan does not say which local invocations share a subgroup.
  Value getThread() {
    Int lane = getLane();
    return Int(b, loadBuiltIn(spirv::BuiltIn::SubgroupId, b.getI32Type())) *
               lanes +
           lane;
  }

  Value getBlock(gpu::Dimension axis) {
    Value id = loadBuiltIn(spirv::BuiltIn::WorkgroupId,
                           VectorType::get(3, b.getI32Type()));
    if (axis == gpu::Dimension::z)
      return spirv::CompositeExtractOp::create(b, id, 2);
    Int x(b, spirv::CompositeExtractOp::create(b, id, 0));
    Int y(b, spirv::CompositeExtractOp::create(b, id, 1));
    return y * ::fa_mlir::runtime::VulkanDriver::kGridRow + x;
  }

  /// Workgroup memory is one array of chunks, as its variables cannot alias.
  Value getWorkgroupPointer(spirv::ConvertUToPtrOp op) {
    constexpr int64_t kChunk = SwizzledLayout::kChunkBytes;
    auto type = cast<spirv::PointerType>(op.getType());
    if (type.getStorageClass() != StorageClass::Workgroup)
      return {};
    SmallVector<Value> indices = {divide(b, op.getOperand(), kChunk)};
    if (!isa<VectorType>(type.getPointeeType()))
      indices.push_back(divide(b, op.getOperand(), 4) % 4);
    auto chunks = spirv::ArrayType::get(VectorType::get(4, b.getI32Type()),
                                        llvm::divideCeil(sharedBytes, kChunk));
    return spirv::AccessChainOp::create(
        b, getVariable("shared", chunks, StorageClass::Workgroup), indices);
  }

  /// The only memrefs are the cursors of channels.
  Value getCursors(MemRefType type) {
    return buildVariable(
        b, spirv::ArrayType::get(type.getElementType(), type.getNumElements()));
  }
  Value getCursor(Value cursors, Value index) {
    Value which = b.createOrFold<arith::IndexCastUIOp>(b.getI32Type(), index);
    return spirv::AccessChainOp::create(b, cursors, which);
  }

  void lower(Operation *op) {
    b.setInsertionPoint(op);
    auto replace = [&](Value value) {
      if (!value)
        return;
      if (op->getResultTypes().front().isIndex())
        value = arith::IndexCastUIOp::create(b, b.getIndexType(), value);
      op->getResult(0).replaceAllUsesWith(value);
      if (op->use_empty())
        op->erase();
    };
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](spirv::UndefOp) { replace(parameters); })
        .Case([&](gpu::LaneIdOp) { replace(getLane()); })
        .Case([&](gpu::ThreadIdOp) { replace(getThread()); })
        .Case([&](gpu::BlockIdOp each) {
          replace(getBlock(each.getDimension()));
        })
        .Case([&](gpu::ShuffleOp each) { replace(shuffle(b, each)); })
        .Case([&](spirv::ConvertUToPtrOp each) {
          replace(getWorkgroupPointer(each));
        })
        .Case(
            [&](memref::AllocaOp each) { replace(getCursors(each.getType())); })
        .Case([&](memref::LoadOp) {
          replace(spirv::LoadOp::create(
              b, getCursor(op->getOperand(0), op->getOperand(1))));
        })
        .Case([&](memref::StoreOp) {
          spirv::StoreOp::create(
              b, getCursor(op->getOperand(1), op->getOperand(2)),
              op->getOperand(0));
          op->erase();
        })
        .Case([&](gpu::BarrierOp) {
          buildBarrier(b, spirv::Scope::Workgroup, /*global=*/true);
          op->erase();
        })
        .Case([&](gpu::ReturnOp) {
          spirv::ReturnOp::create(b);
          op->erase();
        });
  }

  IRBuilder b;
  int64_t lanes, sharedBytes;
  /// The address of their block.
  Value parameters;
  llvm::StringMap<spirv::GlobalVariableOp> variables;
};
} // namespace

static LogicalResult convertToSpirv(spirv::FuncOp function) {
  using enum spirv::Capability;
  MLIRContext *context = function.getContext();
  auto environment = spirv::TargetEnvAttr::get(
      spirv::VerCapExtAttr::get(spirv::Version::V_1_5,
                                {Shader, Int8, Int16, Int64, Float16},
                                ArrayRef<spirv::Extension>(), context),
      spirv::getDefaultResourceLimits(context));
  SPIRVTypeConverter converter(environment);
  ScfToSPIRVContext loops;
  RewritePatternSet patterns(context);
  arith::populateArithToSPIRVPatterns(converter, patterns);
  populateMathToSPIRVPatterns(converter, patterns);
  populateSCFToSPIRVPatterns(converter, loops, patterns);
  populateLoopPattern(converter, patterns);
  ub::populateUBToSPIRVConversionPatterns(converter, patterns);
  // Upstream offers OpenCL's form of an op beside Vulkan's.
  ConversionTarget legal(*context);
  legal.addDynamicallyLegalDialect<spirv::SPIRVDialect>([](Operation *op) {
    return !op->getName().getStringRef().starts_with("spirv.CL.");
  });
  legal.addIllegalOp<spirv::OrderedOp, spirv::UnorderedOp>();
  return applyFullConversion(function, legal, std::move(patterns));
}

namespace {
struct LowerToSpirv
    : PassWrapper<LowerToSpirv, OperationPass<gpu::GPUModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(LowerToSpirv)

  explicit LowerToSpirv(int64_t lanes) : lanes(lanes) {}

  void runOnOperation() override {
    for (auto kernel :
         llvm::make_early_inc_range(getOperation().getOps<gpu::GPUFuncOp>())) {
      auto threads = kernel->getAttrOfType<IntegerAttr>(kThreadsAttrName);
      if (!threads ||
          !kernel->getAttrOfType<IntegerAttr>(kSharedBytesAttrName)) {
        kernel.emitOpError("is not the result of -convert-tile-to-threads");
        return signalPassFailure();
      }
      unrollOpenLoops(kernel, lanes);
      Shader shader(kernel, lanes);
      expandArithmetic(shader.function);
      IRRewriter rewriter(&getContext());
      (void)runRegionDCE(rewriter, shader.function.getBody());
      if (failed(convertToSpirv(shader.function)))
        return signalPassFailure();
      declareKernel(shader.module, shader.function, threads.getInt());
    }
  }

  int64_t lanes;
};
} // namespace

void vulkan::buildSpirvPipeline(OpPassManager &pm, int64_t lanes) {
  pm.addPass(createScalarizePass());
  pm.addPass(createCanonicalizerPass());
  pm.addPass(createCSEPass());
  pm.addPass(std::make_unique<LowerToSpirv>(lanes));
}

void vulkan::getSpirvDialects(DialectRegistry &registry) {
  registry.insert<spirv::SPIRVDialect>();
}
