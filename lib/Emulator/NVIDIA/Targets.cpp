//===- Targets.cpp - The targets sm_90a and sm_100a -----------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Assembly.h"
#include "CTA.h"
#include "TensorMap.h"

#include "llvm/IR/Function.h"
#include "llvm/Support/NVPTXAddrSpace.h"

using namespace fa_mlir;
using namespace fa_mlir::emulator;

namespace {

class NVIDIATarget final : public Target {
public:
  NVIDIATarget(llvm::StringRef name, nvidia::Generation generation)
      : Target({.name = name,
                .architecture = "nvptx64",
                .waveSize = nvidia::kWarpSize,
                .maxBlockThreads = 1024,
                .maxClusterBlocks = 16,
                // The system keeps the first KiB for itself.
                .sharedBegin = 1024,
                .maxSharedBytes = 227 * 1024,
                .repeatsReleases = true}),
        generation(generation) {}

  Space getSpace(unsigned addressSpace) const override {
    switch (addressSpace) {
    case llvm::NVPTXAS::ADDRESS_SPACE_GLOBAL:
      return Space::Global;
    case llvm::NVPTXAS::ADDRESS_SPACE_SHARED:
      return Space::Shared;
    case llvm::NVPTXAS::ADDRESS_SPACE_SHARED_CLUSTER:
      return Space::Cluster;
    default:
      return Space::Generic;
    }
  }

  bool isKernel(const llvm::Function &function) const override {
    return function.getCallingConv() == llvm::CallingConv::PTX_Kernel;
  }

  llvm::Expected<std::unique_ptr<Operation>>
  decode(const llvm::CallInst &call, llvm::StringRef location) const override {
    return nvidia::decodeAssembly(call, location, generation);
  }

  bool isToken(uint32_t bits) const override {
    return nvidia::Token::matches(bits);
  }

  std::unique_ptr<Block> createBlock(Cluster &cluster,
                                     unsigned rank) const override {
    return std::make_unique<nvidia::CTA>(cluster, rank);
  }

  runtime::Status encode(const runtime::TensorMapDescription &tensor,
                         runtime::TensorMap &map) const override {
    return nvidia::encodeTensorMap(tensor, map);
  }

private:
  nvidia::Generation generation;
};

} // namespace

const Target &emulator::getHopper() {
  static const NVIDIATarget target("sm_90a", nvidia::Generation::Hopper);
  return target;
}

const Target &emulator::getBlackwell() {
  static const NVIDIATarget target("sm_100a", nvidia::Generation::Blackwell);
  return target;
}
