//===- Fiber.cpp - Stacks and context switches ----------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#include "Fiber.h"

#include "llvm/Support/MathExtras.h"

#include <algorithm>
#include <sys/mman.h>

using namespace fa_mlir::emulator;

#ifdef FA_PORTABLE_FIBERS

void Fiber::start(std::span<std::byte> stack, void (*entry)()) {
  getcontext(&context);
  context.uc_stack.ss_sp = stack.data();
  context.uc_stack.ss_size = stack.size();
  context.uc_link = nullptr;
  makecontext(&context, entry, 0);
}

void Fiber::switchTo(Fiber &next) { swapcontext(&context, &next.context); }

#else

// Unlike swapcontext, this leaves the signal mask alone and so makes no system
// call. The System V ABI has six callee-saved registers.
extern "C" void faSwitchStacks(void **from, void *to);
asm(R"(
  .pushsection .text
  .globl faSwitchStacks
  .hidden faSwitchStacks
  .type faSwitchStacks, @function
faSwitchStacks:
  .irp r, rbp, rbx, r12, r13, r14, r15
  pushq %\r
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp r, r15, r14, r13, r12, rbx, rbp
  popq %\r
  .endr
  retq
  .popsection
)");

void Fiber::start(std::span<std::byte> stack, void (*entry)()) {
  struct FirstFrame {
    void *savedRegisters[6];
    void (*resumeAt)();
    void *returnAddress;
  };
  auto *frame = reinterpret_cast<FirstFrame *>(stack.data() + stack.size()) - 1;
  *frame = {{}, entry, nullptr};
  stackPointer = frame;
}

void Fiber::switchTo(Fiber &next) {
  faSwitchStacks(&stackPointer, next.stackPointer);
}

#endif

/// A multiple of every page size in use.
static constexpr size_t kGuardBytes = 64 * 1024;
/// The stacks' tops are staggered over this many bytes, or else the same
/// variable of every thread would fall in one cache set.
static constexpr size_t kStaggerBytes = 64 * 1024;

StackPool::~StackPool() { release(); }

void StackPool::release() {
  if (base)
    munmap(base, stacks * pitch);
  base = nullptr;
  stacks = pitch = 0;
}

bool StackPool::reserve(size_t count, size_t bytes) {
  size_t wanted =
      llvm::alignTo(bytes + kStaggerBytes, kGuardBytes) + kGuardBytes;
  if (count <= stacks && wanted <= pitch)
    return true;
  count = std::max(count, stacks);
  wanted = std::max(wanted, pitch);
  release();

  void *mapping = mmap(nullptr, count * wanted, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED)
    return false;
  base = static_cast<std::byte *>(mapping);
  stacks = count;
  pitch = wanted;
  for (size_t index = 0; index < stacks; ++index) {
    // Each guard takes two of the mappings that the system allows a process.
    // With none left, its next allocation would fail too.
    if (mprotect(base + index * pitch, kGuardBytes, PROT_NONE) != 0) {
      release();
      return false;
    }
  }
  return true;
}

std::span<std::byte> StackPool::operator[](size_t index) const {
  size_t stagger = index * 17 * 64 % kStaggerBytes;
  return {base + index * pitch + kGuardBytes, pitch - kGuardBytes - stagger};
}
