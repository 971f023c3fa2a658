// RUN: fa-opt %s -split-input-file -verify-diagnostics

!o = tensor<2x?x4x64xf16>
!l = tensor<2x4x?xf32>
func.func @f(%o: !o, %l: !l) {
  // expected-error @below {{expects an LSE for each part}}
  %r:2 = fa.lse_combine ins(%o, %o : !o, !o) lses(%l : !l) outs(%o, %l : !o, !l)
  return
}

// -----

!o = tensor<2x?x4x64xf16>
!l = tensor<2x4x?xf32>
func.func @f(%o: !o, %l: !l) {
  // expected-error @below {{expected from 1 to 32 parts, and two outs or none}}
  %r:2 = fa.lse_combine ins(%o : !o) lses(%l : !l) outs(%o : !o)
  return
}

// -----

!o = tensor<2x?x4x64xf16>
!l = tensor<2x4x?xf32>
func.func @f(%o: !o, %l: !l) {
  // expected-error @below {{expects an LSE for each part}}
  %r:2 = "fa.lse_combine"(%o) <{operandSegmentSizes = array<i32: 1, 0, 0>}> : (!o) -> (!o, !l)
  return
}

// -----

!o = tensor<2x?x4x64xf16>
!l = tensor<2x4x?xf32>
func.func @f(%o: !o, %l: !l) {
  // expected-error @below {{expected 'outs', or else tiles whose rows the slices share}}
  %r:2 = fa.lse_combine ins(%o : !o) lses(%l : !l)
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %l: tensor<4xf32>) {
  // expected-error @below {{expects 'outs', or else tiles of f32 of one shape with an LSE for each row}}
  %r:2 = fa.lse_combine ins(%o : tensor<8x8xf32>) lses(%l : tensor<4xf32>)
  return
}

// -----

!o = tensor<2x?x4x64xf16>
!l = tensor<2x4x?xf32>
!x = tensor<2x?x4x32xf16>
func.func @f(%o: !o, %l: !l, %x: !x) {
  // expected-error @below {{o1 has depth 32, but o0 has 64}}
  %r:2 = fa.lse_combine ins(%o, %x : !o, !x) lses(%l, %l : !l, !l) outs(%o, %l : !o, !l)
  return
}

// -----

!o = tensor<2x?x4x64xf16>
!l = tensor<2x4x?xf32>
!x = tensor<2x5x?xf32>
func.func @f(%o: !o, %l: !l, %x: !x) {
  // expected-error @below {{lse0 has head count 5, but o0 has 4}}
  %r:2 = fa.lse_combine ins(%o : !o) lses(%x : !x) outs(%o, %l : !o, !l)
  return
}

// -----

!o = tensor<2x?x4x64xf16>
!l = tensor<2x4x?xf32>
!x = tensor<?x4x64xf16>
func.func @f(%o: !o, %l: !l, %x: !x) {
  // expected-error @below {{out must be [batch, length, heads, depth], but has rank 3}}
  %r:2 = fa.lse_combine ins(%o : !o) lses(%l : !l) outs(%x, %l : !x, !l)
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %stats: !fa.row_stats<8>) {
  // expected-error @below {{expected 'outs', or else tiles whose rows the slices share}}
  %r:2 = fa.lse_combine ins(%o : tensor<8x8xf32>) lses(%stats : !fa.row_stats<8>) {slices = 3}
  return
}

// -----

!o = tensor<?x4x64xf16>
!lse = tensor<4x?xf32>
func.func @f(%o: !o, %lse: !lse) {
  // expected-error @below {{has 'outs', so its parts are whole and normalised}}
  %r:2 = fa.lse_combine ins(%o : !o) lses(%lse : !lse) outs(%o, %lse : !o, !lse) {slices = 2}
  return
}

// -----

func.func @f(%o: tensor<8x8xf32>, %stats: !fa.row_stats<8>) {
  // expected-error @+2 {{failed to infer returned types}}
  // expected-error @below {{are incompatible with return type(s)}}
  %r:2 = fa.lse_combine ins(%o : tensor<8x8xf32>) lses(%stats : !fa.row_stats<8>)
      {slices = 2} -> !fa.row_stats<8>
  return
}
