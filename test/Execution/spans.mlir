// A bias, a dense mask or documents that do not span a call are not read as
// zeros.

// DEFINE: %{run} = fa-run %s --target cpu --check
// DEFINE: %{check} = 2>&1 | FileCheck %s --check-prefix
// RUN: %{run} --entry bias --heads 3 --q-len 50 --kv-len 8
// RUN: not %{run} --entry bias --heads 6 --q-len 8 %{check} HEADS
// RUN: not %{run} --entry bias --heads 3 --q-len 9 --kv-len 9 %{check} KEYS
// HEADS: error: bias has size 3 in dimension 0, but must span the 6 heads or be 1
// KEYS: error: bias has size 8 in dimension 2, but must span the 9 keys or be 1
// RUN: not %{run} --entry dense --q-len 9 --kv-len 8 %{check} QUERIES
// QUERIES: error: dense_mask has size 8 in dimension 0, but must span the 9 queries or be 1
// RUN: not %{run} --entry documents --q-len 9 --kv-len 9 %{check} DOCUMENTS
// DOCUMENTS: error: documents has size 8 in dimension 0, but must span the 9 keys

!t = tensor<?x?x?x16xf32>
func.func @bias(%q: !t, %k: !t, %v: !t, %o: !t, %b: tensor<3x1x8xf32>) -> !t {
  %r = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%o : !t)
      bias(%b : tensor<3x1x8xf32>)
  return %r : !t
}

func.func @dense(%q: !t, %k: !t, %v: !t, %o: !t, %m: tensor<8x8xi1>) -> !t {
  %r = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%o : !t)
      mask(#fa.dense) dense_mask(%m : tensor<8x8xi1>)
  return %r : !t
}

func.func @documents(%q: !t, %k: !t, %v: !t, %o: !t, %d: tensor<8xi32>) -> !t {
  %r = fa.attention ins(%q, %k, %v : !t, !t, !t) outs(%o : !t)
      mask(#fa.documents) documents(%d : tensor<8xi32>)
  return %r : !t
}
