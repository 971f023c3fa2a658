//===- Serialize.cpp - From the LLVM dialect to a Metal library -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Apple.h"

#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::apple;
using Code = ::fa_mlir::runtime::Code;

bool apple::isBuffer(Attribute parameter) {
  auto formula = dyn_cast<StringAttr>(parameter);
  return formula && formula.getType().isInteger(64) &&
         formula.getValue().contains(".address");
}

/// Returns a vector of `size` that starts as `vector` does, and then has zeros.
static llvm::Value *resizePair(llvm::IRBuilderBase &b, llvm::Value *vector,
                               unsigned size) {
  llvm::Value *result = llvm::Constant::getNullValue(
      llvm::FixedVectorType::get(vector->getType()->getScalarType(), size));
  for (uint64_t index : {0, 1})
    result = b.CreateInsertElement(
        result, b.CreateExtractElement(vector, index), index);
  return result;
}

/// AIR's 8x8 matrices have 64 elements, of which a lane uses the first two. The
/// optimiser would spend most of its time on the others.
static void padSmallProducts(llvm::Module &module) {
  for (llvm::Function &function : module) {
    StringRef element = function.getName();
    if (!element.consume_front(kSmallProduct))
      continue;
    std::string name =
        llvm::formatv("air.simdgroup_matrix_8x8_multiply_accumulate"
                      ".v64f32.v64{0}.v64{0}.v64f32",
                      element.drop_front());
    for (llvm::User *user : llvm::make_early_inc_range(function.users())) {
      auto *call = cast<llvm::CallInst>(user);
      llvm::IRBuilder<> b(call);
      auto matrices = llvm::map_to_vector(call->args(), [&](llvm::Value *pair) {
        return resizePair(b, pair, 64);
      });
      llvm::Type *factor = matrices.front()->getType(),
                 *sum = matrices.back()->getType();
      llvm::Value *product = b.CreateCall(
          module.getOrInsertFunction(name, sum, factor, factor, sum), matrices);
      call->replaceAllUsesWith(resizePair(b, product, 2));
      call->eraseFromParent();
    }
  }
}

FailureOr<Binary> apple::serializeAir(gpu::GPUModuleOp module,
                                      const AppleChip &chip) {
  LLVM::LLVMFuncOp kernel = findKernel(module);
  if (!kernel)
    return module.emitOpError("is not the result of -fa-lower-threads");
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> ir =
      translateModuleToLLVMIR(module, context, module.getName());
  if (!ir)
    return failure();
  setAirTarget(*ir, chip.version);
  llvm::Function &function = *ir->getFunction(kernel.getName());
  for (auto [parameter, argument] :
       llvm::zip(kernel->getAttrOfType<ArrayAttr>(kParametersAttrName),
                 function.args()))
    if (isBuffer(parameter))
      argument.addAttr(llvm::Attribute::get(context, kBufferAttrName));
  // A table would be a global variable, which AIR's writer refuses.
  function.addFnAttr("no-jump-tables", "true");
  // This keeps the vectorisers out, whose vectors of i1 it refuses too.
  function.addFnAttr(llvm::Attribute::NoImplicitFloat);
  optimize(*ir, /*machine=*/nullptr, /*keepsPairs=*/false);
  padSmallProducts(*ir);

  auto fail = [&](llvm::Error error) {
    return emitError(module.getLoc(), "cannot write the kernel for ")
           << chip.name << ": " << toString(std::move(error));
  };
  if (llvm::Error error = prepareAir(*ir, chip.version))
    return fail(std::move(error));
  std::string bitcode;
  if (llvm::Error error = writeAirBitcode(*ir).moveInto(bitcode))
    return fail(std::move(error));

  Binary binary;
  binary.report = llvm::formatv("{0} bytes of AIR {1}", bitcode.size(),
                                chip.version.air.getAsString());
  binary.module.forms = {
      {Code::Format::Metallib,
       writeMetallib(kernel.getName(), bitcode, chip.version)},
      {Code::Format::LLVMBitcode, std::move(bitcode)}};
  if (auto source = module->getAttrOfType<StringAttr>(kSourceAttrName))
    binary.module.forms.push_back({Code::Format::MetalSource, source.str()});
  return binary;
}
