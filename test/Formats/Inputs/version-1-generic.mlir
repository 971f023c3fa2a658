!q = tensor<?x?x2x32xbf16>
func.func @generic(%q: !q, %out: !q, %visible: tensor<?x?xi1>) -> !q {
  %r = "fa.attention"(%q, %q, %q, %out, %visible) <{named_mask = #fa.dense, operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1>}> ({
  }, {
  }) : (!q, !q, !q, !q, tensor<?x?xi1>) -> !q
  return %r : !q
}
