"""Autograd and dropout, through each way in from PyTorch."""

import itertools
import weakref

import pytest

import fa_mlir
from devices import each_torch_device
from fa_mlir import masks, scores, testing


@pytest.fixture(autouse=True)
def _imports():
    """The quick run collects this file, and has no PyTorch."""
    global torch, ours, checkpoint
    import torch
    from torch.utils.checkpoint import checkpoint

    import fa_mlir.torch as ours

    torch.manual_seed(0)


def leaves(device, *shapes, dtype=None):
    return [torch.randn(s).to(device, dtype or torch.float16).requires_grad_() for s in shapes]


def qkv(device):
    return leaves(device, (2, 40, 4, 32), (2, 50, 2, 32), (2, 50, 2, 32))


def assert_gradients(out, inputs, *, wrt=(), sources=None, **options):
    """Checks what autograd gives for `inputs`, or for the `sources` that they are views of."""
    d_out = torch.randn_like(out)
    found = torch.autograd.grad(out, [*(sources or inputs), *wrt], d_out)
    with torch.no_grad():
        testing.assert_accurate(out, *inputs, **options)
        checker = testing.GradientChecker(d_out, *inputs, wrt=wrt, **options)
    if sources:
        exact = [x.to(y.dtype) for x, y in zip(checker.expected, inputs, strict=True)]
        expected = torch.autograd.grad(inputs, sources, exact)
        torch.testing.assert_close(found, expected, atol=4e-3, rtol=4e-3)
    else:
        accuracies = checker.measure(*found)
        assert all(each.ok for each in accuracies.values()), accuracies


@each_torch_device
def test_everything_that_has_a_gradient(device):
    inputs = qkv(device)
    bias, slopes, sinks, table = wrt = leaves(device, (40, 50), 4, 4, (4, 9), dtype=torch.float32)
    threshold = torch.nn.Parameter(torch.full((1,), 30.0, device=device))
    options = {"bias": bias, "alibi_slopes": slopes, "sinks": sinks, "dropout": 0.2, "seed": 5}
    options["mask"] = masks.function(lambda b, h, i, j: abs(i - j) < threshold[0])
    options["score_mod"] = scores.relative_position(table)
    assert_gradients(fa_mlir.attention(*inputs, **options), inputs, wrt=wrt, **options)


@each_torch_device
def test_a_bias_alone(device):
    q, k, v = torch.zeros(3, 1, 2, 1, 32, device=device)
    v[0, :, 0, 0] = torch.tensor([1, -1])
    bias = torch.zeros(2, device=device, requires_grad=True)
    fa_mlir.attention(q[:, :1], k, v, bias=bias)[..., 0].sum().backward()
    assert bias.grad.tolist() == [0.5, -0.5]


@each_torch_device
@pytest.mark.filterwarnings("error")
def test_any_strides_of_a_gradient_give_the_same_bits(device):
    inputs = qkv(device)
    for function in (fa_mlir.attention, ours.flash_attn_func):
        out = function(*inputs)
        ones = torch.ones_like(out)
        expected = torch.autograd.grad(out, inputs, ones, retain_graph=True)
        odd = ones.new_ones(2, 40, 4, 33)[..., 1:]
        for d_out in (ones.transpose(1, 2).contiguous().transpose(1, 2), odd):
            found = torch.autograd.grad(out, inputs, d_out, retain_graph=True)
            assert all(map(torch.equal, found, expected))
        assert all(map(torch.equal, torch.autograd.grad(out.sum(), inputs), expected))


@each_torch_device
@pytest.mark.parametrize("kind", ["return_lse", "return_stats"])
def test_shards_merge_with_their_gradients(device, kind):
    q, k, v = inputs = qkv(device)
    parts = [
        fa_mlir.attention(q, k[:, run], v[:, run], out_dtype=torch.float32, **{kind: True})
        for run in (slice(20), slice(20, None))
    ]
    out, lse = fa_mlir.lse_combine(*zip(*parts, strict=True))
    lse = lse.sum(-1) if kind == "return_stats" else lse
    d_out, d_lse = torch.randn_like(out).half(), torch.randn_like(lse)
    found = torch.autograd.grad((out, lse), inputs, (d_out.float(), d_lse))
    with torch.no_grad():
        expected = testing.GradientChecker(d_out, *inputs, d_lse=d_lse).expected
    torch.testing.assert_close([x.double() for x in found], expected, atol=3e-3, rtol=3e-3)


@each_torch_device
def test_sdpa(device):
    inputs = leaves(device, (3, 2, 4, 9, 32), (2, 2, 11, 32), (2, 2, 11, 32), (2, 1, 9, 11))
    out = ours.scaled_dot_product_attention(*inputs, enable_gqa=True)
    exact = [x.detach().cpu().double().requires_grad_() for x in inputs]
    expected = torch.nn.functional.scaled_dot_product_attention(*exact, enable_gqa=True)
    d_out = torch.randn_like(out)
    found = torch.autograd.grad(out, inputs, d_out)
    expected = torch.autograd.grad(expected, exact, d_out.cpu().double())
    torch.testing.assert_close([x.cpu().double() for x in found], expected, atol=1e-2, rtol=1e-2)


@each_torch_device
def test_the_packed_functions(device):
    all_three, q, kv = leaves(device, (2, 30, 3, 4, 32), (2, 30, 4, 32), (2, 30, 2, 2, 32))
    causal = {"mask": masks.causal()}
    out = ours.flash_attn_qkvpacked_func(all_three, causal=True)
    assert_gradients(out, all_three.unbind(2), sources=[all_three], **causal)
    out = ours.flash_attn_kvpacked_func(q, kv, causal=True)
    assert_gradients(out, [q[:], *kv.unbind(2)], sources=[q, kv], **causal)

    ends = torch.tensor([0, 7, 60], dtype=torch.int32, device=device)
    causal |= {"q_offsets": ends, "kv_offsets": ends}
    flat, flat_q, flat_kv = (x.flatten(0, 1) for x in (all_three, q, kv))
    out = ours.flash_attn_varlen_qkvpacked_func(flat, ends, 53, causal=True)
    assert_gradients(out, flat.unbind(1), sources=[all_three], **causal)
    out = ours.flash_attn_varlen_kvpacked_func(flat_q, flat_kv, ends, ends, 53, 53, causal=True)
    assert_gradients(out, [flat_q, *flat_kv.unbind(1)], sources=[q, kv], **causal)
    with pytest.raises(ValueError, match=r"must be \[batch, length, 3, heads, depth\]"):
        ours.flash_attn_qkvpacked_func(kv)


@each_torch_device
def test_the_probabilities_show_what_was_dropped(device):
    q, k, v = (x.detach() for x in leaves(device, *[(2, 70, 2, 32)] * 3))
    out, _, weights = ours.flash_attn_func(q, k, v, 0.25, causal=True, return_attn_probs=True)
    assert not weights.triu(1).any()
    assert (weights < 0).sum().item() / (4 * 70 * 71 / 2) == pytest.approx(0.25, abs=0.02)
    kept = torch.einsum("bhij,bjhd->bihd", weights.clamp(min=0).float(), v.float()) / 0.75
    torch.testing.assert_close(out.float(), kept, atol=5e-3, rtol=5e-3)

    ends = torch.tensor([0, 70, 140], dtype=torch.int32, device=device)
    ragged = (*(x.flatten(0, 1) for x in (q, k, v)), ends, ends, 70, 70)
    torch.manual_seed(1)
    expected = ours.flash_attn_func(q, k, v, 0.25, return_attn_probs=True)[2]
    torch.manual_seed(1)
    found = ours.flash_attn_varlen_func(*ragged, 0.25, return_attn_probs=True)[2]
    torch.testing.assert_close(found, expected)


def identity(device):
    return torch.eye(64, dtype=torch.float16, device=device)[None, :, None].requires_grad_()


def assert_same_mask_in_both_passes(out, dv):
    assert set(out.flatten().tolist()) == {0, 1 / 32}
    assert torch.equal(dv[0, :, 0], out[0, :, 0].T)


WAYS_IN = {
    "attention": lambda q, v: fa_mlir.attention(q, q, v, dropout=0.5),
    "flash": lambda q, v: ours.flash_attn_func(q, q, v, 0.5),
    "sdpa": lambda q, v: ours.scaled_dot_product_attention(
        q.transpose(1, 2), q.transpose(1, 2), v.transpose(1, 2), dropout_p=0.5
    ).transpose(1, 2),
}


def wrap(function, how, device):
    if "checkpoint" in how:
        inner = function

        def function(q, v):
            return checkpoint(inner, q, v, use_reentrant=how == "reentrant checkpoint")

    if "compile" not in how:
        return function
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    return torch.compile(function, backend=backend, fullgraph="whole" in how)


@each_torch_device
@pytest.mark.parametrize(
    ("way", "how"),
    [
        *itertools.product(WAYS_IN, ["plain", "checkpoint", "reentrant checkpoint"]),
        ("attention", "compile"),
        ("sdpa", "whole compile"),
        ("flash", "whole compile of a checkpoint"),
    ],
)
def test_dropout_follows_the_generator(device, way, how):
    v, function = identity(device), wrap(WAYS_IN[way], how, device)
    outs = []
    for seed in (1, None, 1):
        if seed:
            torch.manual_seed(seed)
        v.grad, out = None, function(torch.zeros_like(v), v)
        out.backward(v.detach())
        assert_same_mask_in_both_passes(out, v.grad)
        outs.append(out)
    assert torch.equal(outs[0], outs[2])
    assert not torch.equal(outs[0], outs[1])


@pytest.mark.gpu
@pytest.mark.parametrize("way", WAYS_IN)
def test_each_replay_of_a_graph_drops_other_weights(way):
    def step():
        out = WAYS_IN[way](torch.zeros_like(v), v)
        return out.detach(), *torch.autograd.grad(out, v, v.detach())

    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        v = identity("cuda")
        step()
    with torch.cuda.graph(graph, stream=stream):
        out, dv = step()
    outs = []
    for _ in range(2):
        graph.replay()
        assert_same_mask_in_both_passes(out, dv)
        outs.append(out.clone())
    assert not torch.equal(*outs)


@each_torch_device
def test_the_operator(device):
    operator = torch.ops.fa_mlir.attention.default
    inputs, (bias, sinks) = qkv(device), leaves(device, (4, 40, 50), 4)
    options = {"bias": bias, "sinks": sinks, "dropout": 0.1, "seed": torch.tensor(3, device=device)}
    out, lse = operator(*inputs, causal=True, **options)
    assert lse.numel() == 0
    assert_gradients(out, inputs, wrt=[bias, sinks], mask=masks.causal(), **options)
    torch.library.opcheck(operator, inputs, options | {"return_lse": True})


@pytest.mark.slow
def test_checkpointing_frees_the_activations():
    q, k, v = qkv("cpu")
    seen = []

    def layer(x, function):
        seen.append(weakref.ref(queries := x * 2))
        return function(queries, k, v)

    for function in (fa_mlir.attention, ours.flash_attn_func):
        out = checkpoint(layer, q, function, use_reentrant=False)
        assert seen[-1]() is None
        out.sum().backward()


@pytest.mark.slow
def test_what_is_not_done_raises():
    q, k, v = qkv("cpu")
    lengths, attention = torch.tensor([50, 20]), fa_mlir.attention
    pages = {"page_table": torch.tensor([[0], [1]]), "kv_lengths": lengths}
    in_fp8 = k.detach().to(torch.float8_e4m3fn)

    def differentiate_twice():
        [dq] = torch.autograd.grad(attention(q, k, v).square().sum(), q, create_graph=True)
        dq.sum().backward()

    def change_the_lengths():
        out = attention(q, k, v, kv_lengths=lengths)
        lengths.sub_(1)
        out.sum().backward()

    def transform():
        torch.func.grad(lambda x: ours.flash_attn_func(x, k.detach(), v.detach()).sum())(q.detach())

    with torch.no_grad():
        kernel = fa_mlir.compile(q, k, v)
    for error, message, call in [
        (NotImplementedError, "pages have no gradients", lambda: attention(q, k, v, **pages)),
        (NotImplementedError, "which has no gradients", lambda: attention(q, in_fp8, in_fp8)),
        (NotImplementedError, "multiply 'v' by it", lambda: attention(q, k, v, v_scale=2.0)),
        (ValueError, "'out' is given", lambda: attention(q, k, v, out=torch.empty_like(q))),
        (NotImplementedError, "'q' requires a gradient", lambda: kernel(q, k, v)),
        (ValueError, "needs a 'seed'", lambda: torch.ops.fa_mlir.attention(q, k, v, dropout=0.1)),
        (ValueError, "'dropout_p' is 2", lambda: ours.flash_attn_func(q, k, v, 2)),
        (RuntimeError, "differentiate twice", differentiate_twice),
        (RuntimeError, "modified by an inplace operation", change_the_lengths),
        (NotImplementedError, r"torch\.func", transform),
    ]:
        with pytest.raises(error, match=message):
            call()
