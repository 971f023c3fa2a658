//===- Target.h - What the emulator needs to know of a GPU ----------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_TARGET_H
#define FA_EMULATOR_TARGET_H

#include "Block.h"

#include "llvm/Support/Error.h"

#include <memory>

namespace llvm {
class CallInst;
class FenceInst;
class Function;
class Instruction;
} // namespace llvm

namespace fa_mlir::emulator {

/// The meaning of one call of a target's intrinsic or inline assembly, or of
/// one atomic instruction.
///
/// Values pass through `Thread::slots`, each in the low bytes of a slot whose
/// other bytes are undefined; an i1 takes one byte, and a wide vector runs on
/// into the next slots.
class Operation {
public:
  /// What an operation does with the tokens that stand for the results of
  /// asynchronous work until their wait. One that resolves them returns none.
  enum class Tokens : uint8_t { Rejects, Resolves, Forwards, Produces };

  virtual ~Operation() = default;
  virtual void execute(Thread &thread) const = 0;

  /// The slot of each argument of the call, or each operand of the atomic.
  std::vector<unsigned> argumentSlots;
  /// The slot of each result. If this is empty, result `i` is slot `i`.
  std::vector<unsigned> resultSlots;
  unsigned slotCount = 0;
  Tokens tokens = Tokens::Rejects;
  /// Whether it has a strong access to global memory, and so needs
  /// `Grid::flags`.
  bool usesFlags = false;
};

class Target {
public:
  /// The kind of metadata that holds an instruction's position as a string.
  static constexpr llvm::StringLiteral kPositionKind = "fa.position";

  struct Properties {
    llvm::StringRef name;
    /// How the triple of the modules that it runs starts.
    llvm::StringRef architecture;
    unsigned waveSize;
    unsigned maxBlockThreads;
    unsigned maxClusterBlocks;
    /// The address of a block's first byte of shared memory.
    uint32_t sharedBegin;
    uint32_t maxSharedBytes;
    bool countsBankConflicts = false;
    /// Whether a relaxed write to a flag repeats its thread's last release
    /// there, as in PTX (ISA 8.8) but not in LLVM.
    bool repeatsReleases = false;
  };

  explicit Target(const Properties &properties) : properties(properties) {}
  virtual ~Target() = default;

  virtual Space getSpace(unsigned addressSpace) const = 0;
  /// Returns the IR of `kernel`, if a module's `bytes` may be a container.
  virtual llvm::Expected<llvm::StringRef> unpack(llvm::StringRef bytes,
                                                 llvm::StringRef kernel) const {
    return bytes;
  }
  virtual bool isKernel(const llvm::Function &function) const = 0;
  /// Returns a function that runs `kernel` and takes a launch's parameters.
  /// Instructions that it moves keep their number in `kPositionKind`.
  virtual llvm::Expected<llvm::Function *> adapt(llvm::Function &kernel) const {
    return &kernel;
  }
  /// Decodes a call, or says why it cannot. `location` is for messages.
  virtual llvm::Expected<std::unique_ptr<Operation>>
  decode(const llvm::CallInst &call, llvm::StringRef location) const = 0;
  /// Returns what LLVM's `fence` does, which uses no slots, or null if nothing.
  virtual std::unique_ptr<Operation>
  decodeFence(const llvm::FenceInst &fence) const {
    return nullptr;
  }
  /// Returns what an atomic instruction on global memory does if it reaches a
  /// flag. Otherwise the result is null, and the instruction orders nothing.
  virtual std::unique_ptr<Operation>
  decodeAtomic(const llvm::Instruction &atomic,
               llvm::StringRef location) const {
    return nullptr;
  }
  /// How such an instruction that orders nothing writes global memory.
  virtual Access::Kind getAtomicKind(const llvm::Instruction &atomic) const {
    return Access::Kind::Atomic;
  }
  /// A target has no tokens if its back end waits for every result in a
  /// register.
  virtual bool isToken(uint32_t bits) const { return false; }

  virtual std::unique_ptr<Block> createBlock(Cluster &cluster,
                                             unsigned rank) const = 0;
  virtual runtime::Status encode(const runtime::TensorMapDescription &tensor,
                                 runtime::TensorMap &map) const {
    return runtime::Error{runtime::Error::Kind::Unsupported,
                          (properties.name + " has no tensor maps").str()};
  }

  const Properties properties;
};

/// The targets sm_90a and sm_100a.
const Target &getHopper();
const Target &getBlackwell();
/// The targets gfx942 and gfx950.
const Target &getCDNA3();
const Target &getCDNA4();
/// The targets apple-m1 and apple-m5.
const Target &getAppleM1();
const Target &getAppleM5();

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_TARGET_H
