//===- Program.cpp - A kernel compiled for the host -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Program.h"

#include "Float16.h"

#include "fa/Support/BackEnds.h"

#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"
#include "llvm/IR/Verifier.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Support/SHA256.h"
#include "llvm/Support/SourceMgr.h"

#include <mutex>

using namespace llvm;
using namespace fa_mlir;
using emulator::Program;
using ErrorKind = runtime::Error::Kind;

/// The back end's library call for rounding to bfloat, which libgcc has only
/// since version 13. The result is the low half of a floating-point register.
static float truncateToBF16(float value) {
  return std::bit_cast<float>(uint32_t(emulator::toBF16(value)));
}

static Expected<std::unique_ptr<orc::LLJIT>> createJIT() {
  mlir::fa::registerHostBackEnd();
  auto host = orc::JITTargetMachineBuilder::detectHost();
  if (!host)
    return host.takeError();
  // The code is optimised already, and is run about as long as it is compiled.
  host->setCodeGenOptLevel(CodeGenOptLevel::None);
  // These conversions to bfloat flush subnormals, which GPUs keep.
  if (host->getTargetTriple().isX86())
    host->addFeatures({"-avx512bf16", "-avxneconvert"});

  auto jit = orc::LLJITBuilder()
                 .setJITTargetMachineBuilder(std::move(*host))
                 .setPlatformSetUp(orc::setUpInactivePlatform)
                 .create();
  if (!jit)
    return jit;
  orc::SymbolMap library;
  library[(*jit)->mangleAndIntern("__truncsfbf2")] =
      orc::ExecutorSymbolDef::fromPtr(truncateToBF16, JITSymbolFlags::Exported);
  if (Error error =
          (*jit)->getMainJITDylib().define(orc::absoluteSymbols(library)))
    return std::move(error);
  return jit;
}

static Expected<std::unique_ptr<Module>> parse(StringRef bytes,
                                               LLVMContext &context) {
  // The parser of text needs the terminating zero that a copy has.
  auto buffer = MemoryBuffer::getMemBufferCopy(bytes);
  SMDiagnostic diagnostic;
  std::unique_ptr<Module> module = parseIR(*buffer, diagnostic, context);
  if (!module)
    return createStringError(
        "the module is not LLVM IR: " + diagnostic.getMessage() + "\n" +
        diagnostic.getLineContents());
  std::string problems;
  raw_string_ostream stream(problems);
  if (verifyModule(*module, &stream))
    return createStringError("the module is not valid: " + problems);
  return module;
}

Program::Program() = default;
Program::~Program() = default;

Error Program::link() {
  auto address = jit->lookup(KernelInfo::kEntryName);
  if (!address)
    return address.takeError();
  entry = address->toPtr<decltype(entry)>();
  for (const KernelInfo::Variable &variable : info.variables) {
    if (!(address = jit->lookup(variable.symbol)))
      return address.takeError();
    variables.push_back(
        {address->getValue(), variable.bytes, variable.writable});
  }
  return Error::success();
}

runtime::Status Program::compile(const Target &target, StringRef bytes,
                                 StringRef kernel) {
  auto report = [&](ErrorKind kind, Error error) {
    return runtime::Error{
        kind, ("kernel '" + kernel + "': " + toString(std::move(error))).str()};
  };
  auto context = std::make_unique<LLVMContext>();
  if (Error error = target.unpack(bytes, kernel).moveInto(bytes))
    return report(ErrorKind::BadBundle, std::move(error));
  auto module = parse(bytes, *context);
  if (!module)
    return report(ErrorKind::BadBundle, module.takeError());
  if (Error error = createJIT().moveInto(jit))
    return report(ErrorKind::Device, std::move(error));
  if (Error error =
          retarget(**module, kernel, target, jit->getDataLayout(), info))
    return report(ErrorKind::Unsupported, std::move(error));
  (*module)->setTargetTriple(jit->getTargetTriple());
  if (Error error = jit->addIRModule({std::move(*module), std::move(context)}))
    return report(ErrorKind::Device, std::move(error));
  if (Error error = link())
    return report(ErrorKind::Device, std::move(error));
  return {};
}

runtime::Result<std::shared_ptr<const Program>>
Program::get(const Target &target, StringRef module, StringRef kernel) {
  static constexpr size_t kCapacity = 128;
  using Key = std::tuple<const Target *, std::array<uint8_t, 32>, std::string>;
  using Cache = std::deque<std::pair<Key, std::shared_ptr<const Program>>>;
  // Never destroyed, since LLVM's own statics might be destroyed first.
  static Cache &cache = *new Cache;
  static std::mutex mutex;

  Key key(&target, SHA256::hash(arrayRefFromStringRef(module)), kernel.str());
  {
    std::lock_guard lock(mutex);
    for (const auto &[known, program] : cache)
      if (known == key)
        return program;
  }

  std::shared_ptr<Program> program(new Program);
  if (runtime::Status status = program->compile(target, module, kernel);
      !status)
    return status.error();
  std::lock_guard lock(mutex);
  if (cache.size() == kCapacity)
    cache.pop_front();
  return cache.emplace_back(std::move(key), std::move(program)).second;
}
