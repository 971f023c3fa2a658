// RUN: fa-opt %s -split-input-file -fa-expand-masks \
// RUN:   -fa-build-kernels=target=sm_90a -canonicalize -cse | FileCheck %s

// The analysis ends the key loop at the diagonal, and finds the mask uneven.
// Only partial tiles pass through the mask.

// CHECK-LABEL: fa.entry @fa_causal "causal" for "sm_90a"
//       CHECK:   fa.plan "empty"
//       CHECK:   fa.plan "tiled" if "k.size1 > 0 && q.address % 16 == 0
//       CHECK:   fa.plan "naive" if "1" warn "the slow naive kernel runs
//       CHECK: gpu.func @fa_causal_tiled(){{.*}} order = folded
//       CHECK:   scf.for
//       CHECK:     %[[SCORES:.*]] = fa.scores
//       CHECK:     %[[MASKED:.*]] = scf.if
//  CHECK-NEXT:       scf.yield %[[SCORES]]
//       CHECK:       fa.mask %[[SCORES]]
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
//       CHECK:   fa.plan "naive" if "1" warn "{{.*}} but not 20, so the slow naive kernel runs"
!t = tensor<?x?x4x20xf16>
func.func @"a b\";c"(%x: !t) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
  return %o : !t
}
