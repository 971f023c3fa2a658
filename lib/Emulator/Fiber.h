//===- Fiber.h - Stacks and context switches ------------------------------===//
//
// SPDX-License-Identifier: Apache-2.0 WITH LLVM-exception
//
//===----------------------------------------------------------------------===//

#ifndef FA_EMULATOR_FIBER_H
#define FA_EMULATOR_FIBER_H

#include <cstddef>
#include <span>

#if !defined(__x86_64__) || !defined(__ELF__)
#define FA_PORTABLE_FIBERS
#endif
#ifdef FA_PORTABLE_FIBERS
#include <ucontext.h>
#endif

namespace fa_mlir::emulator {

/// A suspended flow of control. One that is default-constructed can stand for
/// the host thread. Dropping a fiber runs no destructors on its stack.
class Fiber {
public:
  /// Makes the next switch to this fiber call `entry`, which must not return.
  void start(std::span<std::byte> stack, void (*entry)());
  /// Suspends the caller into this fiber and resumes `next`.
  void switchTo(Fiber &next);

private:
#ifdef FA_PORTABLE_FIBERS
  ucontext_t context;
#else
  void *stackPointer = nullptr;
#endif
};

/// Stacks with guard pages between them. They are kept from launch to launch,
/// since faulting them in costs more than running a small kernel.
class StackPool {
public:
  StackPool() = default;
  StackPool(const StackPool &) = delete;
  ~StackPool();

  /// Provides `count` stacks of at least `bytes`, unless memory has run out.
  [[nodiscard]] bool reserve(size_t count, size_t bytes);
  std::span<std::byte> operator[](size_t index) const;

private:
  void release();

  std::byte *base = nullptr;
  size_t stacks = 0;
  size_t pitch = 0;
};

} // namespace fa_mlir::emulator

#endif // FA_EMULATOR_FIBER_H
