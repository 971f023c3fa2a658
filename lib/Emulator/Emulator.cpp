//===- Emulator.cpp - The emulator as a driver ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "fa/Emulator/Emulator.h"

#include "Dispatcher.h"
#include "Flags.h"
#include "Program.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>

using namespace fa_mlir::emulator;
using namespace fa_mlir::runtime;
using llvm::Twine;

namespace {

/// A launch's own copy of its parameters, each aligned as a tensor map is.
class Parameters {
public:
  Parameters(std::span<void *> values, std::span<const uint64_t> sizes) {
    for (auto [value, bytes] : llvm::zip_equal(values, sizes)) {
      void *copy = copies.emplace_back(bytes / sizeof(TensorMap) + 1).data();
      std::memcpy(copy, value, bytes);
      addresses.push_back(copy);
      ranges.push_back({uint64_t(copy), bytes, /*writable=*/false});
    }
  }

  std::vector<void *> addresses;
  std::vector<MemoryRange> ranges;

private:
  std::deque<std::vector<TensorMap>> copies;
};

class EmulatedKernel final : public Kernel {
public:
  EmulatedKernel(const Target &target, const Options &options, std::string name,
                 std::shared_ptr<const Program> program)
      : target(target), options(options), name(std::move(name)),
        program(std::move(program)) {}

  Status launch(const LaunchConfig &config) override;

private:
  Status check(const LaunchConfig &config) const;
  uint64_t getSharedEnd(const LaunchConfig &config) const {
    return program->info.dynamicShared +
           (program->info.definesShared ? 0 : config.sharedBytes);
  }
  Error report(Error::Kind kind, const Twine &message) const {
    return {kind, ("kernel '" + name + "'" + message).str()};
  }

  const Target &target;
  Options options;
  std::string name;
  std::shared_ptr<const Program> program;
};

class EmulatedDriver final : public Driver {
public:
  EmulatedDriver(const Target &target, const Options &options)
      : target(target), options(options) {}

  unsigned getProcessorCount() const override { return options.processors; }
  unsigned getMaxClusterSize() const override { return options.clusterSize; }
  Result<std::unique_ptr<Kernel>> load(const Module &module,
                                       const Launch &launch) override;
  Status encode(const TensorMapDescription &tensor, TensorMap &map) override {
    return target.encode(tensor, map);
  }

private:
  const Target &target;
  Options options;
};

} // namespace

static uint64_t getVolume(std::array<uint32_t, 3> size) {
  return llvm::SaturatingMultiply(uint64_t(size[0]) * size[1],
                                  uint64_t(size[2]));
}

Status EmulatedKernel::check(const LaunchConfig &config) const {
  // The limits of CUDA, which are the tightest.
  static constexpr uint32_t kMaxGrid[] = {INT32_MAX, UINT16_MAX, UINT16_MAX};
  const Target::Properties &limits = target.properties;
  auto reject = [&](const Twine &message) {
    return report(Error::Kind::InvalidArgument, ": " + message);
  };

  if (limits.maxClusterBlocks == 1 && getVolume(config.cluster) > 1)
    return reject("it is launched in clusters, but " + limits.name +
                  " has none");
  if (uint64_t blocks = getVolume(config.cluster);
      !blocks || blocks > options.clusterSize)
    return reject("a cluster has " + Twine(blocks) +
                  " blocks, but must have from 1 to " +
                  Twine(options.clusterSize));
  for (auto [size, members] : llvm::zip_equal(config.grid, config.cluster))
    if (size % members)
      return reject("a grid dimension is " + Twine(size) +
                    ", but must be a multiple of the cluster's " +
                    Twine(members));
  for (auto [size, limit] : llvm::zip_equal(config.grid, kMaxGrid))
    if (!size || size > limit)
      return reject("a grid dimension is " + Twine(size) +
                    ", but must be from 1 to " + Twine(limit));
  if (uint64_t threads = getVolume(config.block);
      !threads || threads > limits.maxBlockThreads)
    return reject("a block has " + Twine(threads) +
                  " threads, but must have from 1 to " +
                  Twine(limits.maxBlockThreads));
  if (uint64_t bytes = getSharedEnd(config) - limits.sharedBegin;
      bytes > limits.maxSharedBytes)
    return reject("a block needs " + Twine(bytes) +
                  " bytes of shared memory, but " + limits.name + " has " +
                  Twine(limits.maxSharedBytes));
  if (size_t count = program->info.parameterBytes.size();
      count != config.parameters.size())
    return reject("it has " + Twine(count) + " parameters, but is given " +
                  Twine(config.parameters.size()));
  return {};
}

/// Appends what a launch has counted, in the order of the sites' locations.
static void append(const BankTally &tally, const std::string &kernel,
                   std::vector<BankConflicts> &all) {
  size_t first = all.size();
  for (const auto &[site, counts] : tally) {
    BankConflicts &entry = all.emplace_back(counts);
    entry.kernel = kernel;
    entry.site = site->text;
  }
  auto locate = [](const BankConflicts &entry) {
    return llvm::StringRef(entry.site).rsplit('(').second;
  };
  std::stable_sort(all.begin() + first, all.end(),
                   [&](const BankConflicts &a, const BankConflicts &b) {
                     return locate(a).compare_numeric(locate(b)) < 0;
                   });
}

Status EmulatedKernel::launch(const LaunchConfig &config) {
  if (Status status = check(config); !status)
    return status;
  Parameters parameters(config.parameters, program->info.parameterBytes);
  Grid grid = {config.grid,
               config.block,
               config.cluster,
               target.properties.waveSize,
               target.properties.sharedBegin,
               uint32_t(getSharedEnd(config))};
  grid.global.allow(config.memory);
  grid.global.allow(parameters.ranges);
  grid.global.allow(program->variables);
  GlobalHistory history;
  if (!options.allowsGlobalRaces)
    grid.global.history = &history;
  BankTally banks;
  if (options.bankConflicts)
    grid.banks = &banks;
  Causality causality;
  Flags flags(causality, target.properties.repeatsReleases);
  if (llvm::any_of(program->info.operations, [](const auto &operation) {
        return operation->usesFlags;
      })) {
    grid.causality = &causality;
    grid.flags = &flags;
  }

  auto kernel = [&] { program->entry(parameters.addresses.data()); };
  Dispatcher dispatcher(target, grid, options, kernel);
  static thread_local StackPool stacks;
  if (!stacks.reserve(dispatcher.getResidentThreads(),
                      program->info.stackBytes))
    return report(Error::Kind::Device, ": the host has no memory for stacks");
  if (std::optional<std::string> error = dispatcher.run(stacks))
    return report(Error::Kind::Device,
                  ", seed " + Twine(options.seed) + ", " + *error);
  if (options.bankConflicts)
    append(banks, name, *options.bankConflicts);
  return {};
}

/// The size of a parameter, if the manifest alone tells it.
static std::optional<uint64_t> getBytes(const Parameter &parameter) {
  if (const auto *integer = std::get_if<IntegerParameter>(&parameter))
    return integer->bytes;
  if (std::holds_alternative<TensorMapParameter>(parameter))
    return sizeof(TensorMap);
  return std::nullopt;
}

Result<std::unique_ptr<Kernel>> EmulatedDriver::load(const Module &module,
                                                     const Launch &launch) {
  auto reject = [&](Error::Kind kind, const Twine &message) {
    return Error{kind, ("kernel '" + launch.kernel + "': " + message).str()};
  };
  auto code = std::ranges::find_if(module.forms, [](const Code &form) {
    return form.format == Code::Format::Metallib ||
           form.format == Code::Format::LLVMBitcode;
  });
  if (code == module.forms.end())
    return reject(Error::Kind::Unsupported,
                  "the emulator needs the module as LLVM bitcode");
  auto program = Program::get(target, code->bytes, launch.kernel);
  if (!program)
    return program.error();

  for (auto [parameter, bytes] :
       llvm::zip(launch.parameters, (*program)->info.parameterBytes))
    if (uint64_t given = getBytes(parameter).value_or(bytes); given != bytes)
      return reject(Error::Kind::BadBundle,
                    "parameter " +
                        Twine(&parameter - launch.parameters.data()) + " has " +
                        Twine(bytes) + " bytes, but the manifest passes " +
                        Twine(given));
  return std::unique_ptr<Kernel>(std::make_unique<EmulatedKernel>(
      target, options, launch.kernel, std::move(*program)));
}

Result<std::unique_ptr<Driver>>
fa_mlir::emulator::createDriver(std::string_view name, const Options &options) {
  const Target *targets[] = {&getHopper(), &getBlackwell(), &getCDNA3(),
                             &getCDNA4(),  &getAppleM1(),   &getAppleM5()};
  auto names = llvm::map_range(
      targets, [](const Target *target) { return target->properties.name; });
  auto found = llvm::find(names, llvm::StringRef(name));
  if (found == names.end())
    return Error{Error::Kind::Unsupported,
                 ("the emulator has no target '" + Twine(name) + "'; it has " +
                  llvm::join(names, ", "))
                     .str()};
  const Target &target = **found.getCurrent();
  if (options.bankConflicts && !target.properties.countsBankConflicts)
    return Error{Error::Kind::Unsupported,
                 "the emulator does not count the bank conflicts of " +
                     std::string(name)};
  Options chosen = options;
  if (unsigned limit = target.properties.maxClusterBlocks; limit == 1)
    chosen.clusterSize = 1;
  else if (!options.clusterSize || options.clusterSize > limit)
    return Error{Error::Kind::InvalidArgument,
                 ("the cluster size is " + Twine(options.clusterSize) +
                  ", but must be from 1 to " + Twine(limit))
                     .str()};
  return std::unique_ptr<Driver>(
      std::make_unique<EmulatedDriver>(target, chosen));
}
