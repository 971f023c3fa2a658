"""-convert-linalg-to-fa on what torch-mlir and JAX make of attention, and of whole models."""

import re
import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

pytestmark = pytest.mark.slow

EXAMPLE = Path(__file__).resolve().parents[2] / "examples/front_ends.py"
BATCH, LENGTH, WIDTH, HEADS, LAYERS = 3, 5, 48, 6, 2
INF = float("inf")


@pytest.fixture(scope="module")
def tools():
    return SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


def test_the_example(tools, capsys):
    tools.main()
    assert capsys.readouterr().out.count("right") == 3


def make_model(name, attention, **options):
    import torch
    import transformers

    torch.manual_seed(0)
    # Large weights make the attention peaked, so that a wrong one shows.
    config = transformers.AutoConfig.for_model(
        name,
        hidden_size=WIDTH,
        num_attention_heads=HEADS,
        num_hidden_layers=LAYERS,
        intermediate_size=16,
        max_position_embeddings=16,
        vocab_size=8,
        bos_token_id=0,
        eos_token_id=0,
        initializer_range=0.2,
        **({"num_key_value_heads": 2} if name == "llama" else options),
    )

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = transformers.AutoModel.from_config(config, attn_implementation=attention)

        def forward(self, x, mask):
            return self.model(inputs_embeds=x, attention_mask=mask, use_cache=False)[0]

    model = Model().eval()
    for module in model.modules():
        module._non_persistent_buffers_set.clear()  # torch-mlir imports only saved buffers.
    return model


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(
    ("name", "variant"),
    [("gpt2", "f32"), ("bert", "f32"), ("llama", "f32"), ("llama", "f16"), ("llama", "dynamic")],
)
def test_a_model_is_raised(tools, name, variant, attention):
    import torch

    dtype = torch.float16 if variant == "f16" else torch.float32
    model = make_model(name, attention).to(dtype)
    x = torch.randn(BATCH, LENGTH, WIDTH, dtype=dtype)
    mask = torch.ones(BATCH, LENGTH, dtype=torch.int64)
    mask[1, 3:] = 0
    if variant != "f16":
        mask[2, :2] = 0  # In a causal model, these rows see no key.

    if variant == "dynamic":
        for module in model.modules():
            if isinstance(module, torch.nn.Linear):
                module.__class__ = tools.BatchedLinear
    original = tools.from_torch(model, (x, mask), [(0, 1)] * 2 if variant == "dynamic" else None)
    raised = tools.fa_opt(original, "--convert-linalg-to-fa")

    sizes = "?x?" if variant == "dynamic" else f"{BATCH}x{LENGTH}"
    element = "f16" if variant == "f16" else "f32"
    q, k = (
        f"tensor<{sizes}x{heads}x{WIDTH // HEADS}x{element}>"
        for heads in (HEADS, 2 if name == "llama" else HEADS)
    )
    assert re.findall(r"fa\.attention ins\(.*? : (.*?)\)", raised) == [f"{q}, {k}, {k}"] * LAYERS
    assert original.count("math.exp") - raised.count("math.exp") == LAYERS
    assert not re.search(r"x(5x5|\?x\?)x[fi]", raised)

    with torch.no_grad():
        expected = model(x, mask).double().numpy().ravel()
    actual = tools.execute(raised, (x.numpy(), mask.numpy()))
    np.testing.assert_allclose(actual, expected, atol=3e-2 if variant == "f16" else 1e-4)


@pytest.mark.parametrize("fill", [float("-inf"), -1e9])
@pytest.mark.parametrize(
    ("batch", "queries", "key_heads"), [(1, 3, 2), (3, 1, 2), (3, 4, 1), (1, 1, 6)]
)
def test_masked_fill_with_sizes_of_one(tools, batch, queries, key_heads, fill):
    import torch

    class Attention(torch.nn.Module):
        def forward(self, x, mask):
            q = x[:, :, :queries, :8]
            k, v = (
                part[:, :key_heads, None].expand(-1, -1, HEADS // key_heads, -1, -1).flatten(1, 2)
                for part in (x[..., 8:16], x[..., 16::2])
            )
            scores = (q @ k.mT / 3).masked_fill(mask == 0, fill)
            return scores.softmax(-1) @ v

    torch.manual_seed(0)
    x = torch.randn(batch, HEADS, LENGTH, 24)
    mask = torch.randint(2, (batch, 1, queries, LENGTH))
    mask[..., 1] = 1
    mask[1:2, :, 0] = 0

    raised = tools.fa_opt(tools.from_torch(Attention(), (x, mask)), "--convert-linalg-to-fa")

    assert f"tensor<{batch}x{LENGTH}x{key_heads}x4xf32>) outs" in raised
    assert "math.exp" not in raised
    assert ("dense_mask" in raised) == (fill == float("-inf"))
    expected = Attention()(x, mask).nan_to_num(0).numpy().ravel()
    np.testing.assert_allclose(
        tools.execute(raised, (x.numpy(), mask.numpy())), expected, atol=1e-5
    )


def test_dynamic_sizes_with_grouped_heads(tools):
    import torch

    class Attention(torch.nn.Module):
        def forward(self, x, mask):
            batch, length, _ = x.shape
            q, k, v = (
                part.view(batch, length, -1, 8).transpose(1, 2)
                for part in (x.sin(), x[..., :16].cos(), x[..., 16:32].sin())
            )
            k, v = (part[:, :, None].expand(-1, -1, 3, -1, -1).flatten(1, 2) for part in (k, v))
            return torch.nn.functional.scaled_dot_product_attention(
                q, k, v, mask[:, None, None] != 0
            )

    torch.manual_seed(0)
    traced = torch.randn(BATCH, LENGTH, WIDTH), torch.ones(BATCH, LENGTH, dtype=torch.int64)
    original = tools.from_torch(Attention(), traced, dynamic=[(0, 1)] * 2)
    raised = tools.fa_opt(original, "--convert-linalg-to-fa")

    assert "tensor<?x?x2x8xf32>) outs" in raised
    assert "math.exp" not in raised
    for batch, length in [(4, 7), (1, 1)]:
        x = torch.randn(batch, length, WIDTH)
        mask = (torch.rand(batch, length) < 0.7).long()
        mask[0], mask[1:2] = 1, 0
        actual = tools.execute(raised, (x.numpy(), mask.numpy()))
        np.testing.assert_allclose(actual, Attention()(x, mask).numpy().ravel(), atol=1e-5)


def get_clauses(raised):
    """What the one attention op has besides its tensors and its scale."""
    [tail] = re.findall(r"fa\.attention .* scale\(.*?\)(.*)", raised)
    tail = re.sub(r"\(%.*?\)|#fa\.| \{$", "", tail).replace(" align(top_left)", "")
    tail = tail.replace("not<dense>", "dense")
    return (tail + " score" * ("} score {" in raised)).strip()


def make_torch_variants():
    """Each takes Q, K, V, a number for each head, a matrix, and which keys are not padding."""
    import torch

    def place(s):
        return torch.arange(s.shape[2])[:, None], torch.arange(s.shape[3])

    def distance(s):
        i, j = place(s)
        return i - j

    def between(change):
        def attend(q, k, v, *more):
            return change(q @ k.mT / 3, *more).softmax(-1) @ v

        return attend

    def sdpa(mask=lambda *_: None, **options):
        def attend(q, k, v, *more):
            function = torch.nn.functional.scaled_dot_product_attention
            return function(q, k, v, mask(*more), **options)

        return attend

    def lowest(s, visible):
        return s + torch.where(visible, 0.0, torch.finfo(s.dtype).min).to(s.dtype)

    def joined_sinks(q, k, v, heads, *_):
        s = q @ k.mT / 3
        sinks = heads[:, None, None].expand(s.shape[0], -1, s.shape[2], 1)
        return torch.cat([s, sinks], -1).softmax(-1)[..., :-1] @ v

    def added_sinks(q, k, v, heads, *_):
        s, sinks = q @ k.mT / 3, heads[:, None, None]
        top = torch.maximum(s.amax(-1, keepdim=True), sinks)
        powers = (s - top).exp()
        return powers / (powers.sum(-1, keepdim=True) + (sinks - top).exp()) @ v

    def late(q, k, v, *_):
        s = q @ k.mT / 3
        powers = (s - s.amax(-1, keepdim=True)).exp()
        return powers @ v / powers.sum(-1, keepdim=True)

    def grouped(q, k, v, *_):
        return sdpa(is_causal=True, enable_gqa=True)(q, k[:, :2], v[:, :2])

    def hide(test, fill=-INF):
        return between(lambda s, *more: s.masked_fill(test(s, *more), fill))

    def padded(real):
        return real[:, None, None]

    return {
        "plain": sdpa(),
        "causal": sdpa(is_causal=True),
        "grouped": grouped,
        "padding": sdpa(lambda _, __, real: padded(real)),
        "softcap": between(lambda s, *_: 2 * (s / 2).tanh()),
        "bias": between(lambda s, _, matrix, __: s + matrix),
        "subtracted": between(lambda s, _, matrix, __: s - matrix),
        "alibi": between(lambda s, heads, *_: s - heads[:, None, None] * distance(s).abs()),
        "relative": between(lambda s, heads, *_: s + heads[distance(s).clamp(0, 3)]),
        "chain": between(lambda s, _, matrix, __: (s * matrix).relu() + s.sigmoid()),
        "joined sinks": joined_sinks,
        "added sinks": added_sinks,
        "late": late,
        "window": hide(lambda s, *_: (distance(s) < 0) | (distance(s) > 2)),
        "tril": hide(lambda s, *_: torch.ones(s.shape[2:]).tril() == 0),
        "triu": between(lambda s, *_: s + torch.full(s.shape[2:], -INF, dtype=s.dtype).triu(1)),
        "prefix": hide(lambda s, *_: (distance(s) < 0) & (place(s)[1] >= 2)),
        "causal padding": hide(lambda s, _, __, real: (distance(s) < 0) | ~padded(real)),
        "lowest causal": between(lambda s, *_: lowest(s, distance(s) >= 0)),
        "lowest strict": between(lambda s, *_: lowest(s, distance(s) > 0)),
        "lowest padding": between(
            lambda s, _, __, real: lowest(s, (distance(s) >= 0) & padded(real))
        ),
        "finite": hide(lambda s, *_: distance(s) < 0, -1e4),
    }


CLAUSES = {
    "plain": "",
    "causal": "mask(causal)",
    "grouped": "mask(causal)",
    "padding": "mask(dense) dense_mask",
    "softcap": "softcap",
    "bias": "bias",
    "subtracted": "score",
    "alibi": "score",
    "relative": "score",
    "chain": "score",
    "joined sinks": "sinks",
    "added sinks": "sinks",
    "late": "",
    "window": "mask(window<left = 2, right = 0>)",
    "tril": "mask(causal)",
    "triu": "mask(causal)",
    "prefix": "where",
    "causal padding": "mask(and<causal, dense>) dense_mask",
    "lowest causal": "mask(causal)",
    # A row of these may see no key, and then has the mean of V.
    "lowest strict": "score",
    "lowest padding": "score",
    "finite": "score",
}
FROM_TOSA = "builtin.module(func.func(tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith,\
tosa-to-tensor,canonicalize))"
FUSE = ("--linalg-generalize-named-ops", "--linalg-fuse-elementwise-ops")


@pytest.mark.parametrize("route", ["static", "dynamic", "tosa"])
@pytest.mark.parametrize("name", CLAUSES)
def test_a_variant_from_torch(tools, name, route):
    import torch

    attend = make_torch_variants()[name]

    class Attention(torch.nn.Module):
        def forward(self, q, k, v, heads, matrix, real):
            return attend(q, k, v, heads, matrix, real)

    # In f16 a score would survive the sum with the lowest float, as noise.
    element = "f16" if route == "dynamic" and not name.startswith("lowest") else "f32"
    dtype = torch.float16 if element == "f16" else torch.float32

    def draw(batch, length):
        shapes = [(batch, 4, length, 8)] * 3 + [(4,), (length, length)]
        real = torch.rand(batch, length) < 0.7
        real[:, 0] = name != "lowest padding"
        return (*(torch.randn(shape, dtype=dtype) for shape in shapes), real)

    torch.manual_seed(0)
    inputs = draw(3, 7)
    if route == "tosa":
        original = tools.from_torch(Attention(), inputs, dialect="tosa")
        original = tools.fa_opt(original, f"--pass-pipeline={FROM_TOSA}")
    elif route == "dynamic":
        original = tools.from_torch(Attention(), inputs, [(0, 2)] * 3 + [(), (0, 1), (0, 1)])
        inputs = draw(2, 9)
    else:
        original = tools.from_torch(Attention(), inputs)
    expected = Attention()(*(x.float() if x.is_floating_point() else x for x in inputs))

    for module in (original, tools.fa_opt(original, *FUSE)):
        raised = tools.fa_opt(module, "--convert-linalg-to-fa")
        assert get_clauses(raised) == CLAUSES[name]
        key_heads = 2 if name == "grouped" else 4
        assert re.search(rf"x{key_heads}x8x{element}>\) outs.*x8x{element}>\) scale", raised)
        if name not in ("bias", "subtracted", "chain"):
            assert not re.search(r"tensor.empty.*[<x](7x7|\?x\?)x[fi]", raised)
        actual = tools.execute(raised, [x.numpy() for x in inputs])
        atol = 1e-2 if element == "f16" else 1e-5
        np.testing.assert_allclose(actual, expected.numpy().ravel(), atol=atol)


@pytest.mark.parametrize("element", ["f16", "f32"])
@pytest.mark.parametrize(
    ("name", "clauses"),
    [
        ("plain", ""),
        ("causal", "mask(causal)"),
        ("window", "mask(window<left = 2, right = 1>)"),
        ("bias", "bias"),
        ("lengths", "score"),
        ("by hand", "mask(causal) softcap"),
    ],
)
def test_a_variant_from_jax(tools, name, clauses, element):
    import jax
    import jax.numpy as jnp

    def attend(q, k, v, bias, lengths):
        if name == "by hand":
            k, v = (jnp.repeat(part, 2, axis=2) for part in (k, v))
            s = 2 * jnp.tanh(jnp.einsum("bihd,bjhd->bhij", q, k) / 6)
            s = jnp.where(jnp.tril(jnp.ones((7, 7), bool)), s, -jnp.inf)
            return jnp.einsum("bhij,bjhd->bihd", jax.nn.softmax(s), v)
        options = {
            "causal": {"is_causal": True},
            "window": {"local_window_size": (2, 1)},
            "bias": {"bias": bias},
            "lengths": {"key_value_seq_lengths": lengths},
        }
        return jax.nn.dot_product_attention(q, k, v, **options.get(name, {}))

    random = np.random.default_rng(0)
    shapes = [(3, 7, 4, 8), (3, 7, 2, 8), (3, 7, 2, 8), (1, 4, 7, 7)]
    floats = [random.standard_normal(shape).astype(f"float{element[1:]}") for shape in shapes]
    lengths = np.array([7, 3, 0], np.int32)
    expected = attend(*(x.astype(np.float32) for x in floats), lengths)
    original = tools.from_jax(attend, [*floats, lengths])

    for module in (original, tools.fa_opt(original, *FUSE)):
        raised = tools.fa_opt(module, "--convert-linalg-to-fa")
        assert get_clauses(raised) == clauses
        assert f"tensor<3x7x2x8x{element}>) outs" in raised
        assert name == "bias" or not re.search(r"tensor.empty.*7x7", raised)
        actual = tools.execute(raised, [*floats, lengths])
        np.testing.assert_allclose(
            actual, np.ravel(expected), atol=1e-2 if element == "f16" else 1e-5
        )


@pytest.mark.parametrize("fill", [-INF, -3.4e38])
@pytest.mark.parametrize("queries", [1, 3, None])
def test_keys_that_follow_a_cache(tools, queries, fill):
    import torch

    class Attention(torch.nn.Module):
        def forward(self, x, cache):
            keys = torch.cat([cache, x], 2)
            i, j = torch.arange(x.shape[2]) + cache.shape[2], torch.arange(keys.shape[2])
            return (x @ keys.mT + torch.where(j <= i[:, None], 0.0, fill)).softmax(-1) @ keys

    torch.manual_seed(0)
    traced = torch.randn(2, 4, queries or 5, 8), torch.randn(2, 4, 6, 8)
    original = tools.from_torch(Attention(), traced, [() if queries else (2,), (2,)])
    raised = tools.fa_opt(original, "--convert-linalg-to-fa")

    assert get_clauses(raised) == ("" if queries == 1 else "mask(causal)")
    assert "top_left" not in raised
    inputs = torch.randn(2, 4, queries or 4, 8), torch.randn(2, 4, 9, 8)
    actual = tools.execute(raised, [x.numpy() for x in inputs])
    np.testing.assert_allclose(actual, Attention()(*inputs).numpy().ravel(), atol=1e-5)


@pytest.mark.parametrize(
    ("name", "attention", "clauses"),
    [
        ("mistral", "sdpa", ["mask(#fa.window<left = 3, right = 0>)"] * 2),
        (
            "gemma2",
            "eager",
            ["mask(#fa.window<left = 3, right = 0>) softcap", "mask(#fa.causal) softcap"],
        ),
    ],
)
def test_a_model_with_windows(tools, name, attention, clauses):
    import torch

    # Gemma's own activation comes out of torch-mlir with an error of 2e-4.
    options = {"head_dim": 8, "num_key_value_heads": 2, "hidden_activation": "silu"}
    inner = make_model(name, attention, sliding_window=4, **options).model

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.model = inner

        def forward(self, x):
            return self.model(inputs_embeds=x)[0]

    x = torch.randn(2, 9, WIDTH)
    raised = tools.fa_opt(tools.from_torch(Model(), (x,)), "--convert-linalg-to-fa")

    found = re.findall(r"fa\.attention .* scale\(.*?\) (.*)", raised)
    assert [re.sub(r"\(%.*?\)", "", tail) for tail in found] == clauses
    expected = Model()(x).detach().numpy().ravel()
    np.testing.assert_allclose(tools.execute(raised, [x.numpy()]), expected, atol=1e-4)
