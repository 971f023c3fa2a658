//===- Program.h - A kernel compiled for the host -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_PROGRAM_H
#define FA_EMULATOR_PROGRAM_H

#include "Retarget.h"

namespace llvm::orc {
class LLJIT;
} // namespace llvm::orc

namespace fa_mlir::emulator {

class Program {
public:
  /// Compiles one kernel of a module in bitcode or text, unless this process
  /// has done so lately.
  static runtime::Result<std::shared_ptr<const Program>>
  get(const Target &target, llvm::StringRef module, llvm::StringRef kernel);

  ~Program();

  KernelInfo info;
  void (*entry)(void *const *parameters) = nullptr;
  std::vector<runtime::MemoryRange> variables;

private:
  Program();
  runtime::Status compile(const Target &target, llvm::StringRef module,
                          llvm::StringRef kernel);
  llvm::Error link();

  std::unique_ptr<llvm::orc::LLJIT> jit;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_PROGRAM_H
