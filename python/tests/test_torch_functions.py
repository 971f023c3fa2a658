"""The operator, and the functions that stand in for PyTorch's and FlashAttention's."""

import inspect
import itertools
import runpy
from pathlib import Path
from unittest import mock

import pytest

import fa_mlir
from devices import each_torch_device
from fa_mlir import masks, testing

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


@pytest.fixture(autouse=True)
def _imports():
    """The quick run collects this file, and has no PyTorch."""
    global torch, ours, sdpa
    import torch

    import fa_mlir.torch as ours

    sdpa = torch.nn.functional.scaled_dot_product_attention
    torch.manual_seed(0)


def randn(device, *shapes):
    return [torch.randn(shape).to(device, torch.float16) for shape in shapes]


def indices(device, values):
    return torch.tensor(values, dtype=torch.int32, device=device)


def assert_close(out, expected):
    torch.testing.assert_close(out.double().cpu(), expected.cpu(), atol=3e-3, rtol=3e-3)


def exact_sdpa(*arguments, **options):
    def widen(x):
        return x.cpu().double() if x.is_floating_point() else x.cpu()

    return sdpa(*map(widen, arguments), **options)


SDPA_CASES = {
    "plain": ((2, 4, 5), (2, 4, 9), (2, 4, 9), {}),
    "causal-from-the-top": ((2, 4, 5), (2, 4, 9), (2, 4, 9), {"is_causal": True, "scale": 0.3}),
    "more-queries": ((2, 4, 9), (2, 4, 5), (2, 4, 5), {"is_causal": True, "scale": 0.3}),
    "grouped": ((2, 4, 5), (2, 2, 9), (2, 2, 9), {"enable_gqa": True}),
    "groups-differ": ((2, 4, 5), (2, 2, 9), (2, 1, 9), {"enable_gqa": True}),
    "broadcast": ((1, 1, 5), (2, 4, 9), (2, 4, 9), {}),
    "rank-2": ((5,), (9,), (9,), {}),
    "rank-3": ((4, 5), (4, 9), (9,), {}),
    "rank-5": ((3, 2, 4, 5), (3, 1, 4, 9), (2, 4, 9), {}),
}


@each_torch_device
@pytest.mark.parametrize("case", SDPA_CASES)
def test_sdpa_shapes(device, case):
    *shapes, options = SDPA_CASES[case]
    for _ in range(2):
        inputs = randn(device, *((*shape, 64) for shape in shapes))
        out = ours.scaled_dot_product_attention(*inputs, **options)
        assert_close(out, exact_sdpa(*inputs, **options))
        assert out.is_contiguous()


@each_torch_device
@pytest.mark.parametrize("batch", [(2,), (3, 2)])
@pytest.mark.parametrize("shape", [(5, 9), (2, 1, 5, 9), (2, 1, 1, 9)])
def test_sdpa_masks(device, batch, shape):
    inputs = randn(device, (*batch, 4, 5, 64), (*batch, 4, 9, 64), (*batch, 4, 9, 64))
    [bias] = randn(device, shape)
    bias[1] = -torch.inf
    for mask in (bias, bias > 0):
        assert_close(ours.scaled_dot_product_attention(*inputs, mask), exact_sdpa(*inputs, mask))


@each_torch_device
def test_sdpa_follows_strides_and_autocast(device):
    q, k, v = randn(device, (2, 5, 4, 64), (2, 4, 64, 9), (2, 4, 9, 64))
    inputs = q.transpose(1, 2), k.mT, v
    for _ in range(2):
        k.normal_()
        out = ours.scaled_dot_product_attention(*inputs)
        assert out.transpose(1, 2).is_contiguous()
        assert_close(out, exact_sdpa(*inputs))
    with torch.autocast(device, torch.float16):
        assert torch.equal(ours.scaled_dot_product_attention(*inputs[:2], v.float()), out)


@each_torch_device
def test_plain_calls_skip_the_dispatcher(device):
    from torch.utils.flop_counter import FlopCounterMode

    q, k, v = randn(device, *[(2, 4, 4, 64)] * 3)
    for function in (ours.scaled_dot_product_attention, ours.flash_attn_func):
        with FlopCounterMode(display=False):
            with mock.patch("fa_mlir.torch._op.attention", wraps=torch.ops.fa_mlir.attention) as op:
                expected = function(q, k, v)
            op.assert_called()
        with mock.patch("fa_mlir.torch._op.attention", None):
            out = function(q, k, v)
        assert torch.equal(out, expected)
        assert out.stride() == expected.stride()


@pytest.mark.slow
def test_signatures():
    def spell(function):
        parameters = inspect.signature(function).parameters.values()
        return " ".join(str(p.replace(annotation=p.empty)) for p in parameters)

    schema = torch.ops.aten.scaled_dot_product_attention.default._schema.arguments
    assert [
        (p.name, p.kind == p.KEYWORD_ONLY, None if p.default is p.empty else p.default)
        for p in inspect.signature(ours.scaled_dot_product_attention).parameters.values()
    ] == [(a.name, a.kwarg_only, a.default_value) for a in schema]

    # FlashAttention 2.8.
    variant = "softmax_scale=None causal=False window_size=(-1, -1) softcap=0.0"
    rest = f"dropout_p=0.0 {variant} alibi_slopes=None deterministic=False return_attn_probs=False"
    assert spell(ours.flash_attn_func) == f"q k v {rest}"
    assert spell(ours.flash_attn_qkvpacked_func) == f"qkv {rest}"
    assert spell(ours.flash_attn_kvpacked_func) == f"q kv {rest}"
    assert spell(ours.flash_attn_varlen_qkvpacked_func) == f"qkv cu_seqlens max_seqlen {rest}"
    assert spell(ours.flash_attn_varlen_kvpacked_func) == (
        f"q kv cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k {rest}"
    )
    assert spell(ours.flash_attn_varlen_func) == (
        f"q k v cu_seqlens_q cu_seqlens_k max_seqlen_q max_seqlen_k {rest} block_table=None"
    )
    assert spell(ours.flash_attn_with_kvcache) == (
        "q k_cache v_cache k=None v=None rotary_cos=None rotary_sin=None cache_seqlens=None "
        f"cache_batch_idx=None cache_leftpad=None block_table=None {variant} "
        "rotary_interleaved=True alibi_slopes=None num_splits=0 return_softmax_lse=False"
    )


@each_torch_device
@pytest.mark.parametrize(
    ("theirs", "mask"),
    [
        ({}, None),
        ({"causal": True}, masks.causal()),
        ({"window_size": (2, 1)}, masks.window(2, 1)),
        ({"window_size": (-1, 1)}, masks.window(None, 1)),
        ({"window_size": (2, 5), "causal": True}, masks.window(2, 0)),
    ],
    ids=str,
)
def test_flash_masks(device, theirs, mask):
    inputs = randn(device, (2, 5, 4, 64), (2, 9, 2, 64), (2, 9, 2, 64))
    testing.assert_accurate(ours.flash_attn_func(*inputs, **theirs), *inputs, mask=mask)


@each_torch_device
def test_flash_scores_and_lse(device):
    inputs = randn(device, (2, 7, 4, 64), (2, 5, 2, 64), (2, 5, 2, 64))
    slopes = torch.rand(2, 4, device=device)
    out, lse, probabilities = ours.flash_attn_func(
        *inputs, 0.0, 0.5, True, (-1, -1), 3.0, slopes, True, True
    )
    assert probabilities.numel() == 0
    assert (lse[..., :2] == torch.inf).all()
    lse[..., :2] = -torch.inf
    options = {"mask": masks.causal(), "scale": 0.5, "softcap": 3.0, "alibi_slopes": slopes}
    testing.assert_accurate(out, *inputs, lse=lse, **options)


@each_torch_device
def test_flash_varlen(device):
    q, k, v = randn(device, (9, 4, 64), (64, 2, 64), (64, 2, 64))
    offsets = indices(device, [0, 3, 3, 9]), indices(device, [0, 16, 32, 55])
    options = {"mask": masks.causal(), "q_offsets": offsets[0], "kv_offsets": offsets[1]}
    out, lse, _ = ours.flash_attn_varlen_func(
        q, k, v, *offsets, 6, 23, causal=True, return_attn_probs=True
    )
    testing.assert_accurate(out, q, k, v, lse=lse, **options)

    pools = [x.view(4, 16, 2, 64).flip(0) for x in (k, v)]
    table = indices(device, [[3, 0], [2, 0], [1, 0]])
    out = ours.flash_attn_varlen_func(q, *pools, *offsets, 6, 23, causal=True, block_table=table)
    testing.assert_accurate(out, q, k, v, **options)


def turn(x, angles, interleaved):
    """Rotates `[length, heads, depth]` as complex numbers."""
    x, count = x.double().clone(), angles.shape[1]
    real, imaginary = (
        (slice(0, 2 * count, 2), slice(1, 2 * count, 2))
        if interleaved
        else (slice(count), slice(count, 2 * count))
    )
    turned = torch.complex(x[..., real], x[..., imaginary]) * torch.exp(1j * angles[:, None])
    x[..., real], x[..., imaginary] = turned.real, turned.imag
    return x


CACHE_FORMS = {
    "plain": {},
    "rows": {"cache_batch_idx": [2, 0]},
    "padded": {"cache_leftpad": [4, 0]},
    "padded-rows": {"cache_batch_idx": [2, 0], "cache_leftpad": [4, 0]},
    "paged": {"block_table": [[5, 0], [3, 2]]},
}


@each_torch_device
@pytest.mark.parametrize("form", CACHE_FORMS)
@pytest.mark.parametrize(
    ("causal", "interleaved", "columns"), [(True, True, 32), (True, False, 64), (False, False, 16)]
)
def test_flash_appends_and_rotates(device, form, causal, interleaved, columns):
    lists, ends, new = CACHE_FORMS[form], [15, 2], 3
    q, k, v = randn(device, (2, new, 4, 64), (2, new, 2, 64), (2, new, 2, 64))
    angles = torch.rand(32, columns // 2, dtype=torch.float64, device=device) * 6
    caches = torch.full((2, 96, 2, 64), torch.nan, dtype=torch.float16, device=device)

    def rows_of(b):
        """Returns where in the flat caches a sequence's keys will be."""
        slots = range(lists.get("cache_leftpad", [0, 0])[b], ends[b] + new)
        if form == "paged":
            return [lists["block_table"][b][slot // 16] * 16 + slot % 16 for slot in slots]
        return [lists.get("cache_batch_idx", [0, 1])[b] * 32 + slot for slot in slots]

    for b in range(2):
        caches[:, rows_of(b)[:-new]] = randn(device, (2, len(rows_of(b)) - new, 2, 64))[0]
    expected = caches.double()
    out, lse = ours.flash_attn_with_kvcache(
        q,
        *caches.view(2, -1, 16 if form == "paged" else 32, 2, 64),
        k,
        v,
        angles.cos().float(),
        angles.sin().float(),
        cache_seqlens=indices(device, ends),
        **{name: indices(device, values) for name, values in lists.items()},
        causal=causal,
        rotary_interleaved=interleaved,
        return_softmax_lse=True,
    )

    for b, end in enumerate(ends):
        expected[0, rows_of(b)[-new:]] = turn(k[b], angles[end : end + new], interleaved)
        expected[1, rows_of(b)[-new:]] = v[b].double()
        turned = turn(q[b], angles[end : end + (new if causal else 1)], interleaved)
        keys, values = expected[:, None, rows_of(b)].half()
        mask = masks.causal() if causal else None
        exact = testing.reference(turned.half()[None], keys, values, mask=mask)
        assert_close(out[b], exact[0][0])
        assert_close(lse[b], exact[1][0])
    torch.testing.assert_close(caches.double(), expected, atol=1e-6, rtol=1e-3, equal_nan=True)


@each_torch_device
def test_flash_reads_a_cache(device):
    q, k, v = randn(device, (2, 1, 4, 64), (2, 16, 2, 64), (2, 16, 2, 64))
    testing.assert_accurate(ours.flash_attn_with_kvcache(q, k, v), q, k, v)
    out = ours.flash_attn_with_kvcache(q, k, v, cache_seqlens=7, num_splits=2)
    testing.assert_accurate(out, q, k[:, :7], v[:, :7])
    out = ours.flash_attn_with_kvcache(q, k, v, cache_batch_idx=indices(device, [1, 0]))
    testing.assert_accurate(out, q, k.flip(0), v.flip(0))
    out = ours.flash_attn_with_kvcache(q, k, v, cache_leftpad=indices(device, [3, 3]))
    testing.assert_accurate(out, q, k[:, 3:], v[:, 3:])


@pytest.mark.slow
def test_what_is_not_done_raises():
    [x] = randn("cpu", (2, 4, 4, 64))
    learned, ends = x.clone().requires_grad_(), indices("cpu", [0, 0])
    cache, theirs = ours.flash_attn_with_kvcache, ours.scaled_dot_product_attention
    before = x.clone()
    for error, message, call in [
        (NotImplementedError, "'k' requires a grad", lambda: cache(x, x, x, learned, x)),
        (NotImplementedError, "requires", lambda: torch.func.jvp(theirs, (x,) * 3, (x,) * 3)),
        (ValueError, "'attn_mask' cannot be used", lambda: theirs(x, x, x, x > 0, is_causal=True)),
        (ValueError, "without 'enable_gqa'", lambda: theirs(x, x[:, :2], x[:, :2])),
        (TypeError, "'q' is float64", lambda: theirs(*[x.double()] * 3)),
        (ValueError, "need 'cache_seqlens'", lambda: cache(x, x, x, -x, -x)),
        (ValueError, "'k' and 'v' must be given together", lambda: cache(x, x, x, x)),
        (ValueError, "'rotary_cos' needs 'k'", lambda: cache(x, x, x, None, None, x, x)),
        (ValueError, "'v' has shape", lambda: cache(x, x, x, -x, x[:, :1], cache_seqlens=0)),
        (ValueError, "'cache_seqlens' has shape", lambda: cache(x, x, x, cache_seqlens=ends[:1])),
        (ValueError, r"kv_lengths\[0\] is 5", lambda: cache(x, x, x, cache_seqlens=5)),
        (
            ValueError,
            "'cache_leftpad' cannot be used with 'block_table'",
            lambda: cache(x, x, x, cache_leftpad=ends, block_table=ends[:, None]),
        ),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert torch.equal(x, before)


@each_torch_device
def test_the_operator_is_well_formed(device):
    inputs = randn(device, (2, 5, 4, 64), (2, 9, 2, 64), (2, 9, 2, 32))
    lengths = indices(device, [4, 9])
    for options in ({"head_major": True}, {"return_lse": True, "kv_lengths": lengths}):
        torch.library.opcheck(torch.ops.fa_mlir.attention, inputs, {"causal": True, **options})


def block(q, k, v, k_cache, v_cache, rotary, ends, offsets):
    """Uses every function, with work before and after."""
    q = q * 2
    heads_first = [x.transpose(1, 2) for x in (q, k, v)]
    out = ours.scaled_dot_product_attention(*heads_first, is_causal=True, enable_gqa=True)
    out = out.transpose(1, 2) + ours.flash_attn_func(q, k, v, window_size=(2, 1))
    flat = [x.flatten(0, 1) for x in (q, k, v)]
    length = q.shape[1]
    out += ours.flash_attn_varlen_func(*flat, offsets, offsets, length, length).view_as(q)
    return out + ours.flash_attn_with_kvcache(
        q, k_cache, v_cache, k, v, *rotary, cache_seqlens=ends, causal=True
    )


def block_arguments(device, batch, length):
    q, k, v = randn(device, *((batch, length, heads, 64) for heads in (4, 2, 2)))
    *caches, rotary = randn(device, (batch, 40, 2, 64), (batch, 40, 2, 64), (2, 48, 16))
    ends = torch.randint(20, (batch,), device=device).int()
    offsets = torch.arange(batch + 1, device=device).int() * length
    return [q / 4, k, v, *caches, rotary.clamp(-1, 1), ends, offsets]


def assert_same_as_eager(run, arguments):
    """Compares the output and the caches."""
    copies = [x.clone() for x in arguments]
    results = run(*arguments), *arguments
    torch.testing.assert_close(results, (block(*copies), *copies), atol=1e-2, rtol=1e-2)


@each_torch_device
def test_one_graph_serves_every_size(device):
    from torch._dynamo.testing import CompileCounterWithBackend

    # On the host, Inductor would spend most of a minute in the C++ compiler.
    counter = CompileCounterWithBackend("inductor" if device == "cuda" else "aot_eager")
    compiled = torch.compile(block, backend=counter, fullgraph=True, dynamic=True)
    # Dynamo would otherwise take sizes that are equal at first to be equal always.
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        for batch, length in itertools.product((3, 5), (7, 11)):
            assert_same_as_eager(compiled, block_arguments(device, batch, length))
    assert counter.frame_count == 1
    assert counter.graphs[0].code.count("torch.ops.fa_mlir.attention") == 4


@pytest.mark.slow
@pytest.mark.parametrize("case", SDPA_CASES)
def test_sdpa_compiles_with_every_size_unknown(case):
    *shapes, options = SDPA_CASES[case]
    inputs = randn("cpu", *((*shape, 64) for shape in shapes))
    torch.compiler.reset()
    compiled = torch.compile(
        ours.scaled_dot_product_attention, backend="eager", fullgraph=True, dynamic=True
    )
    with torch.fx.experimental._config.patch(use_duck_shape=False):
        assert_close(compiled(*inputs, **options), exact_sdpa(*inputs, **options))


@pytest.mark.slow
def test_inductor_calls_the_operator():
    inputs = *randn("cpu", *[(2, 4, 5, 64)] * 3), torch.rand(5, 5) > 0.3
    compiled = torch.compile(ours.scaled_dot_product_attention, fullgraph=True, dynamic=True)
    assert_close(compiled(*inputs), exact_sdpa(*inputs))


@pytest.mark.slow
def test_the_host_target_reaches_warm_calls():
    inputs = randn("cpu", (1, 1, 4, 64), (1, 9, 2, 64), (1, 9, 2, 64))
    on_cpu = ours.flash_attn_func(*inputs)
    with ours.host_target("sm_90a"):
        emulated = ours.flash_attn_func(*inputs)
    assert torch.equal(emulated, fa_mlir.attention(*inputs, target="sm_90a"))
    assert not torch.equal(emulated, on_cpu)


@pytest.mark.gpu
@pytest.mark.parametrize("warm", [False, True])
def test_a_cuda_graph_replays_on_new_data(warm):
    static = block_arguments("cuda", 3, 6 + warm)
    if warm:
        block(*static)
    else:
        # Only the kernels are warm: no call has had these sizes.
        block(*block_arguments("cuda", 3, 5))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out = block(*static)

    def replay(*_):
        graph.replay()
        return out

    for _ in range(2):
        for old, new in zip(static, block_arguments("cuda", 3, 6 + warm), strict=True):
            old.copy_(new)
        assert_same_as_eager(replay, static)


@pytest.mark.gpu
def test_inductor_captures_the_operator():
    from torch._dynamo.utils import counters

    def layer(q, k, v):
        return ours.flash_attn_func(q + 1, k, v, causal=True) * 2

    counters.clear()
    compiled = torch.compile(layer, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        inputs = randn("cuda", (1, 1, 4, 64), (1, 8192, 2, 64), (1, 8192, 2, 64))
        torch.testing.assert_close(compiled(*inputs), layer(*inputs))
    assert counters["inductor"]["cudagraph_skips"] == 0


@pytest.mark.slow
def test_example(capsys):
    runpy.run_path(str(EXAMPLES / "pytorch.py"), run_name="__main__")
    assert capsys.readouterr().out.count("agrees") == 2
