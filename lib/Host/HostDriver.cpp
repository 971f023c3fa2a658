//===- HostDriver.cpp - Runs kernels for the target cpu -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Host/HostDriver.h"

#include "fa/Support/BackEnds.h"

#include "llvm/ADT/APFloat.h"
#include "llvm/ExecutionEngine/Orc/AbsoluteSymbols.h"
#include "llvm/ExecutionEngine/Orc/ExecutionUtils.h"
#include "llvm/ExecutionEngine/Orc/LLJIT.h"

#include <bit>

using namespace fa_mlir;
using namespace llvm;

//===----------------------------------------------------------------------===//
// Conversions of 16-bit floats
//===----------------------------------------------------------------------===//

// LLVM calls these where the processor has no instruction, and the system's
// libgcc may predate them. A 16-bit float travels in the low half of a float's
// register, on x86-64 and on AArch64 alike.

static float extendHalf(_Float16 value) { return value; }

template <typename From>
static _Float16 truncateToHalf(From value) {
  return static_cast<_Float16>(value);
}

template <typename From>
static float truncateToBFloat(From value) {
  APFloat result(value);
  bool inexact = false;
  result.convert(APFloat::BFloat(), APFloat::rmNearestTiesToEven, &inexact);
  return std::bit_cast<float>(
      static_cast<uint32_t>(result.bitcastToAPInt().getZExtValue()));
}

static Error defineLibraries(orc::LLJIT &jit) {
  orc::SymbolMap symbols;
  auto define = [&](StringRef name, auto *function) {
    symbols[jit.mangleAndIntern(name)] = {orc::ExecutorAddr::fromPtr(function),
                                          JITSymbolFlags::Exported};
  };
  define("__extendhfsf2", &extendHalf);
  define("__truncsfhf2", &truncateToHalf<float>);
  define("__truncdfhf2", &truncateToHalf<double>);
  define("__truncsfbf2", &truncateToBFloat<float>);
  define("__truncdfbf2", &truncateToBFloat<double>);

  // The process's global scope has libc, but has libm only by luck.
  auto math = orc::DynamicLibrarySearchGenerator::Load(
      "libm.so.6", jit.getDataLayout().getGlobalPrefix());
  if (!math)
    return math.takeError();
  jit.getMainJITDylib().addGenerator(std::move(*math));
  return jit.getMainJITDylib().define(orc::absoluteSymbols(std::move(symbols)));
}

//===----------------------------------------------------------------------===//
// The driver
//===----------------------------------------------------------------------===//

namespace {
class HostKernel final : public runtime::Kernel {
public:
  Error link(StringRef object, StringRef name) {
    if (Error error = orc::LLJITBuilder()
                          .setPlatformSetUp(orc::setUpInactivePlatform)
                          .create()
                          .moveInto(jit))
      return error;
    // The reason for a failed link comes here, and not from the lookup.
    jit->getExecutionSession().setErrorReporter(
        [this](Error error) { linkErrors += toString(std::move(error)); });
    if (Error error = defineLibraries(*jit))
      return error;
    if (Error error =
            jit->addObjectFile(MemoryBuffer::getMemBufferCopy(object, name)))
      return error;
    Expected<orc::ExecutorAddr> address = jit->lookup(name);
    if (!address)
      return createStringError(toString(address.takeError()) + " " +
                               linkErrors);
    function = address->toPtr<void(void **)>();
    return Error::success();
  }

  runtime::Status launch(const runtime::LaunchConfig &config) override {
    function(config.parameters.data());
    return {};
  }

private:
  std::string linkErrors;
  std::unique_ptr<orc::LLJIT> jit;
  void (*function)(void **) = nullptr;
};

class HostDriver final : public runtime::Driver {
public:
  unsigned getProcessorCount() const override { return 1; }

  runtime::Result<std::unique_ptr<runtime::Kernel>>
  load(const runtime::Module &module, const runtime::Launch &launch) override {
    auto code = find_if(module.forms, [](const runtime::Code &form) {
      return form.format == runtime::Code::Format::HostObject;
    });
    if (code == module.forms.end())
      return runtime::Error{Kind::Unsupported,
                            "kernel '" + launch.kernel + "' has no host code"};
    auto kernel = std::make_unique<HostKernel>();
    if (Error error = kernel->link(code->bytes, launch.kernel))
      return runtime::Error{Kind::Device,
                            "cannot load kernel '" + launch.kernel +
                                "': " + toString(std::move(error))};
    return std::unique_ptr<runtime::Kernel>(std::move(kernel));
  }

  runtime::Status encode(const runtime::TensorMapDescription &description,
                         runtime::TensorMap &map) override {
    return runtime::Error{Kind::Unsupported, "the host has no tensor maps"};
  }

private:
  using Kind = runtime::Error::Kind;
};
} // namespace

std::unique_ptr<runtime::Driver> host::createDriver() {
  mlir::fa::registerHostBackEnd();
  return std::make_unique<HostDriver>();
}
