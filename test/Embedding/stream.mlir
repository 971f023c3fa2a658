// Attention between two of upstream's kernels, on one stream with one wait.
// `gpu-async-region` gives all three their tokens. The emulator runs attention,
// and stand-ins for MLIR's CUDA runtime print what else the program asks for.

// RUN: sed '/^module/r %S/Inputs/emulator.mlir' %s \
// RUN:   | fa-opt --gpu-async-region --fa-lower-to-target=target=sm_90a -o %t.mlir
// RUN: FileCheck %s --check-prefix=IR < %t.mlir
// RUN: mlir-opt %t.mlir --convert-gpu-to-nvvm --nvvm-attach-target --gpu-module-to-binary=format=isa \
// RUN:     --convert-linalg-to-loops --expand-strided-metadata --convert-scf-to-cf \
// RUN:     --gpu-to-llvm --reconcile-unrealized-casts -o %t.llvm
// RUN: %cc -shared -fPIC %S/Inputs/gpu-runtime.c -o %t.so
// RUN: mlir-runner %t.llvm %runner_options --shared-libs=%t.so | FileCheck %s --match-full-lines

// IR: %[[FIRST:.*]] = gpu.launch_func async
// IR-NEXT: %[[BYTES:.*]] = call @fa_layer_workspace_bytes(
// IR-NEXT: %[[SPACE:.*]], %[[READY:.*]] = gpu.alloc async [%[[FIRST]]] (%[[BYTES]]) : memref<?xi8>
// IR-NEXT: %[[STREAM:.*]] = builtin.unrealized_conversion_cast %[[READY]]
// IR-NEXT: call @fa_layer({{.*}}, %[[SPACE]], %[[STREAM]])
// IR-NEXT: %[[DONE:.*]] = gpu.dealloc async [%[[READY]]] %[[SPACE]]
// IR-NEXT: %[[LAST:.*]] = gpu.launch_func async [%[[DONE]]]
// IR-NEXT: gpu.wait [%[[LAST]]]

// CHECK: create stream 1
// CHECK-NEXT: launch on stream 1
// CHECK-NEXT: opened a device
// CHECK-NEXT: allocate {{[1-9][0-9]*}} bytes on stream 1
// CHECK-NEXT: free on stream 1
// CHECK-NEXT: launch on stream 1
// CHECK-NEXT: wait for stream 1
// CHECK-NEXT: destroy stream 1
// With Q = 0, the output is the mean of V.
// CHECK-NEXT: 1.5

!q = memref<1x1x1x64xf16>
!k = memref<1x256x1x64xf16>

module attributes {gpu.container_module} {

gpu.module @kernels {
  gpu.func @nothing() kernel {
    gpu.return
  }
}

func.func @layer(%q: !q, %k: !k, %out: !q) {
  %one = arith.constant 1 : index
  gpu.launch_func @kernels::@nothing blocks in (%one, %one, %one) threads in (%one, %one, %one)
  fa.attention ins(%q, %k, %k : !q, !k, !k) outs(%out : !q) splits(2) batch_invariant
  gpu.launch_func @kernels::@nothing blocks in (%one, %one, %one) threads in (%one, %one, %one)
  return
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f16
  %value = arith.constant 1.5 : f16
  %q = memref.alloc() : !q
  %k = memref.alloc() : !k
  %out = memref.alloc() : !q
  linalg.fill ins(%zero : f16) outs(%q : !q)
  linalg.fill ins(%value : f16) outs(%k : !k)
  call @layer(%q, %k, %out) : (!q, !k, !q) -> ()
  %first = memref.load %out[%c0, %c0, %c0, %c0] : !q
  %wide = arith.extf %first : f16 to f32
  call @printF32(%wide) : (f32) -> ()
  return
}

func.func private @printF32(f32)

}
