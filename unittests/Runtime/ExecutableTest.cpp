//===- ExecutableTest.cpp - From a call to its launches -------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fixtures.h"

#include <bit>
#include <functional>
#include <thread>

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::test;
using testing::ElementsAre;
using testing::FieldsAre;
using enum Error::Kind;

namespace {
struct ExecutableTest : testing::Test {
  Result<std::unique_ptr<Executable>> create() {
    return Executable::create(bundle, entry, driver);
  }

  Result<Selection> launch() {
    if (!executable)
      executable = std::move(*create());
    return executable->launch(arguments.call);
  }

  void useSlowPlan() {
    arguments.x.data = at(0x1002);
    arguments.call.workspace = at(0x3000);
    arguments.call.workspaceBytes = 160;
  }

  Bundle bundle = makeBundle();
  Entry &entry = bundle.entries[0];
  FakeDriver driver;
  Arguments arguments;
  std::unique_ptr<Executable> executable;
};
} // namespace

TEST_F(ExecutableTest, EvaluatesALaunch) {
  arguments.call.stream = at(7);
  ASSERT_TRUE(launch());
  EXPECT_THAT(driver.launches,
              ElementsAre(FieldsAre(
                  "fast", ElementsAre(3, 1, 1), at(7),
                  ElementsAre(10, std::bit_cast<uint32_t>(0.5F), 0xabababab),
                  ElementsAre(FieldsAre(0x1000, (9 * 16 + 8) * 2, false),
                              FieldsAre(0x2000, 10 * 8 * 2, true)),
                  ElementsAre(1, 1, 1))));
  EXPECT_THAT(driver.maps,
              ElementsAre(FieldsAre(
                  ElementType::F16, 0x1000, 2, ElementsAre(8, 10, 0, 0, 0),
                  ElementsAre(32, 0, 0, 0), ElementsAre(8, 4, 0, 0, 0), 128)));
}

TEST_F(ExecutableTest, CapsTheProcessors) {
  arguments.x.sizes[0] = arguments.y.sizes[0] = 100;
  for (auto [limit, blocks] : {std::pair(0U, 4U), {2, 2}, {99, 4}}) {
    arguments.call.maxProcessors = limit;
    ASSERT_TRUE(launch());
    EXPECT_EQ(driver.launches.back().grid[0], blocks);
  }
}

TEST_F(ExecutableTest, EvaluatesAndChecksTheCluster) {
  auto launchWith = [&](const std::array<Formula, 3> &cluster) {
    executable.reset();
    entry.plans[1].launches[0].grid = {"16", "6", "1"};
    entry.plans[1].launches[0].cluster = cluster;
    return launch();
  };
  ASSERT_TRUE(launchWith({"device.cluster_size / 2", "2", "1"}));
  EXPECT_THAT(driver.launches.at(0).cluster, ElementsAre(4, 2, 1));
  EXPECT_THAT(
      launchWith({"8", "2", "1"}),
      failsWith(Unsupported,
                "8x2x1 blocks, but the device runs clusters of 1 to 8"));
  EXPECT_THAT(launchWith({"0", "1", "1"}), failsWith(Unsupported, "0x1x1"));
  EXPECT_THAT(launchWith({"1", "4", "1"}),
              failsWith(Unsupported, "not a multiple of its cluster's 4"));
}

TEST_F(ExecutableTest, LetsATensorMapStartOutsideItsTensor) {
  std::get<TensorMapParameter>(entry.plans[1].launches[0].parameters[2])
      .address = "x.address - 65536";
  ASSERT_TRUE(launch());
  EXPECT_EQ(driver.maps.at(0).address + 65536, 0x1000U);
}

TEST_F(ExecutableTest, IgnoresTheStrideOfASingleRow) {
  arguments.x.sizes[0] = arguments.y.sizes[0] = 1;
  arguments.x.strides[0] = 3;
  EXPECT_EQ(launch()->plan->name, "fast");
  EXPECT_EQ(driver.maps.at(0).byteStrides[0], 0U);
}

TEST_F(ExecutableTest, PassesTheLastStrideOfAStridedArgument) {
  entry.arguments[0] = {"x",
                        Argument::Kind::Input,
                        ElementType::Bool,
                        {Argument::kDynamic, Argument::kDynamic},
                        true};
  entry.plans[1].launches[0].parameters = {IntegerParameter{4, "x.stride1"}};
  for (auto [size, stride, passed, bytes] :
       {std::tuple(3, 5, 5U, 155), {3, 0, 0, 145}, {1, 5, 0, 145}}) {
    arguments.x = {at(0x1000), ElementType::Bool, 2, {10, size}, {16, stride}};
    ASSERT_TRUE(launch());
    EXPECT_THAT(driver.launches.back().parameters, ElementsAre(passed));
    EXPECT_THAT(driver.launches.back().memory[0],
                FieldsAre(0x1000, bytes, false));
  }
}

TEST_F(ExecutableTest, PassesATensorOfRankZeroByAddress) {
  entry.arguments[2].kind = Argument::Kind::Input;
  entry.plans[1].launches[0].parameters = {
      IntegerParameter{8, "alpha.address"}};
  arguments.values[2].data = at(0x4000);
  ASSERT_TRUE(launch());
  EXPECT_THAT(driver.launches.at(0).parameters, ElementsAre(0x4000));
  EXPECT_THAT(driver.launches[0].memory.back(), FieldsAre(0x4000, 4, false));
}

TEST_F(ExecutableTest, CopiesAnIntegerScalar) {
  int32_t size = -7;
  entry.arguments[2].type = ElementType::I32;
  arguments.values[2] = {&size, ElementType::I32, 0};
  ASSERT_TRUE(launch());
  EXPECT_EQ(driver.launches.at(0).parameters[1], uint32_t(size));
}

TEST_F(ExecutableTest, ChecksFloatsOnlyAtALaunch) {
  entry.requirements = {{"alpha.finite", "not finite"},
                        {"alpha.positive", "not positive"}};
  ASSERT_TRUE(launch());
  arguments.alpha = 0;
  EXPECT_THAT(launch(), failsWith(InvalidArgument, "not positive"));
  arguments.alpha = std::numeric_limits<float>::infinity();
  EXPECT_THAT(launch(), failsWith(InvalidArgument, "not finite"));
  arguments.values[2].data = at(4);
  EXPECT_TRUE(executable->select(arguments.call));
}

TEST_F(ExecutableTest, LaunchesAGridInPartsUnderALimit) {
  Launch &only = entry.plans[1].launches[0];
  only.grid[0] = "6";
  only.cluster[0] = "2";
  only.parameters = {IntegerParameter{4, "first_block"}};
  auto getParts = [&](unsigned limit) {
    arguments.call.maxProcessors = limit;
    driver.launches.clear();
    EXPECT_TRUE(launch());
    std::vector<uint32_t> startsAndSizes;
    for (const auto &part : driver.launches)
      startsAndSizes.insert(startsAndSizes.end(),
                            {part.parameters[0], part.grid[0]});
    return startsAndSizes;
  };
  EXPECT_THAT(getParts(3), ElementsAre(0, 2, 2, 2, 4, 2));
  EXPECT_THAT(getParts(0), ElementsAre(0, 6));
  EXPECT_THAT(getParts(driver.getProcessorCount()), ElementsAre(0, 6));
  arguments.call.maxProcessors = 1;
  EXPECT_THAT(launch(), failsWith(InvalidArgument, "raise max_sms"));
}

TEST_F(ExecutableTest, LaunchesNothingForEmptyTensors) {
  arguments.x = arguments.y = {nullptr, ElementType::F16, 2, {0, 8}, {0, 0}};
  EXPECT_EQ(launch()->plan->name, "empty");
  EXPECT_EQ(driver.loads, 0);
}

TEST_F(ExecutableTest, SkipsAnEmptyGrid) {
  entry.plans[1].launches[0].grid[2] = "0";
  ASSERT_TRUE(launch());
  EXPECT_TRUE(driver.launches.empty());
}

TEST_F(ExecutableTest, CoversNegativeStrides) {
  useSlowPlan();
  arguments.x.strides[0] = -8;
  ASSERT_TRUE(launch());
  EXPECT_THAT(driver.launches[0].memory[1],
              FieldsAre(0x1002 - 144, 160, false));
  arguments.x.data = at(0x1000);
  EXPECT_THAT(launch(), failsWith(Unsupported, "negative size or stride"));
}

TEST_F(ExecutableTest, WarnsOnTheFirstLaunchOnly) {
  EXPECT_FALSE(launch()->shouldWarn);
  useSlowPlan();
  EXPECT_FALSE(executable->select(arguments.call)->shouldWarn);
  EXPECT_TRUE(launch()->shouldWarn);
  EXPECT_FALSE(launch()->shouldWarn);
}

TEST_F(ExecutableTest, ChecksTheWorkspace) {
  useSlowPlan();
  EXPECT_EQ(launch()->workspaceBytes, 160U);
  EXPECT_THAT(driver.launches.at(1).parameters, ElementsAre(0x3000));
  EXPECT_THAT(driver.launches[1].memory[0], FieldsAre(0x3000, 160, true));
  arguments.call.workspace = at(0x3008);
  EXPECT_THAT(launch(), failsWith(InvalidArgument, "not aligned to 16"));
  arguments.call.workspaceBytes = 159;
  EXPECT_THAT(launch(), failsWith(InvalidArgument, "159 bytes, but plan"));
  EXPECT_EQ(executable->select(arguments.call)->workspaceBytes, 160U);
}

TEST_F(ExecutableTest, LoadsEachKernelOnce) {
  driver.failLoads = true;
  EXPECT_THAT(launch(), failsWith(Device, "out of memory"));
  driver.failLoads = false;
  ASSERT_TRUE(launch() && launch());
  EXPECT_EQ(driver.loads, 1);
  ASSERT_TRUE(executable->loadKernels());
  EXPECT_EQ(driver.loads, 3);
}

TEST_F(ExecutableTest, ServesManyThreads) {
  useSlowPlan();
  executable = std::move(*create());
  std::atomic<int> warnings = 0;
  std::vector<std::jthread> threads(8);
  for (std::jthread &thread : threads)
    thread = std::jthread([&] {
      for (int i = 0; i < 100; ++i)
        warnings += launch()->shouldWarn;
    });
  threads.clear();
  EXPECT_EQ(warnings, 1);
  EXPECT_EQ(driver.loads, 2);
  EXPECT_EQ(driver.launches.size(), 1600U);
}

TEST_F(ExecutableTest, NamesTheWrongArgument) {
  auto expect = [&](const char *message,
                    const std::function<void(Arguments &)> &edit) {
    Arguments wrong;
    edit(wrong);
    EXPECT_THAT((*create())->launch(wrong.call),
                failsWith(InvalidArgument, message));
  };
  expect("takes 3 arguments (x, y, alpha), but got 2",
         [](auto &a) { a.call.arguments = a.call.arguments.first(2); });
  expect("'y' has type f32, but the kernel takes f16",
         [](auto &a) { a.y.type = ElementType::F32; });
  expect("'x' has rank 99", [](auto &a) { a.x.rank = 99; });
  expect("'x' has size 9 in dimension 1", [](auto &a) { a.x.sizes[1] = 9; });
  expect("'x' has the negative size", [](auto &a) { a.x.sizes[0] = -1; });
  expect("'x' has stride 2 in its last", [](auto &a) { a.x.strides[1] = 2; });
  expect("'y' is written, but", [](auto &a) { a.y.strides[0] = 0; });
  expect("'x' is not aligned", [](auto &a) { a.x.data = at(0x1001); });
  expect("'x' spans more", [](auto &a) { a.x.strides[0] = INT64_MAX / 10; });
  expect("'y' is null", [](auto &a) { a.y.data = nullptr; });
  expect("'alpha' is null", [](auto &a) { a.values[2].data = nullptr; });
  expect("'y' has 3 rows, but 'x' has 10", [](auto &a) { a.y.sizes[0] = 3; });
  EXPECT_TRUE(driver.launches.empty());
}

TEST_F(ExecutableTest, RefusesWhatNoKernelCanTake) {
  arguments.x.sizes[0] = arguments.y.sizes[0] = int64_t(1) << 31;
  arguments.y.data = at(uintptr_t(1) << 40);
  EXPECT_THAT(launch(), failsWith(Unsupported, "signed 32-bit"));
  executable.reset();
  entry.plans.resize(1);
  EXPECT_THAT(launch(), failsWith(Unsupported, "'empty' needs x.size0 == 0"));
}

TEST_F(ExecutableTest, RejectsAnInconsistentEntry) {
  auto expect = [&](const char *message,
                    const std::function<void(Entry &, Launch &)> &edit) {
    entry = makeBundle().entries[0];
    edit(entry, entry.plans[1].launches[0]);
    EXPECT_THAT(create(), failsWith(BadBundle, message));
  };
  expect("module 5", [](auto &, auto &l) { l.module = 5; });
  expect("'z.size0' is unknown",
         [](auto &, auto &l) { l.grid[1] = "z.size0"; });
  expect("limit is 1200", [](auto &, auto &l) { l.parameters.resize(1201); });
  expect("not 4 or 8",
         [](auto &, auto &l) { l.parameters[0] = IntegerParameter{2, "1"}; });
  expect("'x' is not a scalar",
         [](auto &, auto &l) { l.parameters[1] = ScalarParameter{"x"}; });
  expect("a tensor map has 0 sizes",
         [](auto &, auto &l) { l.parameters[2] = TensorMapParameter(); });
  expect("already taken", [](auto &e, auto &) { e.arguments[1].name = "x"; });
  expect("rank 7", [](auto &e, auto &) { e.arguments[0].shape.resize(7); });
  expect("not closed",
         [](auto &e, auto &) { e.requirements[0].message = "{"; });
}

TEST_F(ExecutableTest, FindsEntries) {
  EXPECT_EQ(*findEntry(bundle, ""), &entry);
  bundle.entries.push_back({"scale", "another target"});
  EXPECT_EQ(*findEntry(bundle, ""), bundle.entries.data());
  bundle.entries.push_back({"other"});
  EXPECT_EQ(*findEntry(bundle, "other"), &bundle.entries[2]);
  EXPECT_THAT(findEntry(bundle, ""), failsWith(InvalidArgument, "2 entries"));
  EXPECT_THAT(findEntry(bundle, "z"),
              failsWith(InvalidArgument, "scale, other"));
}
