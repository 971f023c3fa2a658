//===- Pipeline.cpp - A kernel on a Vulkan device -------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Pipeline.h"

#include "../Errors.h"
#include "../ParameterBlock.h"
#include "Batch.h"
#include "LoopWatch.h"

#include "fa/Runtime/VulkanDriver.h"

#include <algorithm>
#include <cstring>

using namespace fa_mlir::runtime;
using namespace fa_mlir::runtime::vulkan;

namespace {
class Pipeline final : public Kernel {
public:
  Pipeline(Device &device, std::string name, ParameterBlock block)
      : device(device), name(std::move(name)), block(std::move(block)) {}

  Status compile(std::span<const uint32_t> words);
  Status launch(const LaunchConfig &config) override;

private:
  Status record(Batch &batch, const LaunchConfig &config) const;

  Device &device;
  std::string name;
  ParameterBlock block;
  Owned<VkPipelineLayout> layout;
  Owned<VkPipeline> pipeline;
};
} // namespace

Status Pipeline::compile(std::span<const uint32_t> words) {
  const Instance &api = device.api;
  std::string action = concat("load kernel '", name, "'");
  VkPushConstantRange address = {VK_SHADER_STAGE_COMPUTE_BIT, 0,
                                 sizeof(VkDeviceAddress)};
  Owned<VkShaderModule> module;
  Status status = device.create(
      module, action, api.vkCreateShaderModule, api.vkDestroyShaderModule,
      {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
       .codeSize = words.size_bytes(),
       .pCode = words.data()});
  if (status)
    status = device.create(
        layout, action, api.vkCreatePipelineLayout, api.vkDestroyPipelineLayout,
        {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
         .pushConstantRangeCount = 1,
         .pPushConstantRanges = &address});
  if (!status)
    return status;

  VkPipelineShaderStageRequiredSubgroupSizeCreateInfo subgroup = {
      .sType =
          VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = device.physical.traits.subgroupSize};
  VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .flags = VK_PIPELINE_CREATE_DISPATCH_BASE_BIT,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = device.physical.setsSubgroupSize ? &subgroup : nullptr,
                .flags =
                    VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = name.c_str()},
      .layout = layout.get()};
  // A pipeline that cannot be made is left null.
  VkPipeline created = nullptr;
  VkResult result = api.vkCreateComputePipelines(device.handle, nullptr, 1,
                                                 &info, nullptr, &created);
  pipeline = {created, {api.vkDestroyPipeline, device.handle}};
  return check(result, action);
}

Status Pipeline::record(Batch &batch, const LaunchConfig &config) const {
  std::byte bytes[ParameterBlock::kMaxBytes];
  block.pack(config.parameters, bytes);
  Result<VkDeviceAddress> address =
      batch.addParameters({bytes, block.getBytes()});
  if (!address)
    return address.error();

  const Instance &api = device.api;
  VkCommandBuffer commands = batch.getCommands();
  batch.barrier();
  api.vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                        pipeline.get());
  api.vkCmdPushConstants(commands, layout.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         sizeof(VkDeviceAddress), &*address);
  // A base cannot lengthen a row, as the limit is on the base plus the count.
  constexpr uint32_t kRow = VulkanDriver::kGridRow;
  uint32_t rows = config.grid[0] / kRow, rest = config.grid[0] % kRow;
  if (rows != 0)
    api.vkCmdDispatchBase(commands, 0, 0, 0, kRow, rows, 1);
  if (rest != 0)
    api.vkCmdDispatchBase(commands, 0, rows, 0, rest, 1, 1);
  return {};
}

/// There are no clusters, and a kernel that may start early need not.
Status Pipeline::launch(const LaunchConfig &config) {
  constexpr uint32_t kMaxGrid = VulkanDriver::kGridRow * VulkanDriver::kGridRow;
  auto [x, y, z] = config.grid;
  if (x > kMaxGrid || y != 1 || z != 1)
    return unsupported("kernel '", name, "' has a grid of ", x, 'x', y, 'x', z,
                       " blocks, but Vulkan's are at most ", kMaxGrid, "x1x1");
  return Batch::run(device,
                    [&](Batch &batch) { return record(batch, config); });
}

Result<std::unique_ptr<Kernel>> vulkan::createPipeline(Device &device,
                                                       const Module &module,
                                                       const Launch &launch) {
  auto code =
      std::ranges::find(module.forms, Code::Format::SPIRV, &Code::format);
  if (code == module.forms.end())
    return unsupported("kernel '", launch.kernel, "' has no SPIR-V");
  Result<ParameterBlock> block = ParameterBlock::create(launch);
  if (!block)
    return block.error();

  if (code->bytes.empty() || code->bytes.size() % sizeof(uint32_t) != 0)
    return badBundle("kernel '", launch.kernel, "' is not SPIR-V");
  std::vector<uint32_t> words(code->bytes.size() / sizeof(uint32_t));
  std::memcpy(words.data(), code->bytes.data(), code->bytes.size());
  Result<Shader> shader = Shader::read(words, launch);
  if (!shader)
    return shader.error();

  auto pipeline =
      std::make_unique<Pipeline>(device, launch.kernel, std::move(*block));
  Status status = device.physical.checkSupport(*shader, launch.kernel);
  if (status)
    status = pipeline->compile(
        device.loopWatch ? device.loopWatch->instrument(words) : words);
  if (!status)
    return status.error();
  return std::unique_ptr<Kernel>(std::move(pipeline));
}
