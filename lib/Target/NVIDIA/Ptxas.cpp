//===- Ptxas.cpp - Running NVIDIA's assembler -----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Ptx.h"

#include "fa/Support/Files.h"

#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/Regex.h"

#include <csignal>
#include <cstring>
#include <sys/wait.h>
#include <thread>

using namespace mlir;
using namespace mlir::fa;
using namespace mlir::fa::nvidia;

/// Returns the path of ptxas, or an empty one to leave the job to the driver.
static std::string findPtxas() {
  if (std::optional<std::string> path = llvm::sys::Process::GetEnv("FA_PTXAS"))
    return *path;
  std::optional<std::string> home = llvm::sys::Process::GetEnv("CUDA_HOME");
  if (home && llvm::sys::fs::can_execute(*home + "/bin/ptxas"))
    return *home + "/bin/ptxas";
  if (llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName("ptxas"))
    return *path;
  constexpr StringLiteral kToolkit = "/usr/local/cuda/bin/ptxas";
  return llvm::sys::fs::can_execute(kToolkit) ? kToolkit.str() : "";
}

/// Runs `command` with its output in `log`. LLVM's wait would take the
/// program's alarm, and would count any signal as the end of the time.
static LogicalResult run(ArrayRef<StringRef> command, StringRef log,
                         std::string &problem) {
  using namespace std::chrono;
  constexpr minutes kLimit(10);
  pid_t child = llvm::sys::ExecuteNoWait(command.front(), command, std::nullopt,
                                         {StringRef(), log, log}, 0, &problem)
                    .Pid;
  if (child == llvm::sys::ProcessInfo::InvalidPid)
    return failure();
  int status = 0;
  pid_t ended = 0;
  for (auto end = steady_clock::now() + kLimit;
       (ended = waitpid(child, &status, WNOHANG)) == 0;) {
    if (steady_clock::now() > end) {
      kill(child, SIGKILL);
      problem = llvm::formatv("it ran past {0} minutes. ", kLimit.count());
    }
    std::this_thread::sleep_for(milliseconds(2));
  }
  if (ended != child)
    problem = llvm::sys::StrError() + ". ";
  else if (WIFSIGNALED(status))
    problem += strsignal(WTERMSIG(status));
  return success(ended == child && status == 0);
}

static StringRef findNumber(StringRef log, StringRef pattern) {
  SmallVector<StringRef> groups;
  return llvm::Regex(pattern).match(log, &groups) ? groups[1] : "?";
}

LogicalResult nvidia::assemble(Location loc, StringRef ptx, const Chip &chip,
                               StringRef ptxas, Binary &binary) {
  std::string program = ptxas.empty() ? findPtxas() : ptxas.str();
  if (program.empty()) {
    binary.report = "no ptxas: the driver will compile the PTX";
    return success();
  }

  TemporaryFile source("ptx"), cubin("cubin"), logFile("log");
  for (const TemporaryFile *file : {&source, &cubin, &logFile})
    if (file->error)
      return emitError(loc, "cannot make a temporary file: ")
             << file->error.message();
  if (llvm::Error error = writeFile(source.path, ptx))
    return emitError(loc, "cannot write PTX: ") << toString(std::move(error));

  std::string problem;
  LogicalResult status = run(
      {program, "-v", "--gpu-name", chip.name, source.path, "-o", cubin.path},
      logFile.path, problem);
  std::string log = logFile.read();
  if (failed(status))
    return emitError(loc, "'") << program << "' failed: " << problem << log;

  // ptxas only mentions it when it serialises the products or ignores
  // setmaxnreg, though that takes the kernel's speed.
  for (StringRef line : llvm::split(log, '\n'))
    if (line.contains("Potential Performance Loss"))
      return emitError(loc, "ptxas cannot keep the schedule; use fewer keys or "
                            "queries. It says: ")
             << line;
  // The frame holds spilled registers, and whatever never became registers.
  StringRef spills = findNumber(log, "([0-9]+) bytes stack frame");
  llvm::to_integer(spills, binary.spilledBytes);
  binary.report =
      llvm::formatv("{0} registers at launch, {1} bytes spilled",
                    findNumber(log, "Used ([0-9]+) registers"), spills);
  binary.module.forms.push_back(
      {::fa_mlir::runtime::Code::Format::Cubin, cubin.read()});
  return success();
}
