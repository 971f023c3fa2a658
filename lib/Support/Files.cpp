//===- Files.cpp - Reading within limits, and writing whole ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Support/Files.h"

#include "llvm/ADT/ScopeExit.h"

using namespace llvm;
namespace fs = llvm::sys::fs;

static Error refuseSize(uint64_t maxBytes) {
  return createStringError("it is past the limit of " + Twine(maxBytes >> 20) +
                           " MiB");
}

/// A stream does not say its size, and may have no end.
static Expected<std::unique_ptr<MemoryBuffer>>
readStream(fs::file_t stream, StringRef name, uint64_t maxBytes) {
  std::string bytes, chunk(size_t{1} << 16, 0);
  while (true) {
    Expected<size_t> count =
        fs::readNativeFile(stream, {chunk.data(), chunk.size()});
    if (!count)
      return count.takeError();
    if (*count == 0)
      return MemoryBuffer::getMemBufferCopy(bytes, name);
    if (bytes.size() + *count > maxBytes)
      return refuseSize(maxBytes);
    bytes.append(chunk, 0, *count);
  }
}

Expected<std::unique_ptr<MemoryBuffer>> mlir::fa::readFile(StringRef path,
                                                           uint64_t maxBytes) {
  uint64_t maxStreamBytes = std::min(maxBytes, uint64_t{256} << 20);
  if (path == "-")
    return readStream(fs::getStdinHandle(), "<stdin>", maxStreamBytes);

  Expected<fs::file_t> file = fs::openNativeFileForRead(path);
  if (!file)
    return file.takeError();
  scope_exit closer([&] { fs::closeFile(*file); });
  fs::file_status status;
  if (std::error_code error = fs::status(*file, status))
    return errorCodeToError(error);
  if (!fs::is_regular_file(status))
    return readStream(*file, path, maxStreamBytes);
  if (status.getSize() > maxBytes)
    return refuseSize(maxBytes);
  return errorOrToExpected(
      MemoryBuffer::getOpenFile(*file, path, status.getSize()));
}

Error mlir::fa::writeFile(StringRef path, StringRef bytes) {
  if (path == "/dev/null")
    return Error::success();
  return writeToOutput(path, [&](raw_ostream &os) {
    // A stream that is destroyed with an error in it aborts the program.
    auto &file = static_cast<raw_fd_ostream &>(os);
    (file << bytes).flush();
    std::error_code error = file.error();
    file.clear_error();
    return error ? createFileError(path, error) : Error::success();
  });
}
