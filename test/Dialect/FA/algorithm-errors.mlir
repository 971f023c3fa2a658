// RUN: fa-opt %s -split-input-file -verify-diagnostics

func.func @f(%s: tensor<8x8xf32>, %stats: !fa.row_stats<4>, %c: f32) {
  // expected-error @below {{expects 8 rows, but has 4}}
  %r:3 = fa.softmax_warp_group %s, %stats scale %c
      : tensor<8x8xf32>, !fa.row_stats<4> -> tensor<8x8xf16>, tensor<8xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{expects a formula to give i32 or i64}}
  %r = fa.parameter "q.size0" -> f32
  return
}

// -----

func.func @f(%n: i32) {
  // expected-error @below {{expects bounds, and an i32 argument for each}}
  fa.work_loop %n, %n, %n {
  ^bb0(%tile: i32):
  }
  return
}

// -----

func.func @f(%t: tensor<?x?x1x8xf16>, %i: i32) {
  // expected-error @below {{expects its tensor to be an argument of the kernel}}
  %r = fa.sequence %t[%i, %i] : tensor<?x?x1x8xf16>
  return
}

// -----

func.func @f(%x: tensor<8x8xf16>, %i: i32) {
  %t = fa.argument "out" : tensor<?x?x1x8xf32>
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x8xf32>
  // expected-error @below {{has a tile of 'f16' and a sequence of 'f32'}}
  fa.store %x, %s[%i] : tensor<8x8xf16>
  return
}

// -----

func.func @f(%q: tensor<8x8xf16>, %k: tensor<8x4xf16>) {
  // expected-error @below {{expects 8 columns of keys, but has 4}}
  %r = fa.scores %q, %k : tensor<8x8xf16>, tensor<8x4xf16> -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%x: tensor<8x8xf16>) {
  // expected-error @below {{expects 8 columns of scores, but has 4}}
  %r = fa.scores %x, %x : tensor<8x8xf16>, tensor<8x8xf16> -> tensor<8x4xf32>
  return
}

// -----

func.func @f(%s: tensor<8x8xf32>, %visible: i1) {
  // expected-error @below {{expects its mask to take 2 i32 arguments (row, column)}}
  %r = fa.mask %s {
    fa.yield %visible : i1
  } : tensor<8x8xf32>
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %factor: tensor<4xf32>) {
  // expected-error @below {{expects 8 rows, but has 4}}
  %r = fa.rescale %o, %factor : tensor<8x8xf32>, tensor<4xf32>
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %v: tensor<4x8xf32>) {
  // expected-error @below {{expects 8 rows of values, but has 4}}
  %r = fa.accumulate %o, %o, %v : tensor<8x8xf32>, tensor<8x8xf32>, tensor<4x8xf32>
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %v: tensor<8x4xf32>) {
  // expected-error @below {{expects 8 columns of values, but has 4}}
  %r = fa.accumulate %o, %o, %v : tensor<8x8xf32>, tensor<8x8xf32>, tensor<8x4xf32>
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %stats: !fa.row_stats<4>) {
  // expected-error @below {{expects 8 rows, but has 4}}
  %r:2 = fa.normalize %o, %stats : tensor<8x8xf32>, !fa.row_stats<4> -> tensor<8xf32>
  return
}

// -----

fa.entry @entry "f" for "sm_90a" {
  fa.plan "tiled" if "1" {
    // expected-error @below {{launches @missing, which is undefined}}
    fa.launch @missing blocks "1"
  }
}

// -----

func.func @f() {
  // expected-error @below {{calls @f, which is no entry}}
  fa.dispatch @f() : () -> ()
  return
}

// -----

fa.entry @entry "f" for "sm_90a" {
  fa.declare "scale" as f32
}
func.func @f() {
  // expected-error @below {{has other arguments than its entry declares}}
  fa.dispatch @entry() : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @below {{expects 3 formulas, but has 1}}
  %t = fa.argument "lse_parts" {workspace = ["0"]} : tensor<?x?xf32>
  return
}

// -----

func.func @f(%t: tensor<?xi32>, %i: i32) {
  // expected-error @below {{expects its tensor to be an argument of the kernel}}
  %r = fa.lookup %t[%i] limit %i : tensor<?xi32>
  return
}

// -----

func.func @f(%lists: tensor<?x?xi32>, %i: i32) {
  // expected-error @below {{expects its tensor to be an argument of the kernel}}
  %r = fa.rank_list %i of %i most 8 in %lists[%i] : tensor<?x?xi32>
  return
}

// -----

func.func @f(%table: tensor<?x?xi32>, %i: i32) {
  %t = fa.argument "k" : tensor<?x?x1x8xf16>
  // expected-error @below {{expects its tensor to be an argument of the kernel}}
  %s = fa.sequence %t[%i, %i] start %i length %i pages(%table : tensor<?x?xi32>) : tensor<?x?x1x8xf16>
  return
}

// -----

func.func @f(%i: i32) {
  %t = fa.argument "k" : tensor<?x8xf16>
  // expected-error @below {{expects a dense or ragged tensor with a static depth}}
  %s = fa.sequence %t[%i, %i] : tensor<?x8xf16>
  return
}

// -----

func.func @f(%i: i32) {
  %t = fa.argument "k" : tensor<?x?x1x?xf16>
  // expected-error @below {{expects a dense or ragged tensor with a static depth}}
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x?xf16>
  return
}

// -----

func.func @f(%i: i32) {
  %t = fa.argument "k" : tensor<?x?x1x8xf16>
  // expected-error @below {{expects a start and a length together}}
  %s = fa.sequence %t[%i, %i] start %i : tensor<?x?x1x8xf16>
  return
}

// -----

func.func @f(%i: i32) {
  %t = fa.argument "k" : tensor<?x1x8xf16>
  %table = fa.argument "page_table" : tensor<?x?xi32>
  // expected-error @below {{pages, which hold one head of a tensor of rank 4}}
  %s = fa.sequence %t[%i, %i] start %i length %i pages(%table : tensor<?x?xi32>) : tensor<?x1x8xf16>
  return
}

// -----

func.func @f(%s: !fa.sequence, %i: i32) {
  // expected-error @below {{expects its sequence to come from 'fa.sequence'}}
  %r = fa.load %s[%i] : tensor<8x8xf16>
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %stats: !fa.row_stats<4>, %i: i32) {
  %t = fa.argument "out" : tensor<?x?x1x8xf16>
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x8xf16>
  // expected-error @below {{expects 8 rows, but has 4}}
  fa.splitk_reduce_scatter %o, %stats partition %i of %i into %s[%i]
      : tensor<8x8xf32>, !fa.row_stats<4>
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %stats: !fa.row_stats<8>, %i: i32) {
  %t = fa.argument "out" : tensor<?x?x1x8xf16>
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x8xf16>
  // expected-error @below {{has a tile of 'f32' and a sequence of 'f16'}}
  fa.splitk_reduce_scatter %o, %stats partition %i of %i into %s[%i] lse %s
      : tensor<8x8xf32>, !fa.row_stats<8>
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %stats: !fa.row_stats<8>, %i: i32) {
  %t = fa.argument "o_parts" : tensor<?x?x1x8xf32>
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x8xf32>
  // expected-error @below {{needs a slot for the LSE in the workspace}}
  fa.splitk_reduce_scatter %o, %stats partition %i of %i into workspace %s[%i]
      : tensor<8x8xf32>, !fa.row_stats<8>
  return
}

// -----

// expected-error @below {{expected floats, and a size, a stride and an integer box for each dimension}}
#m = #fa.tensor_map<element = f16, address = "k.address", sizes = ["8", "8"],
                    strides = [], box = [8, 8], swizzle = 128>

// -----

func.func @f(%q: tensor<8x16xf16>, %k: tensor<8x16xbf16>) {
  // expected-error @below {{expects keys of the queries' type, or of FP8}}
  %s = fa.scores %q, %k : tensor<8x16xf16>, tensor<8x16xbf16> -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%o: tensor<8x16xf32>, %p: tensor<8x8xf16>, %v: tensor<8x16xf16>) {
  // expected-error @below {{expects 32 columns of values, but has 16}}
  %r = fa.accumulate %o, %p, %v {bands = 2} : tensor<8x16xf32>, tensor<8x8xf16>, tensor<8x16xf16>
  return
}

// -----

func.func @f(%tile: tensor<8x8xf32>) {
  // expected-error @below {{expects its region to take an f32 and 2 i32 arguments (row, column)}}
  %r = fa.modify %tile {
  ^bb0(%x: f32):
    fa.yield %x : f32
  } : tensor<8x8xf32>
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %l: !fa.row_stats<8>) {
  // expected-error @below {{expects 64 elements, but has 32}}
  %r:2 = fa.join_bands %o, %l
      : (tensor<8x8xf32>, !fa.row_stats<8>) -> (tensor<4x8xf32>, !fa.row_stats<4>)
  return
}

// -----

func.func @f(%i: i32) {
  %ids = fa.argument "documents" : tensor<?x?xi32>
  // expected-error @below {{expects 4 indices, but has 2}}
  %r:2 = fa.read_range %ids[%i] to [%i] : tensor<?x?xi32>
  return
}

// -----

func.func @f(%i: i32) {
  %lists = fa.argument "lists" : tensor<?x?xi32>
  // expected-error @below {{expects its region to end with 'fa.yield' of 'i32'}}
  fa.list_tiles %i to %i into %lists[%i] {
  ^bb0(%tile: i32):
    %true = arith.constant true
    fa.yield %true : i1
  } : tensor<?x?xi32>
  return
}

// -----

func.func @f(%i: i32) {
  %t = fa.argument "k" : tensor<?x?x1x2049xf16>
  // expected-error @below {{expects a depth from 1 to 2048}}
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x2049xf16>
  return
}

// -----

func.func @f(%o: tensor<8x65537xf32>, %factor: tensor<8xf32>) {
  // expected-error @below {{must be 2D static tensor (sizes 1 to 65536)}}
  %r = "fa.rescale"(%o, %factor) : (tensor<8x65537xf32>, tensor<8xf32>) -> tensor<8x65537xf32>
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %stats: !fa.row_stats<8>, %i: i32) {
  %t = fa.argument "out" : tensor<?x?x1x8xf32>
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x8xf32>
  // expected-error @below {{expects one LSE, or a sequence for the maxima and one for the sums}}
  fa.splitk_reduce_scatter %o, %stats partition %i of %i into %s[%i] lse %s, %s, %s
      : tensor<8x8xf32>, !fa.row_stats<8>
  return
}

// -----

func.func @f(%i: i32) {
  %t = fa.argument "v" : tensor<?x?x1x8xf16>
  %marks = fa.argument "marks" : tensor<?x?x?xi32>
  // expected-error @below {{expects marks and their list together, with pages}}
  %s = fa.sequence %t[%i, %i] marks(%marks[%i] : tensor<?x?x?xi32>) : tensor<?x?x1x8xf16>
  return
}

// -----

func.func @f(%i: i32) {
  // expected-error @below {{must stand at the top of a kernel}}
  %first, %skip, %last, %stop, %length = fa.cut_work %i run %i of %i least 2 {
  ^bb0(%entry: i32):
    fa.yield %entry : i32
  }
  return
}

// -----

func.func @f(%i: i32) {
  %table = fa.argument "cuts" : tensor<?x3xi32>
  // expected-error @below {{expects 3 values}}
  fa.record(%i, %i) into %table[%i] : tensor<?x3xi32>
  return
}

// -----

func.func @f(%i: i32) {
  %t = fa.argument "out" : tensor<?x?x1x8xf32>
  %s = fa.sequence %t[%i, %i] : tensor<?x?x1x8xf32>
  // expected-error @below {{expects parts that have a length}}
  fa.merge_parts %i of (%s, %s, %s) as %i of 4 into %s[%i] rows 1
  return
}

// -----

func.func @f(%t: tensor<8x4xf32>) {
  // expected-error @below {{expects a column of a tile from 'fa.load'}}
  %r = fa.peek %t[0] : tensor<8x4xf32>
  return
}

// -----

func.func @f(%w: tensor<16x8xbf16>, %v: tensor<16x32xbf16>, %i: i32, %first: i1) {
  %sums = fa.argument "sums" : tensor<?x16x32xf32>
  // expected-error @below {{expects 8 rows in a sum, but has 16}}
  fa.add_product %w, %v to %sums[%i] first %first
      : tensor<16x8xbf16>, tensor<16x32xbf16>, tensor<?x16x32xf32>
  return
}

// -----

func.func @f(%i: i32) {
  %sums = fa.argument "sums" : tensor<?x16x32xf32>
  // expected-error @below {{expects a tile of the shape of the sums}}
  %r = fa.load_sum %sums[%i] : tensor<?x16x32xf32> -> tensor<16x16xf32>
  return
}
