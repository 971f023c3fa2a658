// RUN: fa-opt %s -split-input-file -fa-expand-masks \
// RUN:   -fa-build-kernels=target=sm_90a -canonicalize -cse | FileCheck %s

// The analysis ends the key loop at the diagonal, and finds the mask uneven.
// Only partial tiles pass through the mask.

// CHECK-LABEL: fa.entry @fa_causal "causal" for "sm_90a"
//       CHECK:   fa.plan "empty"
//       CHECK:   fa.plan "tiled" if "(k.size1 > 0) && q.address % 16 == 0
//       CHECK:   fa.plan "naive" if "1" warn "the slow naive kernel runs
//       CHECK: gpu.func @fa_causal_tiled_{{.*}} order = folded
//       CHECK:   scf.for
//       CHECK:     %[[SCORES:.*]] = fa.scores
//       CHECK:     %[[MASKED:.*]] = scf.if
//  CHECK-NEXT:       fa.mask %[[SCORES]]
//       CHECK:     } else {
//  CHECK-NEXT:       scf.yield %[[SCORES]]
//       CHECK:     fa.softmax_warp_group %[[MASKED]]
//  CHECK-NEXT:     fa.rescale
//       CHECK:     fa.accumulate
//       CHECK:   fa.normalize
!t = tensor<?x?x4x128xf16>
func.func @causal(%x: !t) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t) mask(#fa.causal)
  return %o : !t
}

// -----

// A depth with no tiled kernel is no secret, and a user's name stays a label.

// CHECK-LABEL: fa.entry @fa_a_b__c "a b\22;c"
//   CHECK-NOT:   "tiled"
//       CHECK:   fa.plan "naive" if "1" warn "{{.*}} but not 600 and 600, so the slow naive kernel runs"
!t = tensor<?x?x4x600xf16>
func.func @"a b\";c"(%x: !t) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
  return %o : !t
}

// -----

// Captures come last, in order of first use. Constants and operands are none.

// CHECK-LABEL: fa.entry @fa_arguments
//       CHECK:   fa.declare output "out"
//  CHECK-NEXT:   fa.declare strided "sinks" as tensor<4xf32>
//  CHECK-NEXT:   fa.declare "capture0" as i32
//  CHECK-NEXT:   fa.declare strided "capture1" as tensor<?xf32>
//  CHECK-NEXT:   fa.require
!t = tensor<?x?x4x64xf16>
func.func @arguments(%x: !t, %table: tensor<?xf32>, %sinks: tensor<4xf32>, %n: i32) -> !t {
  %cap = arith.constant 30.0 : f32
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      softcap(%cap) sinks(%sinks : tensor<4xf32>) where {
  ^bb0(%b: i32, %h: i32, %i: i32, %j: i32):
    %visible = arith.cmpi slt, %j, %n : i32
    fa.yield %visible : i1
  } score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    %factor = fa.read %table[%n] : tensor<?xf32>
    %sink = fa.read %sinks[%h] : tensor<4xf32>
    %t = math.fma %s, %factor, %sink : f32
    fa.yield %t : f32
  }
  return %o : !t
}

// -----

// A mask with a gap has its tiles listed by a launch ahead, in the workspace.

// CHECK-LABEL: fa.entry @fa_gap
//       CHECK:   fa.plan "tiled"
//  CHECK-NEXT:     fa.launch @fa_gap_lists
//  CHECK-NEXT:     fa.launch @fa_gap_tiled
//  CHECK-NEXT:   } {workspace =
//       CHECK: gpu.func @fa_gap_lists
//       CHECK:   fa.list_tiles
!t = tensor<?x?x4x128xf16>
func.func @gap(%x: !t) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      mask(#fa.or<#fa.prefix<4>, #fa.window<left = 100, right = 0>>)
  return %o : !t
}
