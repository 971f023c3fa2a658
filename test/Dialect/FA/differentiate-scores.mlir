// RUN: fa-opt %s -fa-differentiate-scores -o %t.mlir && FileCheck %s < %t.mlir
// RUN: fa-opt %t.mlir --emit-bytecode | fa-opt -fa-differentiate-scores | diff - %t.mlir
// RUN: not fa-opt %s -fa-build-kernels=target=sm_90a 2>&1 | FileCheck %s --check-prefix=EARLY

// EARLY: has a score function without its derivative; run -fa-differentiate-scores first

!q = tensor<?x?x4x64xbf16>
!kv = tensor<?x?x2x64xbf16>
!lse = tensor<?x4x?xf32>

// CHECK-LABEL: func @chain
//       CHECK: derivative {
//  CHECK-NEXT: ^bb0(%[[S:.*]]: f32, %{{.*}}, %[[H:.*]]: i32, %{{.*}}: i32, %{{.*}}: i32):
//  CHECK-NEXT:   %[[GAIN:.*]] = fa.read %{{.*}}[%[[H]]]
//  CHECK-NEXT:   %[[X:.*]] = arith.mulf %[[S]], %[[GAIN]]
//       CHECK:   %[[COS:.*]] = math.cos %[[X]]
//  CHECK-NEXT:   %[[SLOPE:.*]] = arith.mulf %[[COS]], %[[GAIN]]
//  CHECK-NEXT:   fa.yield %[[SLOPE]]
func.func @chain(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv,
                 %gains: tensor<4xf32>) -> !q {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    %gain = fa.read %gains[%h] : tensor<4xf32>
    %x = arith.mulf %s, %gain : f32
    %y = math.sin %x : f32
    fa.yield %y : f32
  }
  return %r#0 : !q
}

// One that is written stays, as for a straight-through estimator.
// CHECK-LABEL: func @written
//       CHECK: derivative {
//  CHECK-NEXT: ^bb0
//  CHECK-NEXT:   arith.constant 1.0
func.func @written(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) -> !q {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    %y = math.floor %s : f32
    fa.yield %y : f32
  } derivative {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    %one = arith.constant 1.0 : f32
    fa.yield %one : f32
  }
  return %r#0 : !q
}

// CHECK-LABEL: func @plain
//   CHECK-NOT: derivative
func.func @plain(%q: !q, %k: !kv, %lse: !lse, %dq: !q, %dk: !kv, %dv: !kv) -> !q {
  %r:3 = fa.attention_backward ins(%q, %k, %k : !q, !kv, !kv) saved(%q, %lse : !q, !lse)
      grads(%q : !q) outs(%dq, %dk, %dv : !q, !kv, !kv) mask(#fa.causal)
  return %r#0 : !q
}
