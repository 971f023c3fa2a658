// RUN: fa-run %s --entry backward --target cpu --check --q-len 20 | FileCheck %s
// RUN: fa-run %s --entry backward --target sm_90a --emulate --check --q-len 20 | FileCheck %s
//      CHECK: check passed
// CHECK-NEXT: q_grad: RMS
// CHECK-NEXT: k_grad: RMS
// CHECK-NEXT: v_grad: RMS
// CHECK-NEXT: bias_grad: RMS
// CHECK-NEXT: alibi_slopes_grad: RMS
// CHECK-NEXT: sinks_grad: RMS
// CHECK-NEXT: capture_grad0: RMS

// RUN: fa-run %s --entry forward --target cpu --check --q-len 20
// RUN: fa-run %s --entry forward --target sm_90a --emulate --check --q-len 20
// RUN: fa-run %s --entry merge --target sm_90a --emulate --q-len 5

// A reference with another function, or another generator, fails.
// RUN: sed 's/arith.mulf %%s,/arith.addf %%s,/' %s > %t.mlir
// RUN: not fa-run %s --entry backward --target cpu --check --q-len 20 --reference %t.mlir \
// RUN:   | FileCheck %s --check-prefix=WRONG
// RUN: sed 's/dropout(%%p) seed(%%seed : tensor<i64>)//' %s > %t.mlir
// RUN: not fa-run %s --entry forward --target cpu --check --q-len 20 --reference %t.mlir \
// RUN:   | FileCheck %s --check-prefix=WRONG
// WRONG: check failed

// RUN: not fa-run %s --entry forward --target cpu --scalar dropout=1.5 2>&1 \
// RUN:   | FileCheck %s --check-prefix=CHANCE
// CHANCE: dropout must be from 0 to 1
// RUN: not fa-run %s --entry backward --target cpu --check --check-rows 2 2>&1 \
// RUN:   | FileCheck %s --check-prefix=ROWS
// ROWS: --check-rows does not apply to gradients

// RUN: fa-opt %s -o %t.mlir && fa-opt %s --emit-bytecode | fa-opt | diff - %t.mlir
// RUN: fa-opt %s --one-shot-bufferize=bufferize-function-boundaries \
// RUN:   --fa-lower-to-target=target=cpu | FileCheck %s --check-prefix=CALLS
// CALLS-COUNT-3: call @fa_

!q = tensor<?x?x2x32xbf16>
!lse = tensor<?x2x?xf32>
!stats = tensor<?x2x?x2xf32>
!bias = tensor<2x?x?xbf16>
!heads = tensor<2xf32>
!table = tensor<2x9xf32>

func.func @forward(%q: !q, %k: !q, %v: !q, %o: !q, %stats: !stats, %p: f32, %seed: tensor<i64>)
    -> (!q, !stats) {
  %r:2 = fa.attention ins(%q, %k, %v : !q, !q, !q) outs(%o, %stats : !q, !stats)
      mask(#fa.causal) dropout(%p) seed(%seed : tensor<i64>)
  return %r#0, %r#1 : !q, !stats
}

func.func @backward(%q: !q, %k: !q, %v: !q, %o: !q, %stats: !stats, %do: !q, %dlse: !lse,
    %dq: !q, %dk: !q, %dv: !q, %bias: !bias, %dbias: !bias, %slopes: !heads, %dslopes: !heads,
    %sinks: !heads, %dsinks: !heads, %table: !table, %dtable: !table, %p: f32,
    %seed: tensor<i64>) -> (!q, !table) {
  %r:7 = fa.attention_backward ins(%q, %k, %v : !q, !q, !q) saved(%o, %stats : !q, !stats)
      grads(%do, %dlse : !q, !lse) outs(%dq, %dk, %dv : !q, !q, !q) mask(#fa.causal)
      dropout(%p) seed(%seed : tensor<i64>)
      bias(%bias : !bias) bias_grad(%dbias : !bias)
      alibi_slopes(%slopes : !heads) alibi_slopes_grad(%dslopes : !heads)
      sinks(%sinks : !heads) sinks_grad(%dsinks : !heads) capture_grads(%dtable : !table) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    %distance = arith.subi %i, %j : i32
    %read = fa.read %table[%h, %distance] : !table
    %gain = fa.variable 0[%h, %distance] = %read
    %scaled = arith.mulf %s, %gain : f32
    fa.yield %scaled : f32
  }
  return %r#0, %r#6 : !q, !table
}

func.func @merge(%o0: !q, %o1: !q, %l0: !lse, %l1: !stats, %do: !q, %a: !q, %b: !q, %c: !lse,
    %d: !lse) -> (!q, !lse) {
  %r:4 = fa.lse_combine_backward ins(%o0, %o1 : !q, !q) lses(%l0, %l1 : !lse, !stats)
      grads(%do : !q) outs(%a, %b, %c, %d : !q, !q, !lse, !lse)
  return %r#0, %r#3 : !q, !lse
}
