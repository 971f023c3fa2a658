"""Lays the same sequences out in each storage form."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from devices import F16, F32, FP8, normal
from fa_mlir import testing
from fa_mlir._grids import Evaluator, Grid

QUERY_FORMS = ("dense", "padded", "ragged")
KEY_FORMS = ("dense", "padded", "left-padded", "ragged", "paged")


def sequences(q_lens, kv_lens, *, ramp=False, seed=0, heads=4, kv_heads=2, depth=64, dtype=F16):
    """Returns each sequence's Q, K and V. A ramp's output is the mean of the visible `j + 1`."""
    rng = np.random.default_rng(seed)
    batch = []
    for q_len, kv_len in zip(q_lens, kv_lens, strict=True):
        shapes = (q_len, heads, depth), *[(kv_len, kv_heads, depth)] * 2
        q, k, v = (rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes)
        if ramp:
            q[:], v[:] = 0, np.arange(1, kv_len + 1)[:, None, None]
        batch.append((q, k, v))
    return batch


def quantise(names, *operands):
    """Returns Q, K and V with those in `names` in FP8, and a scale for each of their heads."""
    operands, scales = dict(zip("qkv", operands, strict=True)), {}
    for name in names:
        values = operands[name].astype(F32)
        largest = np.fmax.reduce(abs(values).swapaxes(-2, 0).reshape(values.shape[-2], -1), 1)
        scales[f"{name}_scale"] = largest / F32(448)
        operands[name] = (values / scales[f"{name}_scale"][:, None]).astype(FP8)
    return tuple(operands.values()), scales


class Stored(NamedTuple):
    operands: tuple
    indices: dict
    rows: list
    """Where each sequence lies in Q and in the output."""

    def run(self, device, **options):
        return device.run(*self.operands, **self.indices, **options)

    def check(self, device, **options):
        return device.check(*self.operands, **self.indices, **options)

    def bits(self, results, b):
        """Returns the bytes of sequence `b`'s output and LSE."""
        (out, lse), rows = results, self.rows[b]
        return out[rows].tobytes(), lse.swapaxes(-1, -2)[rows].tobytes()


def _place(arrays, places, shape, fill):
    stored = np.full((*shape, *arrays[0].shape[1:]), fill, arrays[0].dtype)
    for array, place in zip(arrays, places, strict=True):
        stored[place] = array
    return stored


def _layout(form, prefix, lengths, page_size, rng):
    """Returns the leading sizes of the storage, each sequence's place in it, and the indices."""
    batch, longest = len(lengths), max(lengths)
    if form == "ragged":
        # No sequence owns the first two rows or the last three.
        offsets = list(itertools.accumulate(lengths, initial=2))
        places = [(slice(*ends),) for ends in itertools.pairwise(offsets)]
        return (offsets[-1] + 3,), places, {f"{prefix}_offsets": offsets}

    indices = {} if form == "dense" else {f"{prefix}_lengths": lengths}
    if form == "paged":
        counts = [math.ceil(length / page_size) for length in lengths]
        free = iter(rng.permutation(sum(counts) + 2))
        table = rng.integers(2**20, 2**31, (batch, max(counts) + 1))
        places = []
        for row, count, length in zip(table, counts, lengths, strict=True):
            row[:count] = list(itertools.islice(free, count))
            page, slot = np.divmod(np.arange(length), page_size)
            places.append((row[page], slot))
        return (sum(counts) + 2, page_size), places, indices | {"page_table": table}

    size = longest if form == "dense" else longest + 5
    starts = [0] * batch
    if form == "left-padded":
        starts = indices["kv_starts"] = [rng.integers(size - length + 1) for length in lengths]
    places = [(b, slice(starts[b], starts[b] + lengths[b])) for b in range(batch)]
    return (batch, size), places, indices


def store(batch, q_form, kv_form, *, fill=math.nan, index=np.int32, page_size=16, seed=0):
    """Lays `batch` out, with `fill` in all the memory that no sequence owns."""
    rng = np.random.default_rng(seed)
    qs, ks, vs = zip(*batch, strict=True)
    q_shape, rows, q_indices = _layout(q_form, "q", list(map(len, qs)), page_size, rng)
    kv_shape, slots, kv_indices = _layout(kv_form, "kv", list(map(len, ks)), page_size, rng)
    operands = (
        _place(qs, rows, q_shape, fill),
        *(_place(x, slots, kv_shape, fill) for x in (ks, vs)),
    )
    indices = {name: np.array(values, index) for name, values in (q_indices | kv_indices).items()}
    return Stored(operands, indices, rows)


def give_away_hidden_pages(stored, mask, align="bottom_right"):
    """Fills the pages that `mask` hides from all queries of their sequence with NaN.

    Returns how many there are.
    """
    (q, k, v), indices, count = stored.operands, stored.indices, 0
    for b, (rows, kv_len) in enumerate(zip(stored.rows, indices["kv_lengths"], strict=True)):
        q_len, heads, _ = q[rows].shape
        h, row, j = np.indices((heads, q_len, kv_len), np.int32, sparse=True)
        i = row + int(kv_len - q_len) * (align == "bottom_right")
        offset = int(indices["q_offsets"][b]) if "q_offsets" in indices else 0
        grid = Grid(np.full((1,) * 4, b, np.int32), h, row, i, j, q_len, int(kv_len), offset, 0)
        visible = np.broadcast_to(Evaluator().visible(mask, grid), (1, heads, q_len, kv_len))
        pages = indices["page_table"][b][np.arange(kv_len) // k.shape[1]]
        hidden = np.setdiff1d(pages, pages[visible.any((0, 1, 2))])
        k[hidden], v[hidden], count = math.nan, math.nan, count + len(hidden)
    return count


def uneven(q_form, kv_form, **options):
    """Returns a batch with empty, short and long sequences, as far as the forms allow."""
    q_lens = [3] * 5 if q_form == "dense" else [70, 0, 1, 5, 33]
    kv_lens = [150] * 5 if kv_form == "dense" else [150, 9, 260, 0, 20]
    return store(sequences(q_lens, kv_lens), q_form, kv_form, **options)


def corrupt(stored, seed):
    """Returns `stored` with about half the entries of its index arrays wrong."""
    rng = np.random.default_rng(seed)
    indices = {}
    for name, good in stored.indices.items():
        limits = np.iinfo(good.dtype)
        edges = [limits.min, limits.max, -1, 0, 2**31 - 1, 2**31, 2**32 + 1, 2**30, 400, 77, 2]
        edges = np.array([edge for edge in edges if limits.min <= edge <= limits.max], good.dtype)
        indices[name] = np.where(rng.random(good.shape) < 0.5, rng.choice(edges, good.shape), good)
    return stored._replace(indices=indices)


def partial_results(parts, *, ragged=False, dtype=np.float32, depth=40):
    """Returns the output and LSE of a problem, then those over each of `parts` runs of keys."""
    q, k, v = normal(7, 50, depth, dtype=dtype, batch=2, heads=3)
    runs = np.array_split(np.arange(50), parts)
    outs, lses = zip(*(testing.reference(q, k[:, run], v[:, run]) for run in runs), strict=True)
    outs, lses = np.array(outs, dtype), np.array(lses, np.float32)
    whole = testing.reference(q, k, v)
    if ragged:
        return (whole[0][0], whole[1][0]), list(outs[:, 0]), list(lses[:, 0])
    return whole, list(outs), list(lses)
