"""`fa_mlir.append` on every target, and attention on the lengths from before it."""

import re
import warnings

import numpy as np
import pytest

import appends
import batches
import fa_mlir
from appends import RandomAppend, framed, rotary
from devices import BF16, CAUSAL, F16, F32, FP8, HOPPER, M1, MI300, Cpu, Emulated, random
from fa_mlir import testing


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        metafunc.parametrize("seed", range(*map(int, metafunc.config.option.seeds.split(":"))))


def call_of(tokens=(2, 3), cache=(4, 8), *, depth=32, new=BF16, stored=BF16, **others):
    call = {name: random(*tokens, 2, depth, dtype=new) for name in "kv"}
    call["v"] = call["v"][..., ::-1].copy()
    call |= {name: framed(random(*cache, 2, depth, dtype=stored)) for name in appends.OUTPUTS[:2]}
    return call | {
        n: np.array(x, np.int32) if isinstance(x, list) else x for n, x in others.items()
    }


def test_random_appends(any_target, seed):
    case = RandomAppend(seed)
    print(case)
    appends.check(any_target, case.call, is_aligned=case.is_aligned, check=False)


def test_a_step_of_a_server(any_target):
    """A prefill chunk, a decode step, padding and a sequence with no new token."""
    table = [[3, 0, 5], [2, 6, -1], [-1, -1, -1], [4, 99, 99]]
    call = call_of((12,), (7, 4), depth=128, stored=FP8, page_table=table)
    call |= {"q_offsets": np.array([1, 8, 9, 11, 11]), "kv_lengths": np.array([3, 7, 0, 2])}
    call |= {"q": random(12, 8, 128, dtype=BF16), "q_out": framed(np.ones((12, 8, 128), BF16))}
    call |= {"k_scale": np.array([0.01, 0.004], F32), "v_scale": 0.03, **rotary(12, 32)}
    call["kv_lengths_out"] = np.full(4, -5, np.int32)
    assert appends.check(any_target, call) == 8
    assert call["kv_lengths_out"].tolist() == [10, 8, 0, 2]


def test_a_latent_cache_rotates_its_last_columns(any_target):
    call = {"k": random(5, 1, 576, dtype=BF16), "k_cache": framed(random(3, 4, 1, 576, dtype=BF16))}
    call |= {"slots": np.array([11, -1, 0, 5, 4]), "positions": np.array([9, -1, 0, 3, 2])}
    call |= {"rotary_start": 512, "interleaved": True, **rotary(10, 32, BF16)}
    assert appends.check(any_target, call) == 4


def test_a_quarter_turn(any_target):
    k, cache = np.arange(1, 7, dtype=F32).reshape(1, 1, 1, 6), np.zeros((1, 2, 1, 6), F32)
    call = {"k": k, "k_cache": cache, "kv_lengths": 1}
    call |= {"rotary_cos": np.array([[1, 1], [0, 0]], F32), "rotary_sin": np.zeros((2, 2), F32)}
    call["rotary_sin"][1] = 1
    for interleaved, expected in ((False, [-3, -4, 1, 2, 5, 6]), (True, [-2, 1, -4, 3, 5, 6])):
        with warnings.catch_warnings(action="ignore", category=fa_mlir.PerformanceWarning):
            appends.run(any_target, call, interleaved=interleaved)
        assert cache.reshape(2, 6).tolist() == [[0] * 6, expected]


def every(dtype, *shape):
    """Returns all the values of a type of 8 or 16 bits."""
    size = np.dtype(dtype).itemsize
    return np.arange(256**size, dtype=f"u{size}").view(dtype).reshape(shape)


def converted(device, k, dtype):
    call = {"k": k, "k_cache": np.zeros(k.shape, dtype), "kv_lengths": 0}
    appends.run(device, call)
    return call["k_cache"]


@pytest.mark.parametrize("dtype", [BF16, FP8])
def test_a_plain_copy_keeps_every_bit(any_target, dtype):
    k = every(dtype, 1, -1, 1, 256)
    assert converted(any_target, k, dtype).tobytes() == k.tobytes()


def test_fp8_rounds_to_even_and_saturates(any_target):
    """Every bf16, which has every tie, and the f32s on both sides of each."""
    bits = every(BF16, -1).astype(F32).view(np.uint32)
    k = np.stack([bits - 1, bits, bits + 1]).view(F32).reshape(1, -1, 1, 2048)
    found = converted(any_target, k, FP8)
    with np.errstate(invalid="ignore"):
        expected, is_nan = k.clip(-448, 448).astype(FP8), np.isnan(k)
    assert (np.isnan(found) == is_nan).all()
    assert (found.view(np.uint8) == expected.view(np.uint8))[~is_nan].all()


OUTSIDE = {
    "page": ({"kv_lengths": [5, 0], "page_table": [[2], [4]]}, r"page_table\[1, 0\] is 4"),
    "later-page": ({"kv_lengths": [5, 8], "page_table": [[2, 9], [1, -1]]}, r"\[1, 1\] is -1"),
    "table": ({"kv_lengths": [5, 8], "page_table": [[2], [1]]}, r"kv_lengths\[1\] is 8"),
    "row": ({"kv_lengths": [5, 0], "cache_batch_idx": [2, 4]}, r"cache_batch_idx\[1\] is 4"),
    "last-token": ({"kv_lengths": [5, 6]}, r"kv_lengths\[1\] is 6, .* pass the 8 slots"),
    "largest-length": ({"kv_lengths": [5, 2**31 - 1]}, r"kv_lengths\[1\] is 2147483647"),
    "start": ({"kv_lengths": [5, 0], "kv_starts": [0, 6]}, r"kv_lengths\[1\] is 0"),
    "slot": ({"slots": [[7, 8, 31], [32, 33, 2**31 - 1]]}, r"slots\[1, 0\] is 32"),
}
PADDING = {
    "page": {"kv_lengths": [5, 0], "page_table": [[2], [-1]]},
    "first-page": {"kv_lengths": [5, 8], "page_table": [[2, 9], [-1, 3]]},
    "row": {"kv_lengths": [5, 0], "cache_batch_idx": [2, -1]},
    "length": {"kv_lengths": [5, -1]},
    "start": {"kv_lengths": [5, 2], "kv_starts": [0, -1]},
    "slot": {"slots": [[7, 8, 31], [-1, -2, -(2**31)]]},
}


@pytest.mark.parametrize("form", OUTSIDE)
def test_nothing_is_written_outside_the_cache(any_target, form):
    indices, message = OUTSIDE[form]
    call = call_of(**indices)
    before = call["k_cache"].tobytes()
    with pytest.raises(ValueError, match=message):
        appends.run(any_target, call, check=True)
    assert call["k_cache"].tobytes() == before
    assert appends.check(any_target, call, check=False) == 3


@pytest.mark.parametrize("form", PADDING)
def test_padding_is_left_out(any_target, form):
    assert appends.check(any_target, call_of(**PADDING[form]), check=True) == 3


@pytest.mark.parametrize("target", [HOPPER, MI300, M1])
def test_two_tokens_with_one_slot_race(target):
    call = call_of(slots=[[0, 1, 2], [3, 4, 0]])
    with pytest.raises(fa_mlir.DeviceError, match=r"writes global memory .* a race"):
        fa_mlir.append(**call, target=target)
    fa_mlir.append(**call, target=target, emulator=fa_mlir.Emulator(allow_global_races=True))
    new, stored = call["k"], call["k_cache"][0]
    assert ((stored[0] == new[0, 0]) | (stored[0] == new[1, 2])).all()
    assert (stored[1:5] == new.reshape(6, 2, 32)[1:5]).all()


def test_nothing_to_write(any_target):
    lengths = np.full(2, -5, np.int32)
    call = call_of((2, 0), kv_lengths=[4, 8], kv_lengths_out=lengths)
    assert appends.check(any_target, call) == 0
    assert lengths.tolist() == [4, 8]
    for tokens, cache in (((0, 3), (4, 8)), ((2, 3), (0, 8)), ((2, 3), (4, 0))):
        call = call_of(tokens, cache, slots=np.zeros(tokens, np.int32))
        appends.run(any_target, call, check=False)
        assert (call["k_cache"] == random(*cache, 2, 32, dtype=BF16)).all()
        assert (appends._owner(call["k_cache"]) != -7).sum() == call["k_cache"].size


def test_misaligned_tensors_warn_and_are_right():
    # No other test has this depth, and a kernel warns only once.
    call = call_of(depth=48, kv_lengths=[5, 0])
    call["v_cache"] = framed(call["v_cache"], shift=1)
    with pytest.warns(fa_mlir.PerformanceWarning, match="one element at a time"):
        appends.run(Emulated(), call)
    assert (call["v_cache"][0, 5:] == call["v"][0]).all()


class Stray(Cpu):
    """Also writes outside its first output."""

    def writing(self, *arrays):
        appends._owner(arrays[0]).flat[0] = 1
        return super().writing(*arrays)


def test_the_reference_sees_a_wrong_element():
    call = call_of(kv_lengths=[5, 0])
    with pytest.raises(AssertionError, match="k_cache has changed elsewhere"):
        appends.check(Stray(), call)
    call = call_of(kv_lengths=[5, 0], **rotary(8, 16))
    with pytest.raises(AssertionError, match=r"k_cache\(0, 5\) has"):
        appends.check(Cpu(), call, interleaved=True)


REFUSED = [
    ({"kv_lengths": None}, ValueError, "needs either kv_lengths or slots"),
    ({"v": None}, ValueError, "'v' and 'v_cache' must be given together"),
    ({"rotary_cos": random(8, 4)}, ValueError, "'rotary_cos' and 'rotary_sin' must be given"),
    ({"k": random(2, 3, 2, 16)}, ValueError, "k has depth 16, but k_cache has 32"),
    ({"k": random(2, 3, 32, dtype=np.float64)}, TypeError, "'k' is float64, but must be one of"),
    ({"k": random(2, 32)}, ValueError, "'k' has rank 2, but must be [batch, length, heads, depth]"),
    ({"v": random(2, 4, 2, 32)}, ValueError, "v has length 4, but k has 3"),
    ({"kv_lengths": np.zeros(3, np.int32)}, ValueError, "kv_lengths has batch size 3, but k has 2"),
    ({"kv_lengths": 1.5}, TypeError, "'kv_lengths' is a float, but must be an integer"),
    (dict.fromkeys("kv", random(5, 3, 2, 32)), ValueError, "k_cache has 4 sequences, but the"),
    (rotary(8, 17), ValueError, "rotates 17 pairs from column 0, but k has depth 32"),
    (rotary(6, 16), ValueError, "kv_lengths[0] is 4, but its new tokens then pass the 6 positions"),
    (rotary(6, 16) | {"positions": np.full((2, 3), 6)}, ValueError, "positions[0, 0] is 6"),
    ({"k_scale": 0.0}, ValueError, "k_scale must be positive"),
    ({"k_scale": np.ones(3, F32)}, ValueError, "k_scale has head count 3, but k has 2"),
    ({"rotary_start": -2}, ValueError, "'rotary_start' is -2"),
]


@pytest.mark.parametrize(("wrong", "error", "message"), REFUSED, ids=[x[2][:30] for x in REFUSED])
def test_a_refused_call_writes_nothing(wrong, error, message):
    call = call_of(new=F32, kv_lengths=4)
    before = call["k_cache"].tobytes()
    with pytest.raises(error, match=re.escape(message)):
        fa_mlir.append(**call | wrong, target=HOPPER)
    assert call["k_cache"].tobytes() == before


def test_a_number_of_keys_is_read_at_each_call():
    for length, written in ((0, 6), (np.int64(4), 6), (True, 6), (-1, 0), (2**32, 0), (2**70, 0)):
        assert appends.check(Cpu(), call_of(kv_lengths=length), check=False) == written


def test_outputs_may_not_overlap():
    call = call_of(kv_lengths=4)
    with pytest.raises(ValueError, match="'v_cache' is written, but overlaps 'k_cache'"):
        fa_mlir.append(**call | {"v_cache": call["k_cache"]})


def test_the_rotated_queries_are_returned():
    call = call_of(kv_lengths=4, q=random(2, 3, 4, 32, dtype=F16), **rotary(8, 16))
    returned = fa_mlir.append(**call)
    appends.check(Cpu(), call := call | {"q_out": np.zeros_like(call["q"])})
    assert returned.tobytes() == call["q_out"].tobytes()


@pytest.mark.parametrize(
    ("q_form", "kv_form"), [("ragged", "paged"), ("padded", "left-padded"), ("dense", "padded")]
)
def test_attention_takes_the_lengths_from_before(any_target, q_form, kv_form):
    q_lens, kv_lens = [3, 3, 3] if q_form == "dense" else [5, 1, 2], [70, 3, 9]
    stored = batches.store(batches.sequences(q_lens, kv_lens), q_form, kv_form)
    before = np.array([70 - q_lens[0], 3 - q_lens[1], -1], np.int32)
    indices = stored.indices | {"kv_lengths": before}
    options = {"mask": CAUSAL, "lengths_before_append": True}
    out, lse = any_target.check(*stored.operands, **indices, **options)
    # The same without the reference's own reading of the option.
    after = stored.indices | {"kv_lengths": np.array([70, 3, 0])}
    testing.assert_accurate(out, *stored.operands, lse=lse, mask=CAUSAL, **after)


def test_lengths_from_before_that_do_not_fit(any_target):
    q, k = random(2, 3, 4, 64, dtype=F16), random(2, 8, 2, 64, dtype=F16)
    options = {"kv_lengths": np.array([5, 6], np.int32), "mask": CAUSAL}
    with pytest.raises(ValueError, match=r"kv_lengths\[1\] is 6, but 3 new keys then pass the 8"):
        any_target.run(q, k, k, **options, lengths_before_append=True, check=True)
    out, _ = any_target.run(q, k, k, **options, lengths_before_append=True, check=False)
    testing.assert_accurate(out, q, k, k, mask=CAUSAL, kv_lengths=np.array([8, 0]))
    with pytest.raises(ValueError, match="'lengths_before_append' needs 'kv_lengths'"):
        any_target.run(q, k, k, lengths_before_append=True)


@pytest.mark.gpu
def test_a_cache_of_more_than_4_gib():
    import torch

    cache = torch.zeros(2**16 + 2, 32, 8, 128, dtype=torch.bfloat16, device="cuda")
    k = torch.randn(40000, 8, 128, device="cuda").bfloat16()
    slots = cache.shape[0] * 32 - 1 - torch.randperm(50000, device="cuda")[:40000]
    fa_mlir.append(cache, None, k, slots=slots)
    rows = cache.flatten(0, 1)
    assert torch.equal(rows[slots], k)
    rows[slots] = 0
    assert not cache.view(torch.int64).any()
