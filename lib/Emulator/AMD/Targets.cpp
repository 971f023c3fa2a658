//===- Targets.cpp - gfx942 and gfx950 ------------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Atomics.h"
#include "Intrinsics.h"
#include "Workgroup.h"

#include "llvm/IR/Function.h"
#include "llvm/Support/AMDGPUAddrSpace.h"

using namespace fa_mlir;
using namespace fa_mlir::emulator;

namespace {

class AMDTarget final : public Target {
public:
  AMDTarget(llvm::StringRef name, amd::Chip chip, uint32_t sharedBytes)
      : Target({.name = name,
                .architecture = "amdgcn",
                .waveSize = amd::kWaveSize,
                .maxBlockThreads = 1024,
                .maxClusterBlocks = 1,
                .sharedBegin = 0,
                .maxSharedBytes = sharedBytes,
                .countsBankConflicts = true}),
        chip(chip) {}

  Space getSpace(unsigned addressSpace) const override {
    switch (addressSpace) {
    case llvm::AMDGPUAS::GLOBAL_ADDRESS:
    case llvm::AMDGPUAS::CONSTANT_ADDRESS:
      return Space::Global;
    case llvm::AMDGPUAS::LOCAL_ADDRESS:
      return Space::Shared;
    default:
      return Space::Generic;
    }
  }

  bool isKernel(const llvm::Function &function) const override {
    return function.getCallingConv() == llvm::CallingConv::AMDGPU_KERNEL;
  }

  llvm::Expected<std::unique_ptr<Operation>>
  decode(const llvm::CallInst &call, llvm::StringRef location) const override {
    return amd::decodeCall(call, location, chip);
  }

  std::unique_ptr<Operation>
  decodeFence(const llvm::FenceInst &fence) const override {
    return amd::decodeFence(fence);
  }

  std::unique_ptr<Operation>
  decodeAtomic(const llvm::Instruction &atomic,
               llvm::StringRef location) const override {
    return amd::decodeAtomic(atomic, location);
  }

  Access::Kind getAtomicKind(const llvm::Instruction &atomic) const override {
    return amd::getAtomicKind(atomic);
  }

  std::unique_ptr<Block> createBlock(Cluster &cluster,
                                     unsigned rank) const override {
    return std::make_unique<amd::Workgroup>(cluster, rank, chip);
  }

private:
  amd::Chip chip;
};

} // namespace

const Target &emulator::getCDNA3() {
  static const AMDTarget target("gfx942", amd::Chip::GFX942, 64 * 1024);
  return target;
}

const Target &emulator::getCDNA4() {
  static const AMDTarget target("gfx950", amd::Chip::GFX950, 160 * 1024);
  return target;
}
