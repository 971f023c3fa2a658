//===- Nvvm.cpp - From threads to NVVM, LLVM IR and PTX -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Nvidia.h"

#include "fa/Support/BackEnds.h"

#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/NVVMToLLVM/NVVMToLLVM.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRefMemorySlot.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/Regex.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

using Code = ::fa_mlir::runtime::Code;

constexpr StringLiteral kTriple = "nvptx64-nvidia-cuda";

/// Passes tensor maps by value, and says what share of a processor's registers
/// a block has, without which ptxas ignores `setmaxnreg`.
static void setKernelAbi(LLVM::LLVMFuncOp kernel) {
  constexpr int64_t kTensorMapBytes = 128, kTensorMapAlignment = 64;
  auto parameters = kernel->getAttrOfType<ArrayAttr>(kParametersAttrName);
  if (!parameters)
    return;
  auto b = OpBuilder::atBlockBegin(&kernel.front());
  if (auto schedule = kernel->getAttrOfType<ScheduleAttr>(kScheduleAttrName))
    kernel->setAttr(
        NVVM::NVVMDialect::getMinctasmAttrName(),
        b.getI32IntegerAttr(static_cast<int32_t>(schedule.getResidents())));
  for (auto [index, source] : llvm::enumerate(parameters)) {
    if (!isa<TensorMapAttr>(source) || index >= kernel.getNumArguments())
      continue;
    kernel.setArgAttr(index, LLVM::LLVMDialect::getByValAttrName(),
                      TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(),
                                                             kTensorMapBytes)));
    kernel.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(),
                      b.getI64IntegerAttr(kTensorMapAlignment));
    kernel.setArgAttr(index, NVVM::NVVMDialect::getGridConstantAttrName(),
                      b.getUnitAttr());
    // The first copy would otherwise wait for its map to come from memory.
    NVVM::PrefetchOp::create(b, kernel.getLoc(), {}, {},
                             kernel.getArgument(index), Value(),
                             /*tensormap=*/true);
  }
}

static std::unique_ptr<llvm::TargetMachine>
createMachine(const NvidiaChip &chip) {
  static const llvm::Target *const target = registerBackEnd(kTriple, [] {
    LLVMInitializeNVPTXTargetInfo();
    LLVMInitializeNVPTXTarget();
    LLVMInitializeNVPTXTargetMC();
    LLVMInitializeNVPTXAsmPrinter();
  });
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      llvm::Triple(kTriple), chip.name, chip.features, {}, std::nullopt,
      std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

/// ptxas copies a pair that comes out of a branch, rather than leave its halves
/// where a load of tensor memory put them.
static void splitPairPhis(llvm::Function &function) {
  for (llvm::BasicBlock &block : function) {
    for (llvm::PHINode *pair :
         llvm::to_vector(llvm::make_pointer_range(block.phis()))) {
      auto *type = dyn_cast<llvm::FixedVectorType>(pair->getType());
      if (!type || type->getScalarSizeInBits() != 32)
        continue;
      llvm::IRBuilder<> after(&block, block.getFirstInsertionPt());
      llvm::Value *joined = llvm::PoisonValue::get(type);
      for (unsigned index : llvm::seq(type->getNumElements())) {
        llvm::PHINode *half = llvm::IRBuilder<>(pair).CreatePHI(
            type->getElementType(), pair->getNumIncomingValues());
        for (llvm::BasicBlock *from : pair->blocks()) {
          // A block that comes here by several edges brings one value.
          int known = half->getBasicBlockIndex(from);
          half->addIncoming(
              known >= 0 ? half->getIncomingValue(known)
                         : llvm::IRBuilder<>(from->getTerminator())
                               .CreateExtractElement(
                                   pair->getIncomingValueForBlock(from), index),
              from);
        }
        joined = after.CreateInsertElement(joined, half, index);
      }
      pair->replaceAllUsesWith(joined);
      pair->eraseFromParent();
    }
  }
}

/// ptxas computes `neg.s16` and `abs.s16` in 32 bits and leaves the result so,
/// which makes that of the least integer positive. It does wrap a product.
/// Instruction selection makes some of these, so only the PTX shows them all.
static std::string wrapNarrowNegations(StringRef ptx) {
  const llvm::Regex negation("^\t(neg|abs)\\.s16 \t(.+), (.+);$");
  std::string mended;
  for (StringRef line : llvm::split(ptx.rtrim('\n'), '\n')) {
    if (line.starts_with("\tneg.s16"))
      mended += negation.sub("\tmul.lo.s16 \t\\2, \\3, -1;", line);
    else if (line.starts_with("\tabs.s16"))
      mended += negation.sub("\t{ .reg .b16 minus; mul.lo.s16 minus, \\3, -1; "
                             "min.u16 \\2, \\3, minus; }",
                             line);
    else
      mended += line;
    mended += '\n';
  }
  return mended;
}

static FailureOr<Binary> serializeNvvm(gpu::GPUModuleOp module,
                                       const NvidiaChip &chip,
                                       const SerializeOptions &options) {
  llvm::for_each(module.getOps<LLVM::LLVMFuncOp>(), setKernelAbi);
  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(chip);
  std::unique_ptr<llvm::Module> ir = translateAndOptimize(
      module, context, *machine, /*keepsPairs=*/chip.hasPairs);
  if (!ir)
    return failure();
  llvm::for_each(*ir, splitPairPhis);
  std::string bitcode = writeBitcode(*ir);
  FailureOr<std::string> ptx = writeAssembly(module.getLoc(), *ir, *machine);
  if (failed(ptx))
    return failure();
  ptx = wrapNarrowNegations(*ptx);

  Binary binary;
  if (failed(assemble(module.getLoc(), *ptx, chip, options.assembler, binary)))
    return failure();
  binary.module.forms.push_back({Code::Format::PTX, std::move(*ptx)});
  binary.module.forms.push_back(
      {Code::Format::LLVMBitcode, std::move(bitcode)});
  return binary;
}

namespace {
struct Nvvm final : Backend {
  explicit Nvvm(const NvidiaChip &chip) : chip(chip) {}

  const Emitter &getEmitter() const override { return getPtxEmitter(); }
  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager pm;
    buildPasses(pm);
    pm.getDependentDialects(registry);
    memref::registerMemorySlotExternalModels(registry);
    registerNVVMDialectTranslation(registry);
  }
  void buildPasses(OpPassManager &pm) const override {
    addCommonLowerings(pm);
    pm.addPass(createConvertGpuOpsToNVVMOps());
    pm.addPass(createConvertNVVMToLLVMPass());
    pm.addPass(createReconcileUnrealizedCastsPass());
  }
  Attribute getObjectTarget(MLIRContext *context) const override {
    return NVVM::NVVMTargetAttr::get(context, /*optLevel=*/3, kTriple,
                                     chip.name, chip.features);
  }
  FailureOr<Binary> serialize(gpu::GPUModuleOp module,
                              const SerializeOptions &options) const override {
    return serializeNvvm(module, chip, options);
  }
  StringRef getDeviceFactory() const override { return "faDeviceCreateCUDA"; }
  bool hasStreams() const override { return true; }

  const NvidiaChip &chip;
};
} // namespace

std::unique_ptr<Backend> nvidia::createNvvmBackend(const NvidiaChip &chip) {
  return std::make_unique<Nvvm>(chip);
}
