//===- Fixtures.h - A small bundle and a driver that records --------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_UNITTESTS_RUNTIME_FIXTURES_H
#define FA_UNITTESTS_RUNTIME_FIXTURES_H

#include "fa/Runtime/Executable.h"

#include "gmock/gmock.h"

#include <atomic>
#include <cstring>
#include <mutex>

namespace fa_mlir::runtime::test {

/// Matches a `Result` that is an error of `kind` whose message has `text`.
MATCHER_P2(failsWith, kind, text, "") {
  if (arg)
    return false;
  *result_listener << "whose message is: " << arg.error().message;
  return arg.error().kind == kind &&
         arg.error().message.find(text) != std::string::npos;
}

/// `y = alpha * x` on rows of 8, with a plan for each of empty, aligned and
/// other calls. It uses every part of the manifest.
inline Bundle makeBundle() {
  using enum Argument::Kind;
  constexpr int64_t kAny = Argument::kDynamic;
  Launch fast = {0,
                 "fast",
                 {"min(device.processors, ceildiv(x.size0, 4))", "1", "1"},
                 {128, 1, 1},
                 {"1", "1", "1"},
                 65536,
                 {IntegerParameter{4, "x.size0"}, ScalarParameter{"alpha"},
                  TensorMapParameter{ElementType::F16,
                                     "x.address",
                                     {"8", "x.size0"},
                                     {"x.stride0 * 2"},
                                     {8, 4},
                                     128}}};
  Launch slow = {1,
                 "slow",
                 {"x.size0", "1", "1"},
                 {32, 1, 1},
                 {"1", "1", "1"},
                 0,
                 {IntegerParameter{8, "workspace.address"}}};
  Entry entry = {
      "scale",
      "sm_90a",
      {{"x", Input, ElementType::F16, {kAny, 8}},
       {"y", Output, ElementType::F16, {kAny, 8}},
       {"alpha", Scalar, ElementType::F32, {}}},
      {{"x.size0 == y.size0", "'y' has {y.size0} rows, but 'x' has {x.size0}"}},
      {{"empty", "x.size0 == 0", "", "0", {}},
       {"fast", "x.address % 16 == 0 && x.stride0 % 8 == 0", "", "0", {fast}},
       {"slow",
        "1",
        "\"x\" is\tmisaligned\x01",
        "x.size0 * 16",
        {slow, slow}}}};
  return {{entry},
          {{{{Code::Format::PTX, "ptx"},
             {Code::Format::Cubin, std::string("cu\0bin", 6)}}},
           {{{Code::Format::PTX, "only ptx"}}}}};
}

inline void *at(uintptr_t address) { return reinterpret_cast<void *>(address); }

/// A call of `makeBundle`'s entry that takes the fast plan.
struct Arguments {
  explicit Arguments(int64_t rows = 10)
      : values{{{at(0x1000), ElementType::F16, 2, {rows, 8}, {16, 1}},
                {at(0x2000), ElementType::F16, 2, {rows, 8}, {8, 1}},
                {&alpha, ElementType::F32, 0}}} {}
  Arguments(const Arguments &) = delete;

  float alpha = 0.5F;
  std::array<ArgumentValue, 3> values;
  ArgumentValue &x = values[0], &y = values[1];
  Call call = {values};
};

/// Records what it is asked to do, and runs nothing.
class FakeDriver final : public Driver {
public:
  struct Launched {
    std::string kernel;
    std::array<uint32_t, 3> grid;
    void *stream;
    /// The first four bytes of each.
    std::vector<uint32_t> parameters;
    std::vector<MemoryRange> memory;
    std::array<uint32_t, 3> cluster;
  };

  unsigned getProcessorCount() const override { return 4; }
  unsigned getMaxClusterSize() const override { return 8; }

  Result<std::unique_ptr<Kernel>> load(const Module &,
                                       const Launch &launch) override {
    if (failLoads)
      return Error{Error::Kind::Device, "out of memory"};
    ++loads;
    return std::unique_ptr<Kernel>(new FakeKernel(*this, launch.kernel));
  }

  Status encode(const TensorMapDescription &description,
                TensorMap &map) override {
    std::scoped_lock lock(mutex);
    map.bytes.fill(std::byte(0xab));
    maps.push_back(description);
    return {};
  }

  bool failLoads = false;
  std::atomic<int> loads = 0;
  std::vector<Launched> launches;
  std::vector<TensorMapDescription> maps;

private:
  struct FakeKernel final : Kernel {
    FakeKernel(FakeDriver &driver, std::string name)
        : driver(driver), name(std::move(name)) {}

    Status launch(const LaunchConfig &config) override {
      Launched launched = {name, config.grid, config.stream};
      for (void *parameter : config.parameters)
        std::memcpy(&launched.parameters.emplace_back(), parameter, 4);
      launched.cluster = config.cluster;
      launched.memory.assign(config.memory.begin(), config.memory.end());
      std::scoped_lock lock(driver.mutex);
      driver.launches.push_back(launched);
      return {};
    }

    FakeDriver &driver;
    std::string name;
  };

  std::mutex mutex;
};

} // namespace fa_mlir::runtime::test

#endif // FA_UNITTESTS_RUNTIME_FIXTURES_H
