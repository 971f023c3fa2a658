//===- Rocdl.cpp - From threads to a code object --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "CDNA.h"

#include "fa/Support/BackEnds.h"
#include "fa/Support/Files.h"

#include "lld/Common/Driver.h"
#include "mlir/Conversion/GPUToROCDL/GPUToROCDLPass.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Target/LLVM/ROCDL/Utils.h"
#include "mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsAMDGPU.h"
#include "llvm/IR/MDBuilder.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <mutex>

LLD_HAS_DRIVER(elf)

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::amd;

using Code = ::fa_mlir::runtime::Code;

constexpr StringLiteral kTriple = "amdgcn-amd-amdhsa";

static std::unique_ptr<llvm::TargetMachine>
createMachine(const CdnaChip &chip) {
  static const llvm::Target *const target = registerBackEnd(kTriple, [] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTarget();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmParser();
    LLVMInitializeAMDGPUAsmPrinter();
  });
  // Arithmetic on pairs of f32 cannot run beside an MFMA.
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      llvm::Triple(kTriple), chip.name, "-packed-fp32-ops", {},
      llvm::Reloc::PIC_, std::nullopt, llvm::CodeGenOptLevel::Aggressive));
}

/// Tells the back end that no read of LDS needs a wait for a copy in flight. It
/// would wait for the next tile's, and our own waits cover this one's.
static void separateCopies(llvm::Module &module) {
  llvm::MDBuilder builder(module.getContext());
  llvm::MDNode *copies = llvm::MDNode::get(
      module.getContext(), builder.createAnonymousAliasScope(
                               builder.createAnonymousAliasScopeDomain()));
  auto isShared = [](llvm::Value *operand) {
    return operand->getType()->isPointerTy() &&
           operand->getType()->getPointerAddressSpace() == 3;
  };
  for (llvm::Function &function : module) {
    for (llvm::Instruction &instruction : llvm::instructions(function)) {
      auto *call = dyn_cast<llvm::IntrinsicInst>(&instruction);
      if (call &&
          call->getIntrinsicID() == llvm::Intrinsic::amdgcn_global_load_lds)
        call->setMetadata(llvm::LLVMContext::MD_alias_scope, copies);
      else if (instruction.mayReadFromMemory() &&
               llvm::any_of(instruction.operand_values(), isShared))
        instruction.setMetadata(llvm::LLVMContext::MD_noalias, copies);
    }
  }
}

namespace {
/// lld resets every option that the process has registered with LLVM, those of
/// our tools and of an embedding compiler too. This hides them from it.
class HiddenOptions {
public:
  HiddenOptions() { swap(); }
  HiddenOptions(const HiddenOptions &) = delete;
  HiddenOptions &operator=(const HiddenOptions &) = delete;
  ~HiddenOptions() {
    swap();
    // LLVM registers some of its own as they are first needed.
    all.OptionsMap.insert(other.OptionsMap.begin(), other.OptionsMap.end());
  }

private:
  void swap() {
    std::swap(all.OptionsMap, other.OptionsMap);
    std::swap(all.PositionalOpts, other.PositionalOpts);
    std::swap(all.SinkOpts, other.SinkOpts);
    std::swap(all.ConsumeAfterOpt, other.ConsumeAfterOpt);
  }

  llvm::cl::SubCommand &all = llvm::cl::SubCommand::getTopLevel(), other;
};
} // namespace

static FailureOr<std::string> link(Location loc, StringRef object) {
  TemporaryFile input("o"), output("hsaco");
  for (const TemporaryFile *file : {&input, &output})
    if (file->error)
      return emitError(loc, "cannot make a temporary file: ")
             << file->error.message();
  if (llvm::Error error = writeFile(input.path, object))
    return emitError(loc, "cannot write an object file: ")
           << toString(std::move(error));

  // lld keeps its state in globals.
  static std::mutex mutex;
  std::scoped_lock lock(mutex);
  HiddenOptions hidden;
  std::string log;
  llvm::raw_string_ostream stream(log);
  lld::Result result =
      lld::lldMain({"ld.lld", "--threads=1", "-shared", input.path.c_str(),
                    "-o", output.path.c_str()},
                   stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0)
    return emitError(loc, "lld cannot link the kernel: ") << log;
  return output.read();
}

/// Returns a field of the kernel's metadata.
static StringRef getField(StringRef assembly, StringRef name) {
  return assembly.split(("." + name + ":").str())
      .second.split('\n')
      .first.trim();
}

static FailureOr<Binary> serializeRocdl(gpu::GPUModuleOp module,
                                        const CdnaChip &chip) {
  llvm::LLVMContext context;
  std::unique_ptr<llvm::TargetMachine> machine = createMachine(chip);
  std::unique_ptr<llvm::Module> ir =
      translateAndOptimize(module, context, *machine, /*keepsPairs=*/false);
  if (!ir)
    return failure();
  separateCopies(*ir);
  addSchedulingHints(*ir);
  std::string bitcode = writeBitcode(*ir);
  Location loc = module.getLoc();
  FailureOr<std::string> assembly = writeAssembly(loc, *ir, *machine);
  if (failed(assembly))
    return failure();
  FailureOr<SmallVector<char, 0>> object = ROCDL::assembleIsa(
      *assembly, kTriple, chip.name, "", [&] { return emitError(loc); });
  if (failed(object))
    return failure();
  FailureOr<std::string> linked = link(loc, {object->data(), object->size()});
  if (failed(linked))
    return failure();

  StringRef scratch = getField(*assembly, "private_segment_fixed_size");
  Binary binary;
  llvm::to_integer(scratch, binary.spilledBytes);
  binary.report = llvm::formatv("{0} registers a lane, {1} bytes spilled",
                                getField(*assembly, "vgpr_count"), scratch);
  binary.module.forms = {{Code::Format::CodeObject, std::move(*linked)},
                         {Code::Format::AMDGCN, std::move(*assembly)},
                         {Code::Format::LLVMBitcode, std::move(bitcode)}};
  return binary;
}

namespace {
struct Rocdl final : Backend {
  explicit Rocdl(const CdnaChip &chip) : chip(chip) {}

  const Emitter &getEmitter() const override { return *emitter; }
  void getDependentDialects(DialectRegistry &registry) const override {
    OpPassManager pm;
    buildPasses(pm);
    pm.getDependentDialects(registry);
    registerROCDLDialectTranslation(registry);
  }
  void buildPasses(OpPassManager &pm) const override {
    addCommonLowerings(pm);
    pm.addPass(createConvertGpuOpsToROCDLOps({.chipset = chip.name.str()}));
    pm.addPass(createReconcileUnrealizedCastsPass());
  }
  Attribute getObjectTarget(MLIRContext *context) const override {
    return ROCDL::ROCDLTargetAttr::get(context, /*optLevel=*/3, kTriple,
                                       chip.name);
  }
  FailureOr<Binary> serialize(gpu::GPUModuleOp module,
                              const SerializeOptions &) const override {
    return serializeRocdl(module, chip);
  }
  StringRef getDeviceFactory() const override { return "faDeviceCreateHIP"; }
  bool hasStreams() const override { return true; }

  const CdnaChip &chip;
  std::unique_ptr<Emitter> emitter = createEmitter(chip);
};
} // namespace

std::unique_ptr<Backend> amd::createRocdlBackend(const CdnaChip &chip) {
  return std::make_unique<Rocdl>(chip);
}
