//===- Files.cpp - Reading within limits, and writing whole ---------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Support/Files.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"

#include <csignal>
#include <sys/resource.h>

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

/// Returns the real path of the file that a write to `path` replaces or makes,
/// or an empty one if `path` can only be written into.
static ErrorOr<std::string> findReplaced(StringRef path) {
  if (path == "-")
    return "";
  if (path.empty())
    return std::errc::no_such_file_or_directory;
  if (fs::is_directory(path))
    return std::errc::is_a_directory;
  SmallString<128> real;
  if (fs::is_symlink_file(path)) {
    // The likes of /dev/stdout stand for a file that someone holds open.
    if (path.starts_with("/dev/") || path.starts_with("/proc/") ||
        !fs::is_regular_file(path) || fs::real_path(path, real))
      return "";
    return std::string(real);
  }
  if (fs::exists(path) && !fs::is_regular_file(path))
    return "";
  StringRef folder = sys::path::parent_path(path);
  if (std::error_code error =
          fs::real_path(folder.empty() ? "." : folder, real))
    return error;
  sys::path::append(real, sys::path::filename(path));
  return std::string(real);
}

static std::error_code writeInto(StringRef path, StringRef bytes,
                                 fs::CreationDisposition disposition) {
  std::error_code error;
  raw_fd_ostream file(path, error, disposition);
  if (error)
    return error;
  (file << bytes).flush();
  if (path != "-")
    file.close();
  // A stream that is destroyed with an error in it aborts the program.
  error = file.error();
  file.clear_error();
  return error;
}

/// LLVM's `writeToOutput` would take over the process's signals, and takes a
/// '%' anywhere in the path for a wildcard.
static std::error_code replace(StringRef path, StringRef bytes) {
  // A write past this limit would end the process, and leave the draft behind.
  if (rlimit limit = {};
      getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes.size() > limit.rlim_cur)
    return std::make_error_code(std::errc::file_too_large);
  SmallString<128> draft = sys::path::parent_path(path);
  sys::path::append(draft, ".fa-" + Twine(sys::Process::getProcessId()) + "-" +
                               Twine(sys::Process::GetRandomNumber()));
  std::error_code error = writeInto(draft, bytes, fs::CD_CreateNew);
  if (error == std::errc::file_exists)
    return error;
  FileRemover remover(draft);
  if (error)
    return error;
  // Some file systems have no permissions to keep.
  if (ErrorOr<fs::perms> permissions = fs::getPermissions(path))
    std::ignore = fs::setPermissions(draft, *permissions);
  return fs::rename(draft, path);
}

Error mlir::fa::writeFile(StringRef path, StringRef bytes) {
  ErrorOr<std::string> replaced = findReplaced(path);
  if (path == "-")
    outs().flush();
  std::error_code error = !replaced ? replaced.getError()
                          : replaced->empty()
                              ? writeInto(path, bytes, fs::CD_CreateAlways)
                              : replace(*replaced, bytes);
  return error ? createFileError(path, error) : Error::success();
}

Error mlir::fa::checkOutputs(ArrayRef<std::string> outputs,
                             ArrayRef<std::string> inputs) {
  StringSet<> written;
  for (const std::string &path : outputs) {
    ErrorOr<std::string> replaced = findReplaced(path);
    if (!replaced)
      return createFileError(path, replaced.getError());
    if (path == "-" && count(outputs, path) > 1)
      return createStringError("'-' is named for two outputs");
    if (replaced->empty())
      continue;
    if (std::error_code error = fs::access(sys::path::parent_path(*replaced),
                                           fs::AccessMode::Write))
      return createFileError(path, error);
    if (!written.insert(*replaced).second)
      return createStringError("'" + path + "' is named for two outputs");
    for (const std::string &input : inputs)
      if (fs::equivalent(input, *replaced))
        return createStringError("the output '" + path +
                                 "' would replace the input '" + input + "'");
  }
  return Error::success();
}

void mlir::fa::surviveFileSizeLimit() {
  // Child processes would inherit SIG_IGN, and might not notice a failed write.
  std::signal(SIGXFSZ, [](int) {});
}
