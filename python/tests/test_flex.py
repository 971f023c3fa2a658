"""`flex_attention` and `create_block_mask`, against PyTorch's and on attention-gym's functions."""

import inspect
import runpy
from pathlib import Path

import pytest

import fa_mlir
from devices import each_torch_device

LENGTH, HEADS, BATCH, DEPTH = 64, 2, 2, 16
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def _imports():
    """The quick run collects this file, and has no PyTorch."""
    global torch, F, flex, ours, gym, mods, vsa
    import torch
    from attn_gym import masks as gym
    from attn_gym import mods
    from attn_gym.masks import vsa
    from torch.nn import functional as F  # noqa: N812
    from torch.nn.attention import flex_attention as flex

    import fa_mlir.torch as ours

    torch.manual_seed(0)


def make_inputs(device, q_len=LENGTH, kv_len=LENGTH, kv_heads=HEADS, kv_batch=BATCH):
    shapes = (BATCH, HEADS, q_len), *[(kv_batch, kv_heads, kv_len)] * 2
    return [torch.randn(*shape, DEPTH, device=device, requires_grad=True) for shape in shapes]


def attend_eagerly(q, k, v, score_mod=None, mask_mod=None):
    """Runs what PyTorch's does without torch.compile, but in float64 and with autograd."""
    from torch._higher_order_ops.flex_attention import math_attention

    score_mod, mask_mod = score_mod or (lambda s, b, h, i, j: s), mask_mod or flex.noop_mask
    inputs = (x.double() for x in (q, k, v))
    return math_attention(*inputs, score_mod, (mask_mod,), DEPTH**-0.5, {})[0]


def check(
    inputs, *, score_mod=None, same_as=None, mask_mod=None, block_mask=None, learned=(), **options
):
    """`block_mask` is by default ours for `mask_mod`. Also checks the gradients of `learned`."""
    q, k, _ = inputs
    if mask_mod and block_mask is None:
        block_mask = ours.create_block_mask(mask_mod, BATCH, HEADS, q.shape[2], k.shape[2])
    out = ours.flex_attention(*inputs, score_mod, block_mask, **options)
    expected = attend_eagerly(*inputs, same_as or score_mod, mask_mod)
    d_out = torch.randn_like(out)
    results = [
        (x, *torch.autograd.grad(x, (*inputs, *learned), d_out.to(x), retain_graph=True))
        for x in (out, expected)
    ]
    for own, theirs in zip(*results, strict=True):
        torch.testing.assert_close(own, theirs.float(), atol=2e-5, rtol=2e-4)


def offsets():
    return torch.tensor([0, 20, 27, 50, LENGTH])


def tile_sizes():
    return torch.tensor([16, 9, 16, 12])


MASKS = {
    "batchify": lambda: gym.batchify_mask_mod(gym.causal_mask, 24),
    "block diffusion": lambda: gym.generate_block_diffusion_mask(32, 4),
    "causal": lambda: gym.causal_mask,
    "dilated": lambda: gym.generate_dilated_sliding_window(20, 3),
    "documents": lambda: gym.generate_doc_mask_mod(gym.causal_mask, offsets()),
    "packed documents": lambda: gym.generate_packed_causal_doc_mask_mod(offsets()),
    "flamingo": lambda: gym.generate_vision_cross_attention_mask_mod(
        torch.tensor([[0, 30], [20, 60]]), 32
    ),
    "global window": lambda: gym.generate_global_sliding_window(5, torch.rand(LENGTH) < 0.1),
    "jetspec tree": lambda: gym.generate_jetspec_tree_causal_mask_mod(
        7,
        gym.build_tree_ancestor_matrix(
            [-1, *(n // 2 for n in range(LENGTH - 1))], offsets().device
        ),
    ),
    "jetspec training": lambda: gym.generate_jetspec_training_mask_mod(10, 6),
    "natten": lambda: gym.generate_natten(8, 8, 3, 3),
    "tiled natten": lambda: gym.generate_tiled_natten(8, 8, 3, 3, 2, 4),
    "morton natten": lambda: gym.generate_morton_natten(8, 8, 3, 3),
    "prefix": lambda: gym.generate_prefix_lm_mask(20),
    "shared prefix": lambda: gym.generate_shared_prefix_mask_mod(
        offsets(), torch.tensor([0, 0, 0, 3])
    ),
    "window": lambda: gym.generate_sliding_window(9),
    "tiles in 2d": lambda: gym.generate_sta_mask_mod_2d((6, 8), (4, 6), (2, 2), 10),
    "tiles in 3d": lambda: gym.generate_sta_mask_mod_3d((4, 4, 4), (2, 4, 2), (2, 2, 2)),
    "spatial head": lambda: gym.generate_spatial_head_mask_mod(4, 6, 10, 2, True, 8),
    "temporal head": lambda: gym.generate_temporal_head_mask_mod(4, 6, 10, 2),
    "vsa": lambda: gym.generate_vsa_mask_mod(torch.randint(4, (BATCH, HEADS, 4, 2)), 16),
    "vsa padding": lambda: vsa.generate_vsa_padding_mask_mod(tile_sizes(), 16),
}


@each_torch_device
@pytest.mark.parametrize("name", MASKS)
def test_a_mask_of_attention_gym(device, name):
    with torch.device(device):
        mask_mod = MASKS[name]()
    check(make_inputs(device), mask_mod=mask_mod)


def for_pairs(most, *sizes):
    return torch.randint(most, (BATCH, LENGTH, LENGTH, *sizes))


# The shapes of what each learns, and how it is made of that.
SCORES = {
    "gelu": ([], lambda: mods.generate_activation_score_mod()),
    "alibi": ([], lambda: mods.generate_alibi_bias(HEADS)),
    "spatial": ([(HEADS, 5)], lambda x: mods.generate_graphormer_spatial_bias(x, for_pairs(5))),
    "edges": (
        [(HEADS, 3, 4)],
        lambda x: mods.generate_graphormer_edge_bias(x, for_pairs(4, 3), for_pairs(4)),
    ),
    "sandwich": (
        [],
        lambda: mods.generate_sandwich_bias(HEADS, LENGTH, 16, torch.get_default_device()),
    ),
    "softcap": ([], lambda: mods.generate_tanh_softcap(2)),
}


@each_torch_device
@pytest.mark.parametrize("name", SCORES)
def test_a_score_function_of_attention_gym(device, name):
    shapes, make = SCORES[name]
    with torch.device(device):
        learned = [torch.randn(shape, requires_grad=True) for shape in shapes]
        score_mod = make(*learned)
    check(make_inputs(device), score_mod=score_mod, learned=learned)


@each_torch_device
def test_a_dot_product_of_attention_gym(device):
    """PyTorch cannot differentiate this one, so it is given the products."""
    q, k = (torch.randn(BATCH, n, LENGTH, 8, device=device, requires_grad=True) for n in (HEADS, 1))
    score_mod, bias = mods.generate_mla_rope_score_mod(q, k, HEADS, 0.3), 0.3 * q @ k.mT
    written_out = lambda s, b, h, i, j: s + bias[b, h, i, j]  # noqa: E731
    check(make_inputs(device), score_mod=score_mod, same_as=written_out, learned=(q, k))


FUNCTIONS = {
    "sigmoids": lambda s, i, j, t: (100 * s).sigmoid() + torch.sigmoid(s) + F.logsigmoid(s),
    "ramps": lambda s, i, j, t: F.relu(s) + F.leaky_relu(s, 0.3) - F.softplus(s, 2.0) + F.silu(s),
    "curves": lambda s, i, j, t: (
        F.gelu(s, approximate="tanh") + s.square().log1p() + (s / 4).expm1()
    ),
    "methods that pick": lambda s, i, j, t: (
        s.where(i > j, t[0]).masked_fill(j == 3, -1.0).clamp_min(-1.5) + t[1].where(j < 9, s)
    ),
    "types": lambda s, i, j, t: s + (i > j).to(s.dtype) + (i / 9).to(torch.int32) * j.bool(),
    "quotients": lambda s, i, j, t: s + torch.div(i - j, -9, rounding_mode="trunc") + (i - j) // 9,
    "new tensors": lambda s, i, j, t: (
        torch.where(~i.new_zeros((), dtype=torch.bool) & (j != 2), s, torch.tensor(-torch.inf))
        * torch.full_like(s, 0.5)
    ),
    "negative indices": lambda s, i, j, t: (
        s + t[j - i] + t[-1 - j] + t.view(8, 8)[j % 8][-1 - i // 8]
    ),
    "vectors": lambda s, i, j, t: (
        (s * t.view(8, 8)[:, j % 8]).sum() + t.view(16, 4)[i // 4].amax(-1)
    ),
}  # fmt: skip


@each_torch_device
@pytest.mark.parametrize("name", FUNCTIONS)
def test_pytorchs_functions(device, name):
    table = torch.randn(LENGTH, device=device)
    check(make_inputs(device), score_mod=lambda s, b, h, i, j: FUNCTIONS[name](s, i, j, table))


@each_torch_device
@pytest.mark.parametrize(("q_len", "kv_len"), [(20, 70), (70, 20)])
def test_positions_are_from_the_top_left(device, q_len, kv_len):
    inputs = make_inputs(device, q_len, kv_len, kv_heads=1, kv_batch=1)
    mask_mod = ours.and_masks(gym.causal_mask, ours.or_masks(ours.noop_mask))
    check(inputs, score_mod=mods.generate_alibi_bias(HEADS), mask_mod=mask_mod, enable_gqa=True)


@each_torch_device
def test_pytorchs_block_mask(device):
    def mask_mod(b, h, i, j):
        return (i + 20 * b - j < 30 + 9 * h) & (j <= i)

    block_mask = flex.create_block_mask(mask_mod, BATCH, HEADS, 70, 50, device, (16, 8))
    check(make_inputs(device, 70, 50), mask_mod=mask_mod, block_mask=block_mask)


@each_torch_device
def test_lists_overrule_the_function_and_may_change(device):
    """A full block is visible, an unlisted one is hidden, and what is past a count is junk."""
    with torch.device(device):
        counts, partial = torch.tensor([[[1, 2]]]), torch.tensor([[[[0, 1], [1, 0]]]])
        full_counts, full = torch.tensor([[[0, 0]]]), torch.tensor([[[[1, 0], [1, 1]]]])
    lists = [x.int() for x in (counts, partial, full_counts, full)]
    block_mask = flex.BlockMask.from_kv_blocks(*lists, 32, lambda b, h, i, j: j % 2 == 0)
    inputs = make_inputs(device)
    check(
        inputs,
        mask_mod=lambda b, h, i, j: (j % 2 == 0) & (j // 32 <= i // 32),
        block_mask=block_mask,
    )
    block_mask.full_kv_num_blocks[..., 0] = 1
    check(
        inputs,
        mask_mod=lambda b, h, i, j: (j % 2 == 0) | (j // 32 > i // 32),
        block_mask=block_mask,
    )


@each_torch_device
def test_our_block_mask_lists_its_blocks_only_for_whoever_asks(device):
    arguments = gym.causal_mask, None, None, LENGTH, LENGTH, device, 16
    own, theirs = ours.create_block_mask(*arguments), flex.create_block_mask(*arguments)
    inputs = make_inputs(device)
    check(inputs, mask_mod=gym.causal_mask, block_mask=own)
    assert own.shape == theirs.shape
    assert "kv_indices" not in vars(own)
    assert str(own) == str(theirs)
    assert own.follows_its_function()

    # As a decoder does.
    last = own[:, :, 3]
    last.mask_mod, last.seq_lengths = lambda b, h, i, j: j <= i + 48, (16, LENGTH)
    check(make_inputs(device, 16), mask_mod=last.mask_mod, block_mask=last)
    own.mask_mod = ours.noop_mask
    check(inputs, mask_mod=lambda b, h, i, j: j // 16 <= i // 16, block_mask=own)


@slow
@pytest.mark.filterwarnings("ignore:flex_attention called without")
def test_results_are_those_of_pytorchs_function():
    inputs = [x.detach() for x in make_inputs("cpu")]
    block_mask = ours.create_block_mask(lambda b, h, i, j: j < i, None, None, LENGTH, LENGTH, "cpu")
    options = {"scale": 0.4, "return_aux": flex.AuxRequest(lse=True)}
    own, theirs = (
        each.flex_attention(*inputs, mods.generate_tanh_softcap(2), block_mask, **options)
        for each in (ours, flex)
    )
    torch.testing.assert_close(own, theirs, atol=2e-5, rtol=2e-4)
    assert own[0].stride() == theirs[0].stride()


@each_torch_device
@pytest.mark.parametrize("max_scores", [False, True])
def test_the_lse_has_a_gradient(device, max_scores):
    q, k, v = make_inputs(device)
    _, aux = ours.flex_attention(q, k, v, return_aux=flex.AuxRequest(True, max_scores))
    expected = (q.double() @ k.double().mT * DEPTH**-0.5).logsumexp(-1)
    if max_scores:
        torch.testing.assert_close(aux.max_scores, (q @ k.mT * DEPTH**-0.5).amax(-1))
    gradients = (torch.autograd.grad(x.square().sum(), (q, k)) for x in (aux.lse, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=2e-4)


@slow
def test_in_the_emulator():
    inputs = make_inputs("cpu", 200, 300)
    block_mask = flex.create_block_mask(gym.causal_mask, None, None, 200, 300, "cpu", 64)
    with ours.host_target("sm_90a"):
        check(inputs, mask_mod=gym.causal_mask, block_mask=block_mask)


@slow
def test_under_torch_compile():
    inputs, score_mod = make_inputs("cpu"), mods.generate_alibi_bias(HEADS)
    out = torch.compile(ours.flex_attention, backend="eager")(*inputs, score_mod)
    assert torch.equal(out, ours.flex_attention(*inputs, score_mod))


@slow
@pytest.mark.parametrize("name", ["flex_attention", "create_block_mask"])
def test_signatures(name):
    own, theirs = (
        [
            (p.name, p.kind, p.default)
            for p in inspect.signature(getattr(x, name)).parameters.values()
        ]
        for x in (ours, flex)
    )
    assert own == theirs


@slow
@pytest.mark.parametrize(
    ("score_mod", "message"),
    [
        (lambda s, b, h, i, j: s.atan(), "'atan' cannot be lowered"),
        (lambda s, b, h, i, j: s if i > j else 0, "Python cannot branch"),
        (lambda s, b, h, i, j: s + torch.ones(3), r"returns the shape \(3,\)"),
        (lambda s, b, h, i, j: (s * torch.ones(300)).sum(), "vectors of 1 to 256"),
        (lambda s, b, h, i, j: s + torch.ones(9, 9)[i, 2:], "slice the tensor beforehand"),
        (lambda s, b, h, i, j: s.new_ones(3), "only tensors of shape"),
        (lambda s, b, h, i, j: s.sum(0, True), "'sum' cannot be lowered with these"),
        (
            lambda s, b, h, i, j: mods.generate_tanh_softcap(2, True)(s, b, h, i, j),
            "custom operator",
        ),
        (lambda s, b, h, i, j: torch.no_grad()(torch.exp)(s), "cannot train through"),
        (lambda b, h, i, j: j, "'score_mod' must take 5 arguments"),
    ],
)
def test_a_refusal_names_the_line(score_mod, message):
    with pytest.raises(TypeError, match=rf"\.py:\d+: .*{message}"):
        ours.flex_attention(*make_inputs("cpu"), score_mod)


@slow
def test_the_method_where_is_pytorchs_in_any_score_function():
    q, k, v = (x.detach().transpose(1, 2) for x in make_inputs("cpu"))
    zero = torch.zeros(())
    outs = [
        fa_mlir.attention(q, k, v, score_mod=score_mod)
        for score_mod in (
            lambda s, b, h, i, j: torch.where(j < i, s, 0.0),
            lambda s, b, h, i, j: s.where(j < i, 0.0),
            lambda s, b, h, i, j: zero.where(j >= i, s),
            lambda s, b, h, i, j: torch.zeros(()).where(j >= i, s),
        )
    ]
    assert all(torch.equal(out, outs[0]) for out in outs)


@slow
def test_wrong_arguments():
    q, k, v = make_inputs("cpu", kv_heads=1)
    with pytest.raises(ValueError, match="'key' has 1 heads"):
        ours.flex_attention(q, k, v)
    with pytest.raises(ValueError, match="'query' has shape"):
        ours.flex_attention(q[0], k, v)
    for shape in ((1, 1, LENGTH, 128), (3, 1, LENGTH, LENGTH)):
        with pytest.raises(ValueError, match="'block_mask' has shape"):
            ours.flex_attention(q, q, q, block_mask=ours.create_block_mask(ours.noop_mask, *shape))


@slow
def test_the_example():
    runpy.run_path(str(Path(__file__).parents[2] / "examples/flex.py"), run_name="__main__")
