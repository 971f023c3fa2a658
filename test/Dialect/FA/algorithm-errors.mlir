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
  // expected-error @below {{expects its body to take 3 i32 arguments (batch, head, tile)}}
  fa.work_loop %n, %n, %n {
  ^bb0(%tile: i32):
  }
  return
}

// -----

func.func @f(%t: tensor<?x?x1x8xf16>, %i: i32) {
  // expected-error @below {{expects its tensor to come from 'fa.argument'}}
  %r = fa.load %t[%i, %i, %i] : tensor<?x?x1x8xf16> -> tensor<8x8xf16>
  return
}

// -----

func.func @f(%x: tensor<8xf32>, %i: i32) {
  %t = fa.argument "out" : tensor<?x?x1x8xf32>
  // expected-error @below {{expects 3 dimensions in its tensor, but has 4}}
  fa.store %x, %t[%i, %i, %i] : tensor<8xf32>, tensor<?x?x1x8xf32>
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
    fa.yield %visible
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
