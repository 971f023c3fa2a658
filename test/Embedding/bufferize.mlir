// RUN: fa-opt %s --one-shot-bufferize=bufferize-function-boundaries --canonicalize --cse -o %t
// RUN: FileCheck %s < %t

// Ops on memrefs lower for any target, and leave no tensor to bufferize.
// RUN: fa-opt %t --fa-lower-to-target=target=cpu | FileCheck %s --check-prefix CALL --implicit-check-not tensor
// RUN: fa-opt %t --fa-lower-to-target='target=gfx950 stop-at=algorithm' | fa-opt --canonicalize \
// RUN:   | FileCheck %s --check-prefix DISPATCH

!t = tensor<1x?x2x64xf16>
!ragged = tensor<?x2x64xf16>
!lse = tensor<1x2x?xf32>

// CHECK-LABEL: @in_place
// CHECK-NEXT: fa.attention ins(%arg0, %arg0, %arg0 : memref<{{.*}}) outs(%arg1, %arg2 : memref<
// CHECK: fa.read %arg3[{{.*}}] : memref<?xi1
// CALL-LABEL: @in_place
// CALL-NEXT: call @fa_in_place(%arg0, %arg0, %arg0, %arg1, %arg2, %arg3)
// DISPATCH-LABEL: @in_place
// DISPATCH-NEXT: fa.dispatch @fa_in_place(%arg0, %arg0, %arg0, %arg1, %arg2, %arg3) : {{.*}} -> ()
func.func @in_place(%x: !t, %out: !t, %lse: !lse, %visible: tensor<?xi1>) -> (!t, !lse) {
  %r:2 = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%out, %lse : !t, !lse) where {
  ^bb0(%b: i32, %h: i32, %i: i32, %j: i32):
    %is = fa.read %visible[%j] : tensor<?xi1>
    fa.yield %is : i1
  }
  return %r#0, %r#1 : !t, !lse
}

// An output that is also an input gets a buffer, but its contents do not matter.
// CHECK-LABEL: @overlapping
// CHECK: %[[NEW:.*]] = memref.alloc
// CHECK-NEXT: fa.attention {{.*}} outs(%[[NEW]] :
func.func @overlapping(%x: !t) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
  return %o : !t
}

// Rows that no sequence owns keep theirs.
// CHECK-LABEL: @ragged
// CHECK: %[[NEW:.*]] = memref.alloc
// CHECK-NEXT: memref.copy %arg0, %[[NEW]]
// CHECK-NEXT: fa.attention {{.*}} outs(%[[NEW]] :
func.func @ragged(%x: !ragged, %offsets: tensor<?xi32>) -> !ragged {
  %o = fa.attention ins(%x, %x, %x : !ragged, !ragged, !ragged) outs(%x : !ragged)
      q_offsets(%offsets : tensor<?xi32>) kv_offsets(%offsets : tensor<?xi32>)
  return %o : !ragged
}

// CHECK-LABEL: @combine
// CHECK-NEXT: fa.lse_combine ins(%arg0, %arg0 : {{.*}}) outs(%arg2, %arg3 : memref<
// CALL-LABEL: @combine
// CALL-NEXT: call @fa_combine(
func.func @combine(%o: !t, %l: !lse, %out: !t, %lse: !lse) -> (!t, !lse) {
  %r:2 = fa.lse_combine ins(%o, %o : !t, !t) lses(%l, %l : !lse, !lse) outs(%out, %lse : !t, !lse)
  return %r#0, %r#1 : !t, !lse
}
