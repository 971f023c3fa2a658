// An op with a status returns a failure, and the program goes on.

// DEFINE: %{finish} = mlir-opt --expand-strided-metadata --gpu-to-llvm --reconcile-unrealized-casts \
// DEFINE:   | mlir-runner %runner_options --shared-libs=%t.so | FileCheck %s
// RUN: %cc -shared -fPIC %S/Inputs/gpu-runtime.c -o %t.so
// RUN: fa-opt %s --fa-lower-to-target=target=cpu | %{finish}
// RUN: cat %s %S/Inputs/emulator.mlir | fa-opt --fa-lower-to-target=target=sm_90a | %{finish}

// CHECK: status 0
// CHECK: status 0
// CHECK: status 1: q has 3 heads, which is not a multiple of the 2 heads of k
// CHECK: status 1: q has 3 heads, which is not a multiple of the 2 heads of k

!t = memref<1x0x?x64xf16>

func.func @attend(%heads: index) {
  %c2 = arith.constant 2 : index
  %q = memref.alloc(%heads) : !t
  %k = memref.alloc(%c2) : !t
  %out = memref.alloc(%heads) : !t
  %first = fa.attention status ins(%q, %k, %k : !t, !t, !t) outs(%out : !t)
  call @report(%first) : (i32) -> ()

  %start = gpu.wait async
  %second, %done = fa.attention async [%start] status
      ins(%q, %k, %k : !t, !t, !t) outs(%out : !t)
  gpu.wait [%done]
  call @report(%second) : (i32) -> ()
  return
}

func.func @main() {
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  call @attend(%c4) : (index) -> ()
  call @attend(%c3) : (index) -> ()
  return
}

func.func @report(%status: i32) {
  %format = llvm.mlir.addressof @format : !llvm.ptr
  %message = llvm.call @faGetLastError() : () -> !llvm.ptr
  %ignored = llvm.call @printf(%format, %status, %message)
      vararg(!llvm.func<i32 (ptr, ...)>) : (!llvm.ptr, i32, !llvm.ptr) -> i32
  return
}
llvm.mlir.global private constant @format("status %d: %s\0A\00")
llvm.func @faGetLastError() -> !llvm.ptr
llvm.func @printf(!llvm.ptr, ...) -> i32
