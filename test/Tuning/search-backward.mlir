// Searches on Vulkan, which has a driver that needs no GPU.

// DEFINE: %{tune} = env FA_VULKAN_DEVICE=llvmpipe fa-tune --target vulkan --budget 1 -o %t.json \
// DEFINE:   --shape batch=2,q-len=30,kv-len=40
// RUN: rm -f %t.json && %{tune} %s | FileCheck %s
// CHECK: [1/1] {{.*}} us: the default
// CHECK: kept the default

// The reference finds the derivative by itself, so a wrong one fails its trial.
// RUN: sed 's/fa.yield %%gain/fa.yield %%s/' %s > %t.mlir && rm %t.json
// RUN: not %{tune} %t.mlir 2>&1 | FileCheck %s --check-prefix WRONG
// WRONG: [1/1] failed: the default
// WRONG-NEXT: q_grad is outside the accuracy rule

!t = tensor<?x3x32xf16>
!lse = tensor<3x?xf32>
!offsets = tensor<?xi32>
!heads = tensor<3xf32>

func.func @backward(%q: !t, %k: !t, %v: !t, %out: !t, %lse: !lse, %do: !t, %dlse: !lse, %dq: !t,
    %dk: !t, %dv: !t, %qs: !offsets, %ks: !offsets, %sinks: !heads, %dsinks: !heads, %gain: f32)
    -> (!t, !t, !t, !heads) {
  %r:4 = fa.attention_backward ins(%q, %k, %v : !t, !t, !t) saved(%out, %lse : !t, !lse)
      grads(%do, %dlse : !t, !lse) outs(%dq, %dk, %dv : !t, !t, !t)
      q_offsets(%qs : !offsets) kv_offsets(%ks : !offsets)
      sinks(%sinks : !heads) sinks_grad(%dsinks : !heads) score {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    %scaled = arith.mulf %s, %gain : f32
    fa.yield %scaled : f32
  } derivative {
  ^bb0(%s: f32, %b: i32, %h: i32, %i: i32, %j: i32):
    fa.yield %gain : f32
  }
  return %r#0, %r#1, %r#2, %r#3 : !t, !t, !t, !heads
}
