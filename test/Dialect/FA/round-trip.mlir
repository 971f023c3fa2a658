// RUN: fa-opt %s | fa-opt | FileCheck %s
// RUN: fa-opt %s -mlir-print-op-generic | fa-opt | FileCheck %s
// RUN: fa-opt %s -emit-bytecode | fa-opt | FileCheck %s

!t = tensor<?x?x4x64xf16>
!lse = tensor<?x4x?xf32>

// CHECK-LABEL: @everything
//       CHECK: fa.attention ins(%arg0, %arg0, %arg0 : {{.*}}) outs(%arg0, %arg1 :
//  CHECK-SAME:   scale(%arg2) mask(#fa.causal) align(top_left)
//  CHECK-SAME:   schedule(#fa.schedule<queries = 64, keys = 32, groups = 1, overlap = false, order = folded>)
func.func @everything(%x: !t, %lse: !lse, %scale: f32) -> (!t, !lse) {
  %r:2 = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x, %lse : !t, !lse)
      align(top_left) mask(#fa.causal) scale(%scale)
      schedule(#fa.schedule<groups = 1, keys = 32, queries = 64, order = folded,
                            overlap = false, stages = 2>)
  return %r#0, %r#1 : !t, !lse
}

// CHECK-LABEL: @region
//       CHECK: fa.attention {{.*}} where {
//       CHECK:   fa.yield
func.func @region(%x: !t) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t) where {
  ^bb0(%batch: i32, %head: i32, %i: i32, %j: i32):
    %visible = arith.cmpi ne, %i, %j : i32
    fa.yield %visible
  }
  return %o : !t
}

// CHECK-LABEL: @softmax
//       CHECK: fa.softmax_warp_group %arg0, %arg1 scale %arg2 {rescale_threshold = 8 : i64}
func.func @softmax(%s: tensor<128x64xf32>, %stats: !fa.row_stats<128>, %c: f32)
    -> tensor<128x64xbf16> {
  %p, %stats1, %factor = fa.softmax_warp_group %s, %stats scale %c
      {rescale_threshold = 8}
      : tensor<128x64xf32>, !fa.row_stats<128>
      -> tensor<128x64xbf16>, tensor<128xf32>
  return %p : tensor<128x64xbf16>
}
