// Descriptions that Python does not write. Each run checks its own numbers.

// DEFINE: %{run} = fa-run %s --target=cpu --check
// RUN: %{run} --entry=dynamic_heads --heads=7 --kv-heads=1 --q-len=35 --kv-len=20
// RUN: %{run} --entry=dynamic_heads --heads=15 --kv-heads=3 --q-len=9 --kv-len=50
// RUN: %{run} --entry=chunks --q-len=40 --kv-len=30
// RUN: %{run} --entry=all_ones
// RUN: %{run} --entry=no_keys
// RUN: %{run} --entry=no_queries
// RUN: %{run} --entry=static_and_dynamic --batch=2 --kv-len=9 --kv-heads=2
// RUN: %{run} --entry=constant_scale

!any = tensor<?x?x?x8xf16>
!lse = tensor<?x?x?xf32>

func.func @dynamic_heads(%q: !any, %k: !any, %v: !any, %o: !any, %lse: !lse)
    -> (!any, !lse) {
  %r:2 = fa.attention ins(%q, %k, %v : !any, !any, !any)
      outs(%o, %lse : !any, !lse) mask(#fa.causal)
  return %r#0, %r#1 : !any, !lse
}

// The size of a chunk depends on the batch and the head. Positions go negative.
func.func @chunks(%q: !any, %k: !any, %v: !any, %o: !any, %lse: !lse)
    -> (!any, !lse) {
  %c3 = arith.constant 3 : i32
  %r:2 = fa.attention ins(%q, %k, %v : !any, !any, !any)
      outs(%o, %lse : !any, !lse) where {
  ^bb0(%b: i32, %h: i32, %i: i32, %j: i32):
    %scaled = arith.muli %b, %c3 : i32
    %sum = arith.addi %scaled, %h : i32
    %size = arith.addi %sum, %c3 : i32
    %own = arith.floordivsi %i, %size : i32
    %other = arith.floordivsi %j, %size : i32
    %visible = arith.cmpi eq, %own, %other : i32
    fa.yield %visible
  }
  return %r#0, %r#1 : !any, !lse
}

!one = tensor<1x1x1x1xf32>
!none = tensor<1x0x1x1xf32>

func.func @all_ones(%q: !one, %k: !one, %v: !one, %o: !one) -> !one {
  %r = fa.attention ins(%q, %k, %v : !one, !one, !one) outs(%o : !one)
  return %r : !one
}

func.func @no_keys(%q: !one, %k: !none, %v: !none, %o: !one) -> !one {
  %r = fa.attention ins(%q, %k, %v : !one, !none, !none) outs(%o : !one)
  return %r : !one
}

func.func @no_queries(%q: !none, %k: !one, %v: !one, %o: !none) -> !none {
  %r = fa.attention ins(%q, %k, %v : !none, !one, !one) outs(%o : !none)
  return %r : !none
}

!q = tensor<2x33x4x8xf16>
!v = tensor<2x9x2x8xf16>

func.func @static_and_dynamic(%q: !q, %k: !any, %v: !v, %o: !q) -> !q {
  %r = fa.attention ins(%q, %k, %v : !q, !any, !v) outs(%o : !q)
      mask(#fa.causal)
  return %r : !q
}

// One argument is three of the entry's, each with its own contents.
func.func @constant_scale(%x: !q) -> !q {
  %scale = arith.constant -0.75 : f32
  %o = tensor.empty() : !q
  %r = fa.attention ins(%x, %x, %x : !q, !q, !q) outs(%o : !q) scale(%scale)
  return %r : !q
}
