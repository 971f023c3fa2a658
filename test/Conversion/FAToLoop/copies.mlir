// RUN: split-file %s %t
// RUN: fa-opt %t/padded.mlir -fa-build-kernels=target=sm_90a -canonicalize \
// RUN:   | FileCheck %s --check-prefix PADDED
// RUN: fa-opt %t/f32.mlir -fa-build-kernels=target=sm_90a | FileCheck %s --check-prefix F32
// RUN: fa-compile %t/deep.mlir --target gfx942 -o %t/deep.fab 2>&1 | FileCheck %s --check-prefix DEEP
// RUN: fa-compile %t/padded.mlir --target gfx942 -o %t/padded.fab 2>&1 | count 0

// The kernel has a depth of 32, but the scale of the caller's 20.

//       PADDED: fa.declare "q" as tensor<?x?x4x20xf16>
//       PADDED: fa.plan "tiled"
//  PADDED-NEXT:   fa.launch @fa_f_copy_in
//  PADDED-NEXT:   fa.launch @fa_f_tiled {{.*}} q.address = "workspace.address + {{.*}} q.size3 = "32"
//  PADDED-NEXT:   fa.launch @fa_f_copy_out
//       PADDED: gpu.func @fa_f_tiled
//   PADDED-DAG:   fa.argument "q" : tensor<?x?x4x32xf16>
//   PADDED-DAG:   arith.constant 0.2236

// An output that is aligned stays in place. Both plans have the same kernel.

//      F32: fa.plan "tiled" if "{{.*}}out.address % 16 == 0
// F32-NEXT:   fa.launch @fa_f_copy_in
// F32-NEXT:   fa.launch @fa_f_tiled {{.*}} k_piece2.address =
// F32-NEXT: {workspace =
// F32-NEXT: fa.plan "tiled"
// F32-NEXT:   fa.launch @fa_f_copy_in
// F32-NEXT:   fa.launch @fa_f_tiled {{.*}} out.address =
// F32-NEXT:   fa.launch @fa_f_copy_out

// DEEP: fa-compile: warning: in 'f', gfx942 has tiled kernels for depths up to {{.*}}, so the slow naive kernel runs

//--- padded.mlir
!t = tensor<?x?x4x20xf16>
func.func @f(%x: !t, %o: !t) -> !t {
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%o : !t) batch_invariant splits(1)
  return %r : !t
}

//--- f32.mlir
!t = tensor<?x?x4x64xf32>
func.func @f(%x: !t, %o: !t) -> !t {
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%o : !t)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, overlap = false>)
  return %r : !t
}

//--- deep.mlir
!t = tensor<?x?x4x600xf16>
func.func @f(%x: !t, %o: !t) -> !t {
  %r = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%o : !t)
  return %r : !t
}
