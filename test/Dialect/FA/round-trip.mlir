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
    fa.yield %visible : i1
  }
  return %o : !t
}

// CHECK-LABEL: @named_masks
//       CHECK: mask(#fa.or<#fa.and<#fa.window<left = 127, right = 0>, #fa.window<right = -1>, #fa.chunked<2048>>,
//  CHECK-SAME:   #fa.not<#fa.prefix<2000>>, #fa.documents, #fa.dense>)
//  CHECK-SAME:   documents(%arg1 : tensor<?x?xui64>) dense_mask(%arg2 : tensor<1x?x?xi1>)
func.func @named_masks(%x: !t, %ids: tensor<?x?xui64>, %m: tensor<1x?x?xi1>) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      dense_mask(%m : tensor<1x?x?xi1>) documents(%ids : tensor<?x?xui64>)
      mask(#fa.or<#fa.and<#fa.window<right = 0, left = 127>, #fa.window<right = -1>,
                          #fa.chunked<2048>>,
                  #fa.not<#fa.prefix<2000>>, #fa.documents, #fa.dense>)
  return %o : !t
}

!f8 = tensor<?x?x4x64xf8E4M3FN>
!heads = tensor<4xf32>

// CHECK-LABEL: @scores
//       CHECK: softcap(%arg2) bias(%arg3 : tensor<?x?xbf16>) alibi_slopes(%arg4 : tensor<4xf32>)
//  CHECK-SAME:   sinks(%arg4 : tensor<4xf32>) q_scale(%arg2 : f32) k_scale(%arg5 : tensor<f32>)
//  CHECK-SAME:   v_scale(%arg4 : tensor<4xf32>)
//  CHECK-SAME:   bands = 2, converted_stages = 3, shared_values = true, overlap = false, polynomial = 25, flush = true
func.func @scores(%x: !t, %cache: !f8, %c: f32, %bias: tensor<?x?xbf16>,
                  %each: !heads, %all: tensor<f32>) -> !t {
  %o = fa.attention ins(%x, %cache, %cache : !t, !f8, !f8) outs(%x : !t)
      v_scale(%each : !heads) k_scale(%all : tensor<f32>) q_scale(%c : f32)
      sinks(%each : !heads) alibi_slopes(%each : !heads)
      bias(%bias : tensor<?x?xbf16>) softcap(%c)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 2, flush = true, staging = 0,
          polynomial = 25, overlap = false, shared_values = true, converted_stages = 3, bands = 2>)
  return %o : !t
}

// CHECK-LABEL: @both_regions
//       CHECK: where {
//       CHECK:   %[[ROW:.*]] = fa.index row
//  CHECK-NEXT:   fa.read broadcast %arg1[%[[ROW]], %{{.*}}] : tensor<?x?xi1>
//       CHECK: } score {
//       CHECK:   %[[SCORE:.*]] = fa.read %arg2[] : tensor<f32>
//  CHECK-NEXT:   fa.yield %[[SCORE]] : f32
func.func @both_regions(%x: !t, %m: tensor<?x?xi1>, %c: tensor<f32>) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t) where {
  ^bb0(%b: i32, %h: i32, %i: i32, %j: i32):
    %row = fa.index row
    %visible = fa.read broadcast %m[%row, %j] : tensor<?x?xi1>
    fa.yield %visible : i1
  } score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    %t = fa.read %c[] : tensor<f32>
    fa.yield %t : f32
  }
  return %o : !t
}

// CHECK-LABEL: @modify
//       CHECK: fa.modify %arg0 {
//       CHECK: } : tensor<8x8xf32>
//       CHECK: fa.join_bands %{{.*}}, %arg1 : (tensor<8x8xf32>, !fa.row_stats<8>) -> (tensor<4x16xf32>, !fa.row_stats<4>)
func.func @modify(%tile: tensor<8x8xf32>, %stats: !fa.row_stats<8>) {
  %same = fa.modify %tile {
  ^bb0(%x: f32, %row: i32, %column: i32):
    fa.yield %x : f32
  } : tensor<8x8xf32>
  %r:2 = fa.join_bands %same, %stats
      : (tensor<8x8xf32>, !fa.row_stats<8>) -> (tensor<4x16xf32>, !fa.row_stats<4>)
  return
}

// CHECK-LABEL: @lists
//       CHECK: %[[IDS:.*]] = fa.argument "documents" {strided}
//       CHECK: fa.list_tiles %arg0 to %arg1 into %{{.*}}[%arg0] {
//       CHECK:   fa.read_range %[[IDS]][%arg0] to{{ ?}}[%{{.*}}] : tensor<?xi32>
//       CHECK:   fa.read_range magnitudes %[[IDS]][%arg0]
//       CHECK: fa.rank_list %arg0 of %arg1 most 512 in %{{.*}}[%arg0]
func.func @lists(%begin: i32, %end: i32) {
  %ids = fa.argument "documents" {strided} : tensor<?xi32>
  %lists = fa.argument "lists" {workspace = ["0", "1", "9"]} : tensor<?x?xi32>
  fa.list_tiles %begin to %end into %lists[%begin] {
  ^bb0(%tile: i32):
    %least, %most = fa.read_range %ids[%begin] to [%tile] : tensor<?xi32>
    %sizes:2 = fa.read_range magnitudes %ids[%begin] to [%tile] : tensor<?xi32>
    fa.yield %most : i32
  } : tensor<?x?xi32>
  %rank = fa.rank_list %begin of %end most 512 in %lists[%begin] : tensor<?x?xi32>
  return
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

!ragged = tensor<?x4x64xf16>

// CHECK-LABEL: @ragged
//       CHECK: q_offsets(%arg1 : tensor<?xi32>) kv_offsets(%arg2 : tensor<?xui64>)
func.func @ragged(%x: !ragged, %q: tensor<?xi32>, %kv: tensor<?xui64>) -> !ragged {
  %o = fa.attention ins(%x, %x, %x : !ragged, !ragged, !ragged) outs(%x : !ragged)
      kv_offsets(%kv : tensor<?xui64>) q_offsets(%q : tensor<?xi32>)
  return %o : !ragged
}

!n = tensor<?xi64>

// CHECK-LABEL: @padded
//       CHECK: q_lengths(%arg1 : tensor<?xi64>) kv_lengths(%arg2 : tensor<?xi64>) kv_starts(%arg3 : tensor<?xi64>)
func.func @padded(%x: !t, %queries: !n, %keys: !n, %starts: !n) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      kv_starts(%starts : !n) kv_lengths(%keys : !n) q_lengths(%queries : !n)
  return %o : !t
}

// CHECK-LABEL: @paged
//       CHECK: kv_lengths(%arg1 : tensor<?xi64>) page_table(%arg2 : tensor<?x?xui32>) splits(3) batch_invariant
//  CHECK-SAME:   heads = 4, residents = 2, staging = 0, reduce = cluster>
func.func @paged(%x: !t, %keys: !n, %table: tensor<?x?xui32>) -> !t {
  %o = fa.attention ins(%x, %x, %x : !t, !t, !t) outs(%x : !t)
      batch_invariant splits(3) page_table(%table : tensor<?x?xui32>) kv_lengths(%keys : !n)
      schedule(#fa.schedule<queries = 64, keys = 64, groups = 1, reduce = cluster,
                            staging = 0, residents = 2, heads = 4>)
  return %o : !t
}

// CHECK-LABEL: @combine
//       CHECK: fa.lse_combine ins(%arg0, %arg1 : {{.*}}) lses(%arg2, %arg3 : {{.*}}) outs(%arg1, %arg2 :
func.func @combine(%o0: !t, %o1: !t, %l0: !lse, %l1: !lse) -> !t {
  %o, %lse = fa.lse_combine ins(%o0, %o1 : !t, !t) lses(%l0, %l1 : !lse, !lse)
      outs(%o1, %l0 : !t, !lse)
  return %o : !t
}

// CHECK-LABEL: @combine_tiles
//       CHECK: fa.lse_combine ins(%arg0 : tensor<4x8xf32>) lses(%arg1 : tensor<4xf32>){{$}}
//  CHECK-NEXT: %[[STATS:.*]] = fa.make_stats %arg1, %arg1 : tensor<4xf32>
//  CHECK-NEXT: lses(%[[STATS]] : !fa.row_stats<4>) {slices = 2 : i64} -> !fa.row_stats<2>
func.func @combine_tiles(%o: tensor<4x8xf32>, %l: tensor<4xf32>) {
  %r:2 = fa.lse_combine ins(%o : tensor<4x8xf32>) lses(%l : tensor<4xf32>)
  %stats = fa.make_stats %l, %l : tensor<4xf32>
  %s:2 = fa.lse_combine ins(%o : tensor<4x8xf32>) lses(%stats : !fa.row_stats<4>)
      {slices = 2} -> !fa.row_stats<2>
  return
}

// CHECK-LABEL: @reduce_scatter
//       CHECK: fa.splitk_reduce_scatter %arg0, %arg1 partition %arg2 of %arg3 into %[[OUT:.*]][%arg4] :
//  CHECK-NEXT: fa.splitk_reduce_scatter {{.*}} into workspace %[[OUT]][%arg4] lse %{{.*}} :
func.func @reduce_scatter(%o: tensor<64x64xf32>, %stats: !fa.row_stats<64>,
                          %partition: i32, %count: i32, %i: i32) {
  %outs = fa.argument "out" : tensor<?x?x4x64xf32>
  %lses = fa.argument "lse" : !lse
  %out = fa.sequence %outs[%i, %i] : tensor<?x?x4x64xf32>
  %lse = fa.sequence %lses[%i, %i] : !lse
  fa.splitk_reduce_scatter %o, %stats partition %partition of %count
      into %out[%i] : tensor<64x64xf32>, !fa.row_stats<64>
  fa.splitk_reduce_scatter %o, %stats partition %partition of %count
      into workspace %out[%i] lse %lse : tensor<64x64xf32>, !fa.row_stats<64>
  return
}
