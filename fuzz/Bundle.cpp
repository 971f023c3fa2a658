//===- Bundle.cpp - Fuzzes the runtime, from a file to a launch -----------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fuzzer.h"

#include "fa/Runtime/BundleFile.h"
#include "fa/Runtime/Executable.h"

#include <cstring>
#include <zlib.h>

using namespace fa_mlir::runtime;

namespace {
struct IdleKernel : Kernel {
  Status launch(const LaunchConfig &config) override {
    for (size_t axis = 0; axis < config.grid.size(); ++axis)
      require(config.cluster[axis] &&
                  config.grid[axis] % config.cluster[axis] == 0,
              "clusters divide the grid");
    return {};
  }
};

struct IdleDriver : Driver {
  unsigned getProcessorCount() const override { return 132; }
  unsigned getMaxClusterSize() const override { return 16; }
  Result<std::unique_ptr<Kernel>> load(const Module &,
                                       const Launch &) override {
    return std::unique_ptr<Kernel>(std::make_unique<IdleKernel>());
  }
  Status encode(const TensorMapDescription &, TensorMap &) override {
    return {};
  }
};
} // namespace

/// Calls an entry with `size` for each dynamic size. Only scalars are read.
static void call(Executable &executable, const Entry &entry, int64_t size) {
  alignas(256) static char memory[256];
  std::vector<ArgumentValue> values;
  for (const Argument &argument : entry.arguments) {
    ArgumentValue value = {memory, argument.type,
                           static_cast<unsigned>(argument.shape.size())};
    // Tensors lie apart, as a launch refuses an output that overlaps one.
    if (argument.kind != Argument::Kind::Scalar)
      value.data = reinterpret_cast<void *>((values.size() + 1) << 48);
    uint64_t stride = 1;
    for (unsigned dim = value.rank; dim-- > 0; stride *= value.sizes[dim]) {
      int64_t declared = argument.shape[dim];
      value.sizes[dim] = declared == Argument::kDynamic ? size : declared;
      value.strides[dim] = static_cast<int64_t>(stride);
    }
    values.push_back(value);
  }
  (void)executable.launch({values, memory, uint64_t{1} << 40});
}

/// Returns a file with `manifest`, some code, and the right checksum, which no
/// mutation of a whole file would keep.
static std::string wrap(std::string_view manifest) {
  std::string body = std::string(manifest) + std::string(1024, 0);
  struct {
    uint32_t checksum;
    uint64_t manifestBytes, codeBytes;
  } __attribute__((packed)) fields = {
      static_cast<uint32_t>(
          crc32_z(0, reinterpret_cast<Bytef *>(body.data()), body.size())),
      manifest.size(), body.size() - manifest.size()};
  std::string header = writeBundle({}).substr(0, 32);
  std::memcpy(&header[header.size() - sizeof(fields)], &fields, sizeof(fields));
  return header + body;
}

void fuzz(std::string_view input) {
  Result<Bundle> bundle =
      hasBundleMagic(input) ? readBundle(input) : readBundle(wrap(input));
  if (!bundle)
    return;
  std::string written = writeBundle(*bundle);
  Result<Bundle> again = readBundle(written);
  require(again && writeBundle(*again) == written,
          "what was read can be written and read again");

  IdleDriver driver;
  for (const Entry &entry : bundle->entries)
    if (auto executable = Executable::create(*bundle, entry, driver))
      for (int64_t size : {0, 1, 300, 1 << 27})
        call(**executable, entry, size);
}
