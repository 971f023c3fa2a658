// A whole program, finished by upstream's tools, which know nothing of `fa`.

// DEFINE: %{finish} = mlir-opt %upstream_passes | mlir-runner %runner_options
// RUN: fa-opt %s --fa-lower-to-target=target=cpu | %{finish} | FileCheck %s
// RUN: fa-opt %s --fa-lower-to-target=target=cpu --inline --cse --canonicalize \
// RUN:   | %{finish} | FileCheck %s
// RUN: fa-opt %s --convert-fa-to-linalg | %{finish} | FileCheck %s
// RUN: cat %s %S/Inputs/emulator.mlir | fa-opt --fa-lower-to-target=target=sm_90a \
// RUN:   | %{finish} | FileCheck %s --check-prefixes=CHECK,DEVICE --implicit-check-not=opened

// The host may also bufferize first.
// DEFINE: %{bufferize} = --convert-elementwise-to-linalg --one-shot-bufferize=bufferize-function-boundaries --cse --canonicalize
// RUN: fa-opt %s %{bufferize} --fa-lower-to-target=target=cpu | %{finish} | FileCheck %s
// RUN: cat %s %S/Inputs/emulator.mlir | fa-opt %{bufferize} --fa-lower-to-target=target=sm_90a \
// RUN:   | %{finish} | FileCheck %s --check-prefixes=CHECK,DEVICE --implicit-check-not=opened

!t = tensor<1x?x1x64xf16>
!lse = tensor<1x1x?xf32>

// With Q = 0, a row of the output is the mean of the rows of V that it sees.
func.func @causal(%x: !t, %v: !t, %init: !t) -> !t {
  %o = fa.attention ins(%x, %x, %v : !t, !t, !t) outs(%init : !t)
      mask(#fa.causal)
  return %o : !t
}

func.func @main() {
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f16
  %init = tensor.empty(%c3) : !t
  %zeros = linalg.fill ins(%zero : f16) outs(%init : !t) -> !t
  %ramp = tensor.generate %c4 {
  ^bb0(%b: index, %j: index, %h: index, %d: index):
    %integer = arith.index_cast %j : index to i32
    %element = arith.sitofp %integer : i32 to f16
    tensor.yield %element : f16
  } : !t
  // The rows 1, 2 and 3, at an offset in their buffer.
  %v = tensor.extract_slice %ramp[0, 1, 0, 0] [1, %c3, 1, 64] [1, 1, 1, 1]
      : !t to !t

  // One entry is loaded once, and results that share an `init` stay apart.
  // DEVICE: opened a device
  // CHECK: 1, 1.5, 2,
  // CHECK: 2, 2.5, 3,
  %once = call @causal(%zeros, %v, %init) : (!t, !t, !t) -> !t
  %doubled = arith.addf %once, %once : !t
  %twice = call @causal(%zeros, %doubled, %init) : (!t, !t, !t) -> !t
  call @print(%once) : (!t) -> ()
  call @print(%twice) : (!t) -> ()

  // A scalar argument, a second result, and an output that is also an input.
  // The weights are even only if the scale arrives as 0.
  // DEVICE: opened a device
  // CHECK: 2, 2, 2,
  // CHECK: 1, 2, 3,
  // CHECK: 1.09861
  %c0 = arith.constant 0 : index
  %half = tensor.extract %zeros[%c0, %c0, %c0, %c0] : !t
  %scale = arith.extf %half : f16 to f32
  %lse_init = tensor.empty(%c3) : !lse
  %mean, %lse = fa.attention ins(%v, %v, %v : !t, !t, !t)
      outs(%v, %lse_init : !t, !lse) scale(%scale)
  call @print(%mean) : (!t) -> ()
  call @print(%v) : (!t) -> ()
  %ln3 = tensor.extract %lse[%c0, %c0, %c0] : !lse
  call @printF32(%ln3) : (f32) -> ()
  return
}

// Prints the last column.
func.func @print(%tensor: !t) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c63 = arith.constant 63 : index
  %rows = tensor.dim %tensor, %c1 : !t
  scf.for %row = %c0 to %rows step %c1 {
    %element = tensor.extract %tensor[%c0, %row, %c0, %c63] : !t
    %wide = arith.extf %element : f16 to f32
    func.call @printF32(%wide) : (f32) -> ()
    func.call @printComma() : () -> ()
  }
  call @printNewline() : () -> ()
  return
}

func.func private @printF32(f32)
func.func private @printComma()
func.func private @printNewline()
