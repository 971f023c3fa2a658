// A near miss is left as it is, and a remark says why.

// RUN: fa-opt %s -o %t.before
// RUN: fa-opt %s --convert-linalg-to-fa --remarks-filter=fa --mlir-disable-threading \
// RUN:   -o %t.after 2>&1 | FileCheck %s
// RUN: diff %t.before %t.after

!t = tensor<4x4xf32>
!row = tensor<4xf32>
!wide = tensor<4x4xf64>

// CHECK: remark: {{.*}}not raised: the softmax is not over the axis that the second product sums
func.func @wrong_axis(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(0) ins(%s : !t) outs(%zero : !t) -> !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the softmax is not over the axis that the second product sums
func.func @sum_of_columns(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %init = arith.constant dense<0.0> : !row
  %e = math.exp %s : !t
  %sum = linalg.reduce {arith.addf} ins(%e : !t) outs(%init : !row) dimensions = [0]
  %sums = linalg.broadcast ins(%sum : !row) outs(%zero : !t) dimensions = [1]
  %p = arith.divf %e, %sums : !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the softmax is not over the axis that the second product sums
func.func @sum_of_another_row(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %init = arith.constant dense<0.0> : !row
  %e = math.exp %s : !t
  %sum = linalg.reduce {arith.addf} ins(%e : !t) outs(%init : !row) dimensions = [1]
  %sums = linalg.broadcast ins(%sum : !row) outs(%zero : !t) dimensions = [0]
  %p = arith.divf %e, %sums : !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the softmax's sum does not start from zero
func.func @sum_from_one(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %init = arith.constant dense<1.0> : !row
  %e = math.exp %s : !t
  %sum = linalg.reduce {arith.addf} ins(%e : !t) outs(%init : !row) dimensions = [1]
  %sums = linalg.broadcast ins(%sum : !row) outs(%zero : !t) dimensions = [1]
  %p = arith.divf %e, %sums : !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the scores go through an op or a type that a score region cannot have
func.func @shift_by_key(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %bottom = arith.constant dense<0xFF800000> : !row
  %max = linalg.reduce {arith.maximumf} ins(%s : !t) outs(%bottom : !row) dimensions = [1]
  %maxima = linalg.broadcast ins(%max : !row) outs(%zero : !t) dimensions = [0]
  %shifted = arith.subf %s, %maxima : !t
  %init = arith.constant dense<0.0> : !row
  %e = math.exp %shifted : !t
  %sum = linalg.reduce {arith.addf} ins(%e : !t) outs(%init : !row) dimensions = [1]
  %sums = linalg.broadcast ins(%sum : !row) outs(%zero : !t) dimensions = [1]
  %p = arith.divf %e, %sums : !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the first product does not start from zero
func.func @first_init(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%v : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the second product does not start from zero
func.func @second_init(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%q : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the scores or the weights have another use
func.func @weights_used(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %pv = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  %o = arith.addf %pv, %p : !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the scores or the weights have another use
func.func @scores_used(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %pv = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  %o = arith.addf %pv, %s : !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the scores go through an op or a type that a score region cannot have
func.func @power(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %scaled = math.powf %s, %v : !t
  %p = linalg.softmax dimension(1) ins(%scaled : !t) outs(%zero : !t) -> !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the softmax does not go unchanged into a product
func.func @dropout(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %kept = arith.mulf %p, %q : !t
  %o = linalg.matmul ins(%kept, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: weights are set to zero after the softmax
func.func @zeroed(%q: !t, %k: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %drop = arith.cmpf olt, %q, %zero : !t
  %kept = arith.select %drop, %zero, %p : tensor<4x4xi1>, !t
  %o = linalg.matmul ins(%kept, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: Q and K are not tensors of bf16, f16 or f32
func.func @doubles(%q: !wide, %k: !wide, %v: !wide) -> !wide {
  %zero = arith.constant dense<0.0> : !wide
  %s = linalg.matmul ins(%q, %k : !wide, !wide)
      outs(%zero : !wide) -> !wide
  %p = linalg.softmax dimension(1) ins(%s : !wide) outs(%zero : !wide) -> !wide
  %o = linalg.matmul ins(%p, %v : !wide, !wide) outs(%zero : !wide) -> !wide
  return %o : !wide
}

// CHECK: remark: {{.*}}not raised: the depth of Q and K is dynamic, 0 or too large
func.func @dynamic_depth(%q: tensor<4x?xf32>, %k: tensor<?x4xf32>, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : tensor<4x?xf32>, tensor<?x4xf32>)
      outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the depth of Q and K is dynamic, 0 or too large
func.func @deep(%q: tensor<4x9999xf32>, %k: tensor<9999x4xf32>, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : tensor<4x9999xf32>, tensor<9999x4xf32>)
      outs(%zero : !t) -> !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the second product takes only some of the weights
func.func @first_column_dropped(%q: !t, %k: !t, %v: !t, %sink: tensor<4x1xf32>) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %s = linalg.matmul ins(%q, %k : !t, !t) outs(%zero : !t) -> !t
  %all = tensor.concat dim(1) %s, %sink : (!t, tensor<4x1xf32>) -> tensor<4x5xf32>
  %init = tensor.empty() : tensor<4x5xf32>
  %p = linalg.softmax dimension(1) ins(%all : tensor<4x5xf32>)
      outs(%init : tensor<4x5xf32>) -> tensor<4x5xf32>
  %rest = tensor.extract_slice %p[0, 1] [4, 4] [1, 1] : tensor<4x5xf32> to !t
  %o = linalg.matmul ins(%rest, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the scores do not come from a product
func.func @no_product(%s: !t, %v: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%zero : !t) -> !t
  %o = linalg.matmul ins(%p, %v : !t, !t) outs(%zero : !t) -> !t
  return %o : !t
}

// CHECK: remark: {{.*}}not raised: the softmax's weights leave its function; run --inline first
func.func private @outlined(%s: !t) -> !t {
  %p = linalg.softmax dimension(1) ins(%s : !t) outs(%s : !t) -> !t
  return %p : !t
}
