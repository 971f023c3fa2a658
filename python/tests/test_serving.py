"""Ragged batches, paged caches, decode and split keys.

Compiling takes most of the time, so tests share descriptions where they can: causal, f16, four
heads on two, depth 64 and int32 indices.
"""

import itertools
import math

import numpy as np
import pytest

import fa_mlir
from batches import KEY_FORMS, QUERY_FORMS, corrupt, partial_results, sequences, store, uneven
from devices import (
    AMD,
    APPLE,
    BF16,
    CAUSAL,
    F16,
    F32,
    FAST_PLANS,
    HOPPER,
    LOCKSTEP,
    MARKER,
    PORTABLE,
    VULKAN,
    Emulated,
    Hardware,
    column,
    each_kernel,
    lockstep,
    may_overlap,
    portable,
    schedule,
    slow_unless,
)
from fa_mlir import testing

SPLITS = (1, 2, 3, 5, 8, 16, 17, 40)
FORMS = list(itertools.product(QUERY_FORMS, KEY_FORMS))
COMMON_FORMS = [
    ("dense", "paged"),
    ("padded", "padded"),
    ("padded", "left-padded"),
    ("ragged", "ragged"),
    ("ragged", "paged"),
]
# Between them, every index array.
TYPED_FORMS = [("padded", "left-padded"), ("ragged", "ragged"), ("ragged", "paged")]
OTHER_INDEX_TYPES = ("int64", "uint32", "uint64")


each_form = pytest.mark.parametrize(
    ("q_form", "kv_form"), [slow_unless(form in COMMON_FORMS, *form) for form in FORMS]
)
each_index_type = pytest.mark.parametrize(
    ("q_form", "kv_form", "index"),
    [(*form, "int32") for form in COMMON_FORMS]
    + [
        slow_unless(row == column, *form, index)
        for row, form in enumerate(TYPED_FORMS)
        for column, index in enumerate(OTHER_INDEX_TYPES)
    ],
)


def split_plans(splits):
    return FAST_PLANS if splits == 1 else ("cluster", "workspace") if splits <= 16 else "workspace"


@each_kernel
@each_form
def test_storage_forms(device, kernel, q_form, kv_form):
    uneven(q_form, kv_form).check(device, mask=CAUSAL, **kernel)


@each_kernel
@each_index_type
def test_index_types(device, kernel, q_form, kv_form, index):
    uneven(q_form, kv_form, index=index, seed=1).check(device, mask=CAUSAL, seed=1, **kernel)


@each_kernel
@pytest.mark.parametrize(("q_form", "kv_form"), COMMON_FORMS)
def test_memory_outside_the_sequences_has_no_effect(device, kernel, q_form, kv_form):
    zeros, *others = (
        uneven(q_form, kv_form, fill=fill).run(device, mask=CAUSAL, **kernel)
        for fill in (0, math.nan, math.inf)
    )
    for results in others:
        assert [x.tobytes() for x in results] == [x.tobytes() for x in zeros]


@each_kernel
@pytest.mark.parametrize(("q_form", "kv_form"), [("ragged", "ragged"), ("ragged", "paged")])
def test_nan_stays_in_its_sequence(device, kernel, q_form, kv_form):
    batch = sequences([5, 9, 70], [13, 21, 100])
    clean = store(batch, q_form, kv_form)
    for operand in batch[1]:
        operand[:] = math.nan
    poisoned = store(batch, q_form, kv_form)
    expected, results = (each.run(device, mask=CAUSAL, **kernel) for each in (clean, poisoned))
    for b in (0, 2):
        assert clean.bits(results, b) == clean.bits(expected, b)


@each_kernel
def test_rows_that_no_sequence_owns_are_not_written(device, kernel):
    stored = uneven("ragged", "ragged")
    out, lse = stored.run(device, mask=CAUSAL, **kernel)
    offsets = stored.indices["q_offsets"]
    unowned = [*range(offsets[0]), *range(offsets[-1], len(out))]
    assert len(unowned) == 5
    assert (out[unowned] == MARKER).all()
    assert (lse[:, unowned] == MARKER).all()


@each_kernel
def test_padding_rows_come_out_empty(device, kernel):
    stored = store(sequences([300, 1, 0], [40, 40, 40]), "padded", "padded")
    out, lse = stored.check(device, mask=CAUSAL, **kernel)
    for b, length in enumerate(stored.indices["q_lengths"]):
        assert (out[b, length:] == 0).all()
        assert (lse[b, :, length:] == -math.inf).all()


@each_kernel
@pytest.mark.parametrize(
    ("q_form", "kv_form", "align"),
    [(*form, "bottom_right") for form in COMMON_FORMS[1:]] + [("ragged", "paged", "top_left")],
)
def test_each_sequence_aligns_by_its_own_lengths(device, kernel, q_form, kv_form, align):
    stored = store(sequences([5, 2], [2, 5], ramp=True), q_form, kv_form)
    out, _ = stored.check(device, mask=CAUSAL, align=align, **kernel)
    expected = {
        "bottom_right": ([0, 0, 0, 1, 1.5], [2.5, 3]),
        "top_left": ([1, 1.5, 1.5, 1.5, 1.5], [1, 1.5]),
    }
    for rows, means in zip(stored.rows, expected[align], strict=True):
        assert (out[rows] == column(means)).all()


@each_kernel
@pytest.mark.parametrize(
    ("kv_form", "mask"), [("ragged", CAUSAL), ("paged", CAUSAL), ("ragged", None)]
)
def test_a_sequence_with_no_keys(device, kernel, kv_form, mask):
    stored = store(sequences([4, 4], [0, 5]), "ragged", kv_form)
    out, lse = stored.check(device, mask=mask, **kernel)
    assert (out[stored.rows[0]] == 0).all()
    assert (lse[:, *stored.rows[0]] == -math.inf).all()


def test_a_pool_with_no_pages(device):
    stored = store(sequences([1, 1], [0, 0]), "dense", "paged")
    q, k, v = stored.operands
    for width in (0, 1):
        indices = stored.indices | {"page_table": stored.indices["page_table"][:, :width]}
        out, lse = device.run(q, k[:0], v[:0], mask=CAUSAL, plan=("naive", *FAST_PLANS), **indices)
        assert (out == 0).all()
        assert (lse == -math.inf).all()


@pytest.mark.parametrize("offsets", [[2], [2, 2, 2]], ids=["no sequences", "no rows"])
def test_a_ragged_batch_that_owns_nothing(device, offsets):
    offsets = np.array(offsets, np.int32)
    options = {"q_offsets": offsets, "kv_offsets": offsets, "plan": ("empty", *FAST_PLANS)}
    for result in device.run(*sequences([4], [4])[0], mask=CAUSAL, **options):
        assert (result == MARKER).all()


@each_kernel
def test_empty_entries_in_a_ragged_batch(device, kernel):
    batch = sequences([0, 1, 0, 1], [0, 3, 0, 5], ramp=True, heads=9, kv_heads=3)
    operands = map(np.concatenate, zip(*batch, strict=True))
    offsets = {"q_offsets": np.int32([0, 0, 1, 1, 2]), "kv_offsets": np.int32([0, 0, 3, 3, 8])}
    out, _ = device.check(*operands, mask=CAUSAL, **offsets, **kernel)
    assert (out == column([2, 3])).all()


def test_one_long_sequence_among_many_short_ones(device):
    lengths = [1, 2, 0, 3] * 20 + [400] + [2, 0, 1] * 20
    store(sequences(lengths, lengths), "ragged", "ragged").check(device, mask=CAUSAL)


@each_kernel
@pytest.mark.parametrize("page_size", [1, 3, 4, 16, 128])
def test_a_ramp_in_pages(device, kernel, page_size):
    batch = sequences([1], [13], ramp=True)
    zeros, *others = (
        store(batch, "dense", "paged", page_size=page_size, fill=fill).run(
            device, mask=CAUSAL, **kernel
        )
        for fill in (0, math.nan, math.inf)
    )
    assert (zeros[0] == 7).all()
    for results in others:
        assert [x.tobytes() for x in results] == [x.tobytes() for x in zeros]


@pytest.mark.parametrize("page_size", [1, 2, 7, 8, 16, 24, 64, 100, 128, 256, 1000])
def test_any_page_size(device, page_size):
    batch = sequences([1, 130, 4], [513, 257, 64])
    store(batch, "ragged", "paged", page_size=page_size).check(device, mask=CAUSAL)


@each_kernel
def test_shared_pages_in_a_strided_pool(device, kernel):
    """K and V interleave in one head-major pool, and the sequences share their first two pages."""
    stored = store(sequences([1, 1], [50, 70]), "dense", "paged")
    q, k, v = stored.operands
    pool = np.empty((len(k), 2, 2, 16, 64), F16).transpose(1, 0, 3, 2, 4)
    pool[:] = k, v
    table = stored.indices["page_table"]
    table[1, :2] = table[0, :2]
    indices = stored.indices | {"page_table": table[:, :-1]}
    device.check(q, *pool, mask=CAUSAL, **indices, **kernel)


@pytest.mark.slow
@each_kernel
def test_a_page_past_4_gib(device, kernel):
    ((q, k, _),) = sequences([1], [16], heads=8, kv_heads=8, depth=128)
    # The host maps only the pages that are touched. K and V are one pool, to halve its size.
    pool = np.zeros((131080, 16, 8, 128), F16)
    pool[0], pool[-1] = k, k
    results = (
        device.check(
            q[None], pool, pool, page_table=np.int32([[page]]), kv_lengths=np.int32([16]), **kernel
        )
        for page in (0, 131079)
    )
    if device.target == VULKAN:
        with pytest.raises(fa_mlir.DeviceError, match="maxMemoryAllocationSize"):
            next(results)
        return
    first, last = results
    assert first[0].any()
    assert [x.tobytes() for x in last] == [x.tobytes() for x in first]


@pytest.mark.gpu
@pytest.mark.parametrize(("q_form", "kv_form"), COMMON_FORMS)
def test_65536_sequences(q_form, kv_form):
    batch = sequences([1] * 65536, [1] * 65536)
    stored = store(batch, q_form, kv_form, page_size=1)
    out, _ = stored.run(Hardware(), mask=CAUSAL)
    values = np.array([v for _, _, v in batch])
    assert (np.array([out[rows] for rows in stored.rows]) == values.repeat(2, axis=2)).all()


@pytest.mark.gpu
def test_65536_heads():
    batch = sequences([1], [1], heads=65536, kv_heads=65536)
    stored = store(batch, "ragged", "paged", page_size=1)
    assert (stored.run(Hardware())[0][stored.rows[0]] == batch[0][2]).all()


@pytest.mark.parametrize(
    ("heads", "kv_heads"), [(2, 2), (9, 3), (5, 1), (12, 2), (28, 4), (8, 1), (128, 1)]
)
def test_any_group_size(device, heads, kv_heads):
    for q_len in (1, 4, 23) if heads < 128 else (1, 2):
        batch = sequences([q_len] * 2, [300] * 2, heads=heads, kv_heads=kv_heads)
        store(batch, "dense", "dense").check(device, mask=CAUSAL)


@pytest.mark.parametrize(
    ("heads", "depth"), [(7, 128), slow_unless(False, 128, 128), slow_unless(False, 3, 256)]
)
def test_groups_and_depths_on_pages(device, heads, depth):
    batch = sequences([1, 20, 3], [400, 90, 17], heads=heads, kv_heads=1, depth=depth, dtype=BF16)
    store(batch, "ragged", "paged").check(device, mask=CAUSAL)


def test_one_decode_is_split(device):
    stored = store(sequences([1], [1000], kv_heads=1), "dense", "paged")
    stored.check(device, mask=CAUSAL, plan="balanced" if device.target in LOCKSTEP else "cluster")


@pytest.mark.parametrize("splits", SPLITS)
def test_forced_splits(device, splits):
    options = {"mask": CAUSAL, "splits": splits, "plan": split_plans(splits)}
    stored = store(sequences([1], [3], ramp=True), "ragged", "paged")
    out, lse = stored.check(device, **options)
    assert (out[stored.rows[0]] == 2).all()
    np.testing.assert_allclose(lse[:, *stored.rows[0]], math.log(3), rtol=1e-6)

    batch = sequences([1, 2, 1, 40], [2700, 0, 65, 30])
    store(batch, "ragged", "paged").check(device, **options)


@pytest.mark.parametrize("splits", [slow_unless(n == 8, n) for n in (3, 8, 40, 128)])
def test_forced_splits_of_dense_keys(device, splits):
    options = {"splits": splits, "plan": split_plans(splits)}
    out, lse = store(sequences([1], [3], ramp=True), "dense", "dense").check(device, **options)
    assert (out == 2).all()
    np.testing.assert_allclose(lse, math.log(3), rtol=1e-6)
    store(sequences([70] * 2, [700] * 2), "dense", "dense").check(device, **options)


@pytest.mark.parametrize("splits", [5, 17])
@pytest.mark.parametrize("kind", ["rising", "falling", "a partition of -inf"])
def test_partitions_with_far_apart_maxima(device, splits, kind):
    batch = sequences([2], [1200])
    q, k, _ = batch[0]
    q[..., 0] = 8
    if kind == "a partition of -inf":
        k[:600, :, 0] = -math.inf
    else:
        k[..., 0] = np.linspace(0, 300 if kind == "rising" else -300, 1200)[:, None]
    store(batch, "ragged", "paged").check(device, mask=CAUSAL, splits=splits)


def test_prefill_chunks_mix_with_decode_steps(device):
    batch = sequences([1, 200, 1, 1, 64, 1, 4], [700, 450, 1, 129, 64, 1000, 300])
    store(batch, "ragged", "paged").check(device, mask=CAUSAL)


@pytest.mark.parametrize("splits", [None, 17])
def test_bits_do_not_depend_on_timing(device, splits):
    stored = store(sequences([1, 3], [900, 200]), "ragged", "paged")
    first, second = (stored.run(device, mask=CAUSAL, splits=splits, seed=seed) for seed in (1, 2))
    assert [x.tobytes() for x in first] == [x.tobytes() for x in second]


@pytest.mark.parametrize("splits", [None, slow_unless(False, 3), slow_unless(False, 17)])
@pytest.mark.parametrize("q_len", [1, 70])
def test_batch_invariant(device, q_len, splits):
    (ours,) = sequences([q_len], [900])
    options = {"mask": CAUSAL, "batch_invariant": True, "splits": splits}
    alone = store([ours], "ragged", "paged")
    expected = alone.bits(alone.check(device, **options), 0)
    for page_size, q_lens, kv_lens in (
        (1, [], []),
        (128, [300], [300]),
        (7, [1], [3000]),
        (16, [1] * 20, [40] * 20),
    ):
        batch = [*sequences(q_lens, kv_lens, seed=1), ours]
        stored = store(batch, "ragged", "paged", page_size=page_size)
        assert stored.bits(stored.run(device, **options), -1) == expected


@pytest.mark.parametrize("neighbour", [100, np.nan])
def test_the_next_sequences_queries_change_no_bit(device, neighbour):
    """They share a warp with the end of this one, and make it look for new maxima."""
    fields = {"keys": 64, "groups": 1, "rescale_threshold": 15, "speculate": True}
    text = schedule(queries=64 if device.target == HOPPER else 128, **fields)
    if device.target in AMD:
        text = lockstep(queries=128, keys=64, groups=1, rescale_threshold=8)
    elif device.target in PORTABLE:
        text = portable(queries=32, keys=32, groups=2, rescale_threshold=8)
    bits = []
    for factor in (1, neighbour):
        ours, (q, k, v) = sequences([5, 40], [500, 1])
        stored = store([ours, (q * F16(factor), k, v)], "ragged", "ragged")
        bits.append(stored.bits(stored.run(device, schedule=text), 0))
    assert bits[0] == bits[1]


@each_kernel
@each_index_type
def test_wrong_indices_stay_inside_the_buffers(device, kernel, q_form, kv_form, index):
    """The emulator checks every access, and `run` the memory around the outputs."""
    stored = uneven(q_form, kv_form, index=index, fill=0)
    for seed in range(4):
        wrong = corrupt(stored, seed)
        offsets = wrong.indices.get("q_offsets")
        out, _ = wrong.run(device.for_offsets(offsets), mask=CAUSAL, check=False, **kernel)
        assert np.isfinite(out).all()


@pytest.mark.parametrize("splits", [3, 17])
def test_wrong_indices_stay_inside_the_workspace_and_the_cluster(device, splits):
    stored = uneven("ragged", "paged", fill=0)
    for seed in range(4):
        wrong = corrupt(stored, seed)
        offsets = wrong.indices["q_offsets"]
        out, _ = wrong.run(device.for_offsets(offsets), mask=CAUSAL, splits=splits, check=False)
        # Rows that two sequences claim may merge partitions of both, or unwritten ones.
        if not may_overlap(offsets):
            assert np.isfinite(out).all()


def test_the_checking_mode_names_the_entry(device):
    stored = uneven("ragged", "paged")
    stored.indices["page_table"][2, 5] = 999
    with pytest.raises(ValueError, match=r"page_table\[2, 5\] is 999"):
        stored.run(device, mask=CAUSAL, check=True)


def test_attention_allocates_the_workspace():
    stored = uneven("ragged", "paged")
    options = {"mask": CAUSAL, "splits": 17, "return_lse": True, "target": "sm_90a"}
    out, lse = fa_mlir.attention(*stored.operands, **options, **stored.indices)
    testing.assert_accurate(out, *stored.operands, lse=lse, mask=CAUSAL, **stored.indices)

    kernel = fa_mlir.compile(*stored.operands, **options, **stored.indices)
    size = kernel.workspace_size(*stored.operands, **stored.indices)
    with pytest.raises(ValueError, match=f"workspace.*{size}"):
        kernel(*stored.operands, workspace=Emulated().scratch(size - 1), **stored.indices)


@pytest.mark.parametrize(
    ("parts", "ragged", "dtype"),
    [(1, False, F32), (3, False, F32), (3, True, BF16), (32, True, F16)],
)
def test_lse_combine(device, parts, ragged, dtype):
    # Metal binds 31 buffers, and a part takes two.
    parts = min(parts, 14) if device.target in APPLE else parts
    expected, outs, lses = partial_results(parts, ragged=ragged, dtype=dtype)
    out, lse = device.combine(outs, lses)
    tolerance = {F32: 1e-5, F16: 2e-3, BF16: 2e-2}[dtype]
    np.testing.assert_allclose(out.astype(F32), expected[0], atol=tolerance)
    np.testing.assert_allclose(lse, expected[1], atol=1e-5)


@pytest.mark.parametrize("empty", [-math.inf, math.inf])
def test_lse_combine_leaves_out_empty_parts(backend, empty):
    _, outs, lses = partial_results(3)
    for part in (0, 2):
        outs[part][:], lses[part][:] = math.nan, empty
    outs[1][0, 0], lses[1][0, :, 0] = math.nan, -math.inf
    lses[1][1] += 1e6
    out, lse = backend.combine(outs, lses)
    np.testing.assert_allclose(out, np.nan_to_num(outs[1]), rtol=1e-6)
    np.testing.assert_allclose(lse, lses[1], rtol=1e-6)


def test_a_shared_prefix_merges_with_each_suffix(device):
    q, k, v = store(sequences([3] * 2, [200] * 2), "dense", "dense").operands
    k[1, :130], v[1, :130] = k[0, :130], v[0, :130]
    prefix = (np.broadcast_to(x[:1, :130], x[:, :130].shape) for x in (k, v))
    parts = (
        device.run(q, *prefix, out_dtype=F32),
        device.run(q, k[:, 130:], v[:, 130:], mask=CAUSAL, out_dtype=F32),
    )
    out, lse = device.combine(*zip(*parts, strict=True), out_dtype=F16)
    testing.assert_accurate(out, q, k, v, lse=lse, mask=CAUSAL)


@pytest.mark.gpu
@pytest.mark.parametrize("splits", [None, 3, 17])
def test_a_graph_replays_after_lengths_and_pages_change(splits):
    import torch

    torch.manual_seed(0)
    q, k, v = (
        torch.randn(shape, dtype=torch.float16, device="cuda")
        for shape in ((200, 4, 64), (600, 16, 2, 64), (600, 16, 2, 64))
    )
    shapes = {"q_offsets": (5,), "kv_lengths": (4,), "page_table": (4, 150)}
    indices = {
        name: torch.zeros(shape, dtype=torch.int32, device="cuda") for name, shape in shapes.items()
    }
    kernel = fa_mlir.compile(q, k, v, mask=CAUSAL, splits=splits, return_lse=True, **indices)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        out, lse = kernel(q, k, v, **indices)
    for q_offsets, kv_lengths in (
        ([0, 1, 2, 3, 4], [2400, 1, 700, 16]),
        ([0, 197, 198, 198, 200], [300, 2400, 5, 0]),
        ([0, 50, 100, 150, 200], [50, 51, 1000, 20]),
    ):
        indices["q_offsets"].copy_(torch.tensor(q_offsets))
        indices["kv_lengths"].copy_(torch.tensor(kv_lengths))
        indices["page_table"].copy_(torch.randperm(600).view(4, 150))
        graph.replay()
        testing.assert_accurate(out, q, k, v, lse=lse, mask=CAUSAL, **indices)


@pytest.mark.parametrize("seed", [slow_unless(seed < 8, seed) for seed in range(60)])
def test_splitting_paging_and_packing_keep_the_answer(device, seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(1, 7)
    q_lens = rng.integers(0, rng.choice([2, 6, 150], count), endpoint=True)
    kv_lens = rng.integers(0, rng.choice([3, 130, 900], count), endpoint=True)
    batch = sequences(q_lens, kv_lens, seed=seed)
    for q, _, _ in batch:
        q *= rng.choice([1, 6])
    q, k, v = (plain := store(batch, "padded", "padded")).operands
    checker = testing.Checker(q, k, v, mask=CAUSAL, **plain.indices)

    ways = [(form, None) for form in COMMON_FORMS[1:]]
    ways += [(("ragged", "paged"), splits) for splits in rng.choice(SPLITS, 2, replace=False)]
    for form, splits in ways:
        stored = store(batch, *form, page_size=rng.choice([1, 5, 16, 64, 256]), seed=seed)
        options = {"splits": splits, "seed": seed, "max_sms": rng.choice([None, 3])}
        results = stored.run(device, mask=CAUSAL, **options)
        # Every way is held to the one reference, in the padded form.
        out, lse = np.zeros_like(q), np.full((count, 4, q.shape[1]), -math.inf, F32)
        for source, place in zip(stored.rows, plain.rows, strict=True):
            out[place] = results[0][source]
            lse.swapaxes(-1, -2)[place] = results[1].swapaxes(-1, -2)[source]
        accuracy = checker.measure(out, lse)
        assert accuracy.ok, f"{form} with {options}: {accuracy}"
