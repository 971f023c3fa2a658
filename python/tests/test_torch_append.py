"""`flash_attn_with_kvcache` writes the slots that it is told to, and no others."""

import math

import pytest

from devices import each_torch_device
from fa_mlir import testing

NEW = 2


@pytest.fixture(autouse=True)
def _imports():
    """The quick run collects this file, and has no PyTorch."""
    global torch, ours
    import torch

    import fa_mlir.torch as ours

    torch.manual_seed(0)
    torch.compiler.reset()


def arguments(device, dtype=None, **lists):
    """Returns a call for two requests, on a cache of 3 pages or sequences of 16."""
    shapes = dict.fromkeys("qkv", (2, NEW)) | dict.fromkeys(("k_cache", "v_cache"), (3, 16))
    call = {name: torch.randn(*shape, 2, 64).half() for name, shape in shapes.items()}
    call |= {name: x.to(dtype) for name, x in call.items() if dtype and name != "q"}
    call |= {name: torch.tensor(values, dtype=torch.int32) for name, values in lists.items()}
    return {name: x.to(device) for name, x in call.items()}


def caches(call):
    return torch.stack([call["k_cache"].float(), call["v_cache"].float()])


def after_first_request(call, page):
    """Returns the caches with only the first request's tokens, from slot 5 of `page`."""
    expected = caches(call)
    expected[:, page, 5 : 5 + NEW] = torch.stack([call["k"][0].float(), call["v"][0].float()])
    return expected


def function(mode):
    eager = ours.flash_attn_with_kvcache
    return eager if mode == "eager" else torch.compile(eager, backend=mode, fullgraph=True)


PADDED = {
    "page": {"cache_seqlens": [5, 0], "block_table": [[2], [-1]]},
    "page-and-length": {"cache_seqlens": [5, 5], "block_table": [[2, -1], [-1, -1]]},
    "row": {"cache_seqlens": [5, 5], "cache_batch_idx": [2, -1]},
    "copied-row": {"cache_seqlens": [5, 5], "cache_batch_idx": [2, -1], "cache_leftpad": [0, 3]},
    "slot": {"cache_seqlens": [5, -1], "cache_batch_idx": [2, 2]},
}


@each_torch_device
@pytest.mark.parametrize("mode", ["eager", "aot_eager"])
@pytest.mark.parametrize("form", PADDED)
def test_padding_writes_nothing_and_sees_nothing(device, form, mode):
    call = arguments(device, **PADDED[form])
    expected = after_first_request(call, 2)
    out, lse = function(mode)(**call, return_softmax_lse=True)
    assert torch.equal(caches(call), expected)
    testing.assert_accurate(out[:1], call["q"][:1], *expected[:, 2:, : 5 + NEW].half())
    assert (out[1] == 0).all()
    assert (lse[1] == math.inf).all()


@each_torch_device
@pytest.mark.parametrize("dtype", ["float16", "float8_e4m3fn"])
def test_a_batch_of_padding_alone(device, dtype):
    call = arguments(device, getattr(torch, dtype), cache_seqlens=[0, 0], block_table=[[-1], [-1]])
    expected, rotary = caches(call), torch.rand(2, 16, 32, device=device)
    out = ours.flash_attn_with_kvcache(**call, rotary_cos=rotary[0], rotary_sin=rotary[1])
    assert torch.equal(caches(call), expected)
    assert (out == 0).all()


OUTSIDE = {
    "page": {"cache_seqlens": [5, 0], "block_table": [[0], [3]]},
    "later-page": {"cache_seqlens": [5, 16], "block_table": [[0, -1], [1, -1]]},
    "past-the-table": {"cache_seqlens": [5, 16], "block_table": [[0], [1]]},
    "row": {"cache_seqlens": [5, 0], "cache_batch_idx": [0, 3]},
    "copied-row": {"cache_seqlens": [5, 0], "cache_batch_idx": [0, 3], "cache_leftpad": [0, 0]},
    "slot": {"cache_seqlens": [5, 15]},
    "largest-slot": {"cache_seqlens": [5, 2**31 - 1]},
}


@each_torch_device
@pytest.mark.parametrize("form", OUTSIDE)
def test_an_index_outside_the_cache(device, form):
    """The host refuses the call. A GPU cannot without waiting, and leaves those tokens out."""
    call = arguments(device, **OUTSIDE[form])
    if device == "cpu":
        expected = caches(call)
        with pytest.raises(ValueError, match=r"\[1(, \d)?\] is "):
            ours.flash_attn_with_kvcache(**call)
        assert torch.equal(caches(call), expected)
    expected = after_first_request(call, 0)
    with pytest.MonkeyPatch.context() as patch:
        if device == "cpu":  # Its index arrays are then treated as a GPU's are.
            patch.setattr("fa_mlir._operands.Inputs.check_entries", lambda _: None)
            patch.setattr(ours._kv_cache, "_within", lambda rows, count: rows.clamp(0, count - 1))
        out = ours.flash_attn_with_kvcache(**call)
    assert torch.equal(caches(call), expected)
    testing.assert_accurate(out[:1], call["q"][:1], *expected[:, :1, : 5 + NEW].half())


@each_torch_device
@pytest.mark.parametrize("mode", ["eager", "inductor"])
def test_a_refused_call_writes_nothing(device, mode):
    call = arguments(device, cache_seqlens=[5, 0])
    expected, q = caches(call), call["q"]
    wrongs = [
        ({"q": q[..., :32]}, "'k' has depth 64"),
        ({"q": q[:, :, :1]}, "not a multiple"),
        ({"q": q.float()}, "'q' is f32"),
        ({"softmax_scale": math.inf}, "'scale' is inf"),
        ({"softcap": math.nan}, "'softcap' is nan"),
        ({"num_splits": 129}, "'splits' is 129"),
        ({"alibi_slopes": torch.ones(3, device=device)}, "'alibi_slopes' has shape"),
        ({"window_size": (1, 2, 3)}, "too many values"),
        ({"v_cache": call["v_cache"][:, :8]}, "v has length 8"),
        ({"v_cache": call["v_cache"][:1].expand(3, -1, -1, -1)}, "has a stride of 0"),
        ({"cache_seqlens": call["cache_seqlens"].short()}, "is i16"),
    ]
    for wrong, message in wrongs if mode == "eager" else wrongs[:1]:
        with pytest.raises((TypeError, ValueError), match=message):
            function(mode)(**call | wrong)
        assert torch.equal(caches(call), expected)


@pytest.mark.gpu
def test_a_graph_follows_the_padding():
    call = arguments("cuda", cache_seqlens=[5, 0], block_table=[[2], [1]])
    ours.flash_attn_with_kvcache(**call)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ours.flash_attn_with_kvcache(**call)
    for name, x in arguments("cuda", **PADDED["page"]).items():
        call[name].copy_(x)
    expected = after_first_request(call, 2)
    graph.replay()
    assert torch.equal(caches(call), expected)
