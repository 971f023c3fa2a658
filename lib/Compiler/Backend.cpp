//===- Backend.cpp - From threads to binaries -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Binaries.h"

#include "fa/Passes.h"
#include "fa/Runtime/BundleFile.h"
#include "fa/Target/Target.h"

#include "mlir/IR/Threading.h"

namespace mlir::fa {
#define GEN_PASS_DEF_LOWERTHREADSPASS
#define GEN_PASS_DEF_SERIALIZEPASS
#include "fa/Passes.h.inc"
} // namespace mlir::fa

using namespace mlir;
using namespace mlir::fa;

using Code = ::fa_mlir::runtime::Code;

gpu::CompilationTarget fa::toObjectFormat(Code::Format format) {
  if (format == Code::Format::LLVMBitcode)
    return gpu::CompilationTarget::Offload;
  return format == Code::Format::PTX || format == Code::Format::AMDGCN ||
                 format == Code::Format::MetalSource
             ? gpu::CompilationTarget::Assembly
             : gpu::CompilationTarget::Binary;
}

static void addTargetDialects(DialectRegistry &registry) {
  for (const Target *target : getTargets())
    target->backend.getDependentDialects(registry);
}

/// Returns the one kernel of `module`, or null after a diagnostic.
static Operation *getBoundKernel(gpu::GPUModuleOp module) {
  SmallVector<Operation *> kernels;
  for (Operation &op : module.getOps())
    if (op.hasAttr(kParametersAttrName))
      kernels.push_back(&op);
  if (kernels.size() == 1 && kernels.front()->hasAttr(kThreadsAttrName) &&
      kernels.front()->hasAttr(kSharedBytesAttrName) &&
      isa<SymbolOpInterface>(kernels.front()))
    return kernels.front();
  module.emitOpError("needs one kernel that -fa-bind-parameters has seen");
  return nullptr;
}

namespace {
struct LowerThreads : fa::impl::LowerThreadsPassBase<LowerThreads> {
  void getDependentDialects(DialectRegistry &registry) const override {
    addTargetDialects(registry);
  }

  void runOnOperation() override {
    gpu::GPUModuleOp module = getOperation();
    if (!module->hasAttr(kTargetAttrName))
      return;
    const Target *target = lookupTarget(module);
    if (!target || !getBoundKernel(module))
      return signalPassFailure();
    OpPassManager pm(gpu::GPUModuleOp::getOperationName());
    target->backend.buildPasses(pm);
    if (failed(runPipeline(pm, module)))
      signalPassFailure();
  }
};

struct Serialize : fa::impl::SerializePassBase<Serialize> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    addTargetDialects(registry);
  }

  void runOnOperation() override {
    SmallVector<std::pair<gpu::GPUModuleOp, SmallVector<Attribute>>> jobs;
    for (auto module : getOperation().getOps<gpu::GPUModuleOp>())
      if (module->hasAttr(kTargetAttrName))
        jobs.push_back({module, {}});
    if (failed(failableParallelForEach(&getContext(), jobs, [&](auto &job) {
          return serialize(job.first, job.second);
        })))
      return signalPassFailure();

    for (auto &[module, objects] : jobs) {
      OpBuilder b(module);
      gpu::BinaryOp::create(b, module.getLoc(), module.getName(), Attribute(),
                            objects);
      module.erase();
    }
  }

  LogicalResult serialize(gpu::GPUModuleOp module,
                          SmallVector<Attribute> &objects) const {
    const Target *target = lookupTarget(module);
    Operation *kernel = target ? getBoundKernel(module) : nullptr;
    if (!kernel)
      return failure();
    FailureOr<Binary> binary = target->backend.serialize(module, {assembler});
    if (failed(binary))
      return failure();
    if (binary->spilledBytes)
      emitWarning(module.getLoc(), "kernel spills ")
          << binary->spilledBytes
          << " bytes of registers; where its op takes a schedule, one with "
             "fewer keys would not";

    Builder b(module);
    NamedAttrList properties(getKernelAttrs(kernel));
    properties.set(kKernelAttrName, SymbolTable::getSymbolName(kernel));
    properties.set(kReportAttrName, b.getStringAttr(binary->report));
    for (const Code &code : binary->module.forms) {
      properties.set(
          kFormatAttrName,
          b.getStringAttr(::fa_mlir::runtime::kFormatNames[llvm::to_underlying(
              code.format)]));
      objects.push_back(gpu::ObjectAttr::get(
          target->backend.getObjectTarget(b.getContext()),
          toObjectFormat(code.format), b.getStringAttr(code.bytes),
          properties.getDictionary(b.getContext())));
    }
    return success();
  }
};
} // namespace
