// A mask that follows from positions gets its name, and its tensor goes. Each
// function then prints what it printed before.

// RUN: fa-opt %s --convert-linalg-to-fa -o %t.mlir
// RUN: FileCheck %s --input-file=%t.mlir --implicit-check-not=3x5

// DEFINE: %{finish} = mlir-opt %upstream_passes | mlir-runner %runner_options
// RUN: mlir-opt %s --transform-preload-library=transform-library-paths=%S/Inputs/decompose.mlir \
// RUN:   --transform-interpreter | %{finish} > %t.before
// RUN: fa-opt %t.mlir --fa-lower-to-target=target=cpu | %{finish} > %t.after
// RUN: diff %t.before %t.after
// RUN: FileCheck %s --input-file=%t.after --check-prefix=RAN
// RAN-COUNT-24: {{^-?[0-9]+$}}

!q = tensor<3x2xf32>
!k = tensor<2x5xf32>
!v = tensor<5x2xf32>
!s = tensor<3x5xf32>
#each = {indexing_maps = [affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}

// CHECK-LABEL: func @iotas
// CHECK: fa.attention {{.*}} mask(#fa.causal){{$}}
func.func @iotas(%q: !q, %k: !k, %v: !v) -> !q {
  %zero_s = arith.constant dense<0.0> : !s
  %zero_o = arith.constant dense<0.0> : !q
  %zero = arith.constant 0.0 : f32
  %lowest = arith.constant -3.40282347E+38 : f32
  %past = arith.constant 2 : index
  %mask = linalg.generic #each outs(%zero_s : !s) {
  ^bb0(%out: f32):
    %row = linalg.index 0 : index
    %j = linalg.index 1 : index
    %i = arith.addi %row, %past : index
    %hides = arith.cmpi sgt, %j, %i : index
    %bias = arith.select %hides, %lowest, %zero : f32
    linalg.yield %bias : f32
  } -> !s
  %s = linalg.matmul ins(%q, %k : !q, !k) outs(%zero_s : !s) -> !s
  %masked = arith.addf %s, %mask : !s
  %p = linalg.softmax dimension(1) ins(%masked : !s) outs(%zero_s : !s) -> !s
  %o = linalg.matmul ins(%p, %v : !s, !v) outs(%zero_o : !q) -> !q
  return %o : !q
}

// CHECK-LABEL: func @constant_band
// CHECK: fa.attention {{.*}} mask(#fa.window<left = 1, right = 0>) align(top_left){{$}}
func.func @constant_band(%q: !q, %k: !k, %v: !v) -> !q {
  %zero_s = arith.constant dense<0.0> : !s
  %zero_o = arith.constant dense<0.0> : !q
  %hidden = arith.constant dense<0xFF800000> : !s
  %band = arith.constant dense<[[1, 0, 0, 0, 0], [1, 1, 0, 0, 0], [0, 1, 1, 0, 0]]> : tensor<3x5xi1>
  %s = linalg.matmul ins(%q, %k : !q, !k) outs(%zero_s : !s) -> !s
  %masked = arith.select %band, %s, %hidden : tensor<3x5xi1>, !s
  %p = linalg.softmax dimension(1) ins(%masked : !s) outs(%zero_s : !s) -> !s
  %o = linalg.matmul ins(%p, %v : !s, !v) outs(%zero_o : !q) -> !q
  return %o : !q
}

// The first row holds only the lowest float, and so has the mean of V.
// CHECK-LABEL: func @row_without_keys
// CHECK: fa.attention
// CHECK-NOT: mask
// CHECK-SAME: score {
func.func @row_without_keys(%q: !q, %k: !k, %v: !v) -> !q {
  %zero_s = arith.constant dense<0.0> : !s
  %zero_o = arith.constant dense<0.0> : !q
  %lowest = arith.constant dense<-3.40282347E+38> : !s
  %below = arith.constant dense<[[0, 0, 0, 0, 0], [1, 0, 0, 0, 0], [1, 1, 0, 0, 0]]> : tensor<3x5xi1>
  %s = linalg.matmul ins(%q, %k : !q, !k) outs(%zero_s : !s) -> !s
  %masked = arith.select %below, %s, %lowest : tensor<3x5xi1>, !s
  %p = linalg.softmax dimension(1) ins(%masked : !s) outs(%zero_s : !s) -> !s
  %o = linalg.matmul ins(%p, %v : !s, !v) outs(%zero_o : !q) -> !q
  return %o : !q
}

// The sum wraps, so this is no window, although it looks linear.
// CHECK-LABEL: func @wraps
// CHECK: fa.attention
// CHECK-NOT: mask
// CHECK-SAME: where {
func.func @wraps(%q: !q, %k: !k, %v: !v) -> !q {
  %zero_s = arith.constant dense<0.0> : !s
  %zero_o = arith.constant dense<0.0> : !q
  %zero = arith.constant 0.0 : f32
  %hidden = arith.constant 0xFF800000 : f32
  %far = arith.constant 2147483644 : i32
  %mask = linalg.generic #each outs(%zero_s : !s) {
  ^bb0(%out: f32):
    %row = linalg.index 0 : index
    %column = linalg.index 1 : index
    %i = arith.index_cast %row : index to i32
    %j = arith.index_cast %column : index to i32
    %far_i = arith.addi %i, %far : i32
    %far_j = arith.addi %j, %far : i32
    %sees = arith.cmpi sle, %far_j, %far_i : i32
    %bias = arith.select %sees, %zero, %hidden : f32
    linalg.yield %bias : f32
  } -> !s
  %s = linalg.matmul ins(%q, %k : !q, !k) outs(%zero_s : !s) -> !s
  %masked = arith.addf %s, %mask : !s
  %p = linalg.softmax dimension(1) ins(%masked : !s) outs(%zero_s : !s) -> !s
  %o = linalg.matmul ins(%p, %v : !s, !v) outs(%zero_o : !q) -> !q
  return %o : !q
}

// CHECK-LABEL: func @main
func.func @main() {
  %q = arith.constant dense<[[0.5, -1.0], [1.5, 0.25], [-0.75, 1.0]]> : !q
  %k = arith.constant dense<[[1.0, -0.5, 0.25, 2.0, -1.0], [0.5, 1.0, -1.5, 0.0, 0.75]]> : !k
  %v = arith.constant dense<[[1.1, 2.3], [-3.7, 0.9], [0.3, -1.3], [4.1, 2.9], [-2.3, 5.3]]> : !v
  %0 = call @iotas(%q, %k, %v) : (!q, !k, !v) -> !q
  call @print(%0) : (!q) -> ()
  %1 = call @constant_band(%q, %k, %v) : (!q, !k, !v) -> !q
  call @print(%1) : (!q) -> ()
  %2 = call @row_without_keys(%q, %k, %v) : (!q, !k, !v) -> !q
  call @print(%2) : (!q) -> ()
  %3 = call @wraps(%q, %k, %v) : (!q, !k, !v) -> !q
  call @print(%3) : (!q) -> ()
  return
}

// Prints each element in thousandths, to the nearest.
func.func @print(%tensor: !q) {
  %thousand = arith.constant 1000.0 : f32
  %flat = tensor.collapse_shape %tensor [[0, 1]] : !q into tensor<6xf32>
  affine.for %index = 0 to 6 {
    %element = tensor.extract %flat[%index] : tensor<6xf32>
    %scaled = arith.mulf %element, %thousand : f32
    %rounded = math.round %scaled : f32
    %integer = arith.fptosi %rounded : f32 to i64
    func.call @printI64(%integer) : (i64) -> ()
    func.call @printNewline() : () -> ()
  }
  return
}

func.func private @printI64(i64)
func.func private @printNewline()
