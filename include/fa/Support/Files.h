//===- Files.h - Reading within limits, and writing whole -----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_SUPPORT_FILES_H
#define FA_SUPPORT_FILES_H

#include "llvm/Support/Error.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/raw_ostream.h"

namespace mlir::fa {

/// Reads the file at `path`, or the standard input if it is "-". It is an error
/// if that has more than `maxBytes`, or is a stream of more than 256 MiB.
llvm::Expected<std::unique_ptr<llvm::MemoryBuffer>>
readFile(llvm::StringRef path, uint64_t maxBytes);

/// Replaces the file that `path` names or links to, whole or not at all. It
/// writes into a pipe or a device, and "-" is the standard output.
llvm::Error writeFile(llvm::StringRef path, llvm::StringRef bytes);

/// Fails if `writeFile` would fail on one of `outputs` whatever the bytes, or
/// would replace another of them or one of `inputs`.
llvm::Error checkOutputs(llvm::ArrayRef<std::string> outputs,
                         llvm::ArrayRef<std::string> inputs);

/// Makes a write past `ulimit -f` fail, where it would end the process. This is
/// for tools, after `InitLLVM`: a library leaves signals alone.
void surviveFileSizeLimit();

/// A file that is removed with this object. `error` says if there is none.
struct TemporaryFile {
  explicit TemporaryFile(llvm::StringRef suffix)
      : error(llvm::sys::fs::createTemporaryFile("fa", suffix, path)),
        remover(path) {}

  std::string read() const {
    auto buffer = llvm::MemoryBuffer::getFile(path);
    return buffer ? (*buffer)->getBuffer().str() : "";
  }

  llvm::SmallString<128> path;
  std::error_code error;
  llvm::FileRemover remover;
};

} // namespace mlir::fa

#endif // FA_SUPPORT_FILES_H
