//===- fa-tune.cpp - Find the quickest schedules --------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Compiler/Compiler.h"
#include "fa/Support/Files.h"
#include "fa/Tuner/Tuner.h"

#include "llvm/Support/CommandLine.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

using namespace llvm;

namespace {
struct Flags {
  cl::OptionCategory category{"fa-tune options"};
  cl::opt<std::string> input{cl::Positional, cl::desc("<description>"),
                             cl::Required, cl::cat(category)};
  cl::opt<std::string> target{"target", cl::desc("The GPU to tune for"),
                              cl::Required, cl::cat(category)};
  cl::list<std::string> shapes{
      "shape", cl::desc("The sizes of a call; may be given many times"),
      cl::value_desc("batch=8,q-len=1,kv-len=4096"), cl::OneOrMore,
      cl::cat(category)};
  cl::opt<std::string> output{"o",
                              cl::desc("The tuning file to write or add to"),
                              cl::value_desc("file"), cl::cat(category)};
  cl::opt<bool> list{"list",
                     cl::desc("Only list schedules, which needs no GPU"),
                     cl::cat(category)};
  cl::opt<unsigned> budget{
      "budget", cl::desc("The most trials for a shape (100)"),
      cl::init(fa_mlir::tuner::Options().budget), cl::cat(category)};
  cl::opt<unsigned> jobs{"jobs",
                         cl::desc("Kernels to compile at once (one a core)"),
                         cl::cat(category)};
};
} // namespace

static int fail(const Twine &message) {
  WithColor::error(errs(), "fa-tune") << message << '\n';
  return 1;
}

int main(int argc, char **argv) {
  InitLLVM init(argc, argv);
  mlir::fa::surviveFileSizeLimit();
  Flags flags;
  cl::HideUnrelatedOptions(flags.category);
  cl::ParseCommandLineOptions(argc, argv, "Tunes an attention kernel\n");
  if (flags.list != flags.output.empty() || flags.output == "-")
    return fail("either name a tuning file with -o, or ask for --list");
  if (flags.budget == 0)
    return fail("--budget must be at least 1");
  auto file = mlir::fa::readFile(flags.input, mlir::fa::kMaxSourceBytes);
  if (!file)
    return fail("cannot read " + flags.input + ": " +
                toString(file.takeError()));

  fa_mlir::tuner::Options options = {
      .source = (*file)->getBuffer().str(),
      .sourceName = flags.input,
      .target = flags.target,
      .shapes = {flags.shapes.begin(), flags.shapes.end()},
      .path = flags.output,
      .budget = flags.budget,
      .jobs = flags.jobs,
      .report = [](StringRef line) {
        (outs() << line << '\n').flush();
        return true;
      }};
  fa_mlir::runtime::Status status = flags.list ? fa_mlir::tuner::list(options)
                                               : fa_mlir::tuner::tune(options);
  if (status)
    return 0;
  if (status.error().kind != fa_mlir::runtime::Error::Kind::Compile)
    return fail(status.error().message);
  errs() << status.error().message << '\n';
  return 1;
}
