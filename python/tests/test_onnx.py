"""ONNX's Attention, on the node tests that its package generates."""

import collections
import functools
import runpy
from pathlib import Path

import numpy as np
import pytest

from devices import F16, F32, NAIVE, Hardware, random
from fa_mlir import _arrays

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(autouse=True)
def _imports():
    """The quick run collects this file, and has no ONNX."""
    global onnx, ours
    import onnx.reference

    import fa_mlir.onnx as ours


@functools.cache
def node_tests():
    # `collect_testcases` would generate those of every operator.
    from onnx.backend.test.case.node import _NodeTestCases, attention  # noqa: F401

    return [case for case in _NodeTestCases if "_expanded" not in case.name]


def on_gpu(array):
    return Hardware().upload(np.array(array, order="C"))


def check_case(case, place, rtol, **options):
    from onnx.backend.test.runner import Runner

    [node], [(inputs, expected)] = case.model.graph.node, case.data_sets
    given = map(place, inputs)
    outputs = ours.Attention(node, **options)(*(next(given) if x else None for x in node.input))
    outputs = [_arrays.to_numpy(x) for name, x in zip(node.output, outputs, strict=True) if name]
    Runner.assert_similar_outputs(expected, outputs, rtol, case.atol)


@pytest.mark.filterwarnings("ignore::fa_mlir.PerformanceWarning")
@pytest.mark.parametrize(
    "place",
    [
        pytest.param(np.asarray, marks=pytest.mark.slow, id="cpu"),
        pytest.param(on_gpu, marks=pytest.mark.gpu, id="gpu"),
    ],
)
def test_the_node_tests(place):
    counts = collections.Counter()
    for case in node_tests():
        [node], [(inputs, _)] = case.model.graph.node, case.data_sets
        opset = case.model.opset_import[0].version
        if any(node.output[3:]):
            with pytest.raises(NotImplementedError, match="asks for 'qk_matmul_output'"):
                ours.Attention(node)
            counts[opset, "refused"] += 1
            continue
        try:
            if place is on_gpu and inputs[0].dtype == F16:
                # The fast kernels round each weight to f16. With no negative value that moves an
                # output by at most half an epsilon of itself, and once rounded by one step.
                assert inputs[2].min() >= 0
                check_case(case, place, case.rtol + float(np.finfo(F16).eps))
                check_case(case, place, case.rtol, schedule=NAIVE)
            else:
                check_case(case, place, case.rtol)
        except AssertionError as error:
            error.add_note(case.name)
            raise
        counts[opset, "passed"] += 1
    print(f"onnx {onnx.__version__}, by opset: {sorted(counts.items())}")
    assert counts[23, "passed"] + counts[24, "passed"] >= 60


def make_node(inputs=("Q", "K", "V"), **attributes):
    return onnx.helper.make_node("Attention", inputs, ["Y"], **attributes)


Q, K, PAST = random(2, 4, 3, 8), random(2, 2, 5, 8), random(2, 2, 6, 8)
CORNERS = {
    "fewer queries than new keys": ({"past_key": PAST, "past_value": -PAST}, {"is_causal": 1}),
    "and a window": ({"past_key": PAST, "past_value": -PAST}, {"left_window_size": 1}),
    "one column is padded": ({"attn_mask": np.ones((3, 1), bool)}, {}),
    "a short bias": ({"attn_mask": random(3, 2)}, {"is_causal": 1}),
    "an integer bias": ({"attn_mask": np.arange(15, dtype=np.int8).reshape(3, 5)}, {}),
    "V has its own type": ({"V": K.astype(F16)}, {}),
    "a strided depth": ({"K": np.asfortranarray(K)}, {}),
}


@pytest.mark.slow
@pytest.mark.parametrize("corner", CORNERS)
def test_corners_that_those_leave_out(corner):
    inputs, attributes = CORNERS[corner]
    inputs = {"Q": Q, "K": K, "V": -K} | inputs
    names = [name if name in inputs else "" for name in ours._INPUTS]
    node = make_node(names, **attributes)
    [expected, *_] = onnx.reference.ReferenceEvaluator(node).run(None, inputs)
    [y] = ours.Attention(node)(*map(inputs.get, names))
    assert y.dtype == F32
    np.testing.assert_allclose(y, expected, atol=1e-5)


@pytest.mark.slow
def test_what_cannot_be_imported_is_named():
    with pytest.raises(ValueError, match=r"domain 'com\.microsoft'"):
        ours.Attention(make_node(domain="com.microsoft"))
    with pytest.raises(NotImplementedError, match="the attribute 'dropout'"):
        ours.Attention(make_node(dropout=0.1))
    with pytest.raises(NotImplementedError, match="'softmax_precision' is DOUBLE"):
        ours.Attention(make_node(softmax_precision=11), target="sm_90a")(Q, K, K)
    with pytest.raises(ValueError, match=r"'target' is 'CPU', .*; use cpu"):
        ours.Attention(make_node(softmax_precision=11), target="CPU")
    with pytest.raises(TypeError, match="'attn_mask' is a list"):
        ours.Attention(make_node())(Q, K, K, [True])
    with pytest.raises(ValueError, match="'q_num_heads' is 3, but must divide the 8 columns"):
        ours.Attention(make_node(q_num_heads=3))(Q[0], K[0], K[0])
    with pytest.raises(ValueError, match="'past_key' and 'past_value' must be given together"):
        ours.Attention(make_node())(Q, K, K, None, PAST)
    with pytest.raises(TypeError, match="is float64"):
        ours.Attention(make_node())(*(x.astype(float) for x in (Q, K, K)))


@pytest.mark.slow
def test_example(capsys):
    runpy.run_path(str(EXAMPLES / "onnx_model.py"), run_name="__main__")
    text = capsys.readouterr().out
    assert "mask(#fa.causal) align(top_left)" in text
    assert "agrees" in text
