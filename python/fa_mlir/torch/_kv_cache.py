"""What `flash_attn_with_kvcache` does around attention, with no wait for a GPU.

A `cache` is a dict of the arguments of `fa_mlir.append`, and `options` are those of the operator
`attention`. Both are changed.
"""

from typing import Any

import torch
from torch import Tensor

from fa_mlir import _tensors
from fa_mlir._append import Appender
from fa_mlir.torch import _op

_APPEND = Appender(returns_lengths=True)
_PLAIN_APPEND, _PLAIN_ATTENTION = _APPEND.plain_only(), _op.LENGTH_FIRST.plain_only()
# What attention calls the results of that.
_APPENDED = ("kv_lengths", "q")
# The index arrays with an entry for each sequence, and FlashAttention's names for them.
_PER_SEQUENCE = {
    "kv_lengths": "cache_seqlens",
    "cache_batch_idx": "cache_batch_idx",
    "kv_starts": "cache_leftpad",
}


def try_launch(arguments: dict[str, Any], appended: dict[str, Any] | None) -> Any:
    """Serves the usual calls, given the arguments of the two dispatchers.

    Returns None for any other, and for one that is refused, which the functions below explain.
    """
    q, k, v = arguments["q"], arguments["k"], arguments["v"]
    if not type(q) is type(k) is type(v) is Tensor:
        return None
    try:
        if arguments["page_table"] is None and k.shape[0] > (batch := q.shape[0]):
            arguments["k"], arguments["v"] = k[:batch], v[:batch]
        if appended and k.data_ptr() == v.data_ptr():
            return None
    except (IndexError, RuntimeError):  # One has no sizes or no memory.
        return None
    try:
        if appended is None:
            return _PLAIN_ATTENTION.launch_eagerly(arguments)
        # The append checks the entries. Attention's lengths are its result.
        arguments["check"] = False
        return _PLAIN_ATTENTION.launch_after(arguments, _PLAIN_APPEND, appended, _APPENDED)
    except ValueError:
        return None


def _check_shapes(cache: dict[str, Any]) -> None:
    """Raises in FlashAttention's words. The usual calls come here only once they are refused."""
    for name in ("q", "k_cache", "v_cache"):
        if cache[name].ndim != 4:
            raise ValueError(f"'{name}' has shape {tuple(cache[name].shape)}, but must have rank 4")
    if (slots := cache["v_cache"].shape[1]) != cache["k_cache"].shape[1]:
        raise ValueError(f"v_cache has length {slots}, but k_cache has {cache['k_cache'].shape[1]}")
    batch, table = cache["q"].shape[0], cache["page_table"]
    for ours, name in _PER_SEQUENCE.items():
        if (index := cache[ours]) is None:
            continue
        if isinstance(index, Tensor) and index.shape != (batch,):
            raise ValueError(f"'{name}' has shape {tuple(index.shape)}, but must be [{batch}]")
        if table is not None and name != "cache_seqlens":
            raise ValueError(f"'{name}' cannot be used with 'block_table'")
    if table is not None and (table.ndim != 2 or table.shape[0] != batch):
        raise ValueError(
            f"'block_table' has shape {tuple(table.shape)}, but must be [{batch}, max_pages]"
        )
    for name in "kv" if cache["k"] is not None else "":
        shape = (batch, *cache["k"].shape[1:2], *cache[f"{name}_cache"].shape[2:])
        if cache[name].shape != shape:
            raise ValueError(
                f"'{name}' has shape {tuple(cache[name].shape)}, but must have {shape}"
            )


def _check_rows(rows: Tensor, count: int) -> None:
    """Treats `cache_batch_idx` as attention does its pages, which only the host checks."""
    if rows.is_cpu and not torch.compiler.is_compiling():
        for sequence, row in enumerate(rows.tolist()):
            if not 0 <= row < count:
                raise ValueError(
                    f"cache_batch_idx[{sequence}] is {row}, but 'k_cache' has {count} sequences"
                )


def _add_keys(cache: dict[str, Any], options: dict[str, Any]) -> None:
    """Tells attention where its K and V are, all but their lengths."""
    k, v, rows = cache["k_cache"], cache["v_cache"], cache["cache_batch_idx"]
    table, starts = cache["page_table"], cache["kv_starts"]
    if rows is not None and starts is None:
        # Each sequence is one page.
        table = rows.unsqueeze(-1)
    elif rows is not None:
        # A kernel takes pages or starts, but not both.
        rows = rows.clamp(0, k.shape[0] - 1)
        k, v = k.index_select(0, rows), v.index_select(0, rows)
    elif table is None and k.shape[0] > (batch := options["q"].shape[0]):
        k, v = k[:batch], v[:batch]
    options["k"], options["v"], options["page_table"], options["kv_starts"] = k, v, table, starts


def attend(cache: dict[str, Any], options: dict[str, Any]) -> Any:
    """Returns the output, or that and the LSE, of a call that appends nothing."""
    q, k, ends = cache["q"], cache["k_cache"], cache["kv_lengths"]
    rows, starts, table = cache["cache_batch_idx"], cache["kv_starts"], cache["page_table"]
    _op.refuse_gradients(**cache, **options)
    _check_shapes(cache)
    if ends is None and not (rows is None and starts is None and table is None):
        ends = k.shape[1] * (1 if table is None else table.shape[1])
    if ends is not None and not isinstance(ends, Tensor):
        ends = q.new_full((q.shape[0],), ends, dtype=torch.int32)
    if starts is not None and rows is not None:
        _check_rows(rows, k.shape[0])
    options["q"], options["kv_lengths"] = q, ends if starts is None else ends - starts
    _add_keys(cache, options)
    return _op.attend(options)


def _launch(cache: dict[str, Any], options: dict[str, Any]) -> Any:
    _op.join_masks(options)
    # The append checks the entries. Attention's lengths are its result.
    options["q"], options["check"] = cache["q"], False
    appended = cache.copy()
    if cache["rotary_cos"] is None:
        appended["q"] = appended["interleaved"] = None
    elif options["mask"] is None:
        appended["same_q_position"] = True
    if has_starts := cache["kv_starts"] is not None:
        appended["lengths_count_padding"] = True
    if (has_starts and cache["cache_batch_idx"] is not None) or _is_latent(cache):
        return _launch_in_steps(cache, appended, options)
    try:
        _add_keys(cache, options)
        return _op.LENGTH_FIRST.launch_after(options, _APPEND, appended, _APPENDED)
    except (IndexError, ValueError):
        _check_shapes(cache)
        raise


def _is_latent(cache: dict[str, Any]) -> bool:
    """Returns whether V's cache is the first columns of K's."""
    k, v = cache["k_cache"], cache["v_cache"]
    return bool(k.data_ptr() == v.data_ptr() and k.stride() == v.stride())


def _launch_in_steps(
    cache: dict[str, Any], appended: dict[str, Any], options: dict[str, Any]
) -> Any:
    """Serves a cache that attention reads a copy of, or that one launch would write twice."""
    _check_shapes(cache)
    appends = [appended]
    if _is_latent(cache):
        no_rotation = dict.fromkeys(("q", "rotary_cos", "rotary_sin", "interleaved"))
        keys = appended | {"v": None, "v_cache": None}
        values = {"k": cache["v"], "k_cache": cache["v_cache"], "same_q_position": None}
        appends = [keys, keys | no_rotation | values]

    q, stand_ins = cache["q"], cache.copy()
    if cache["kv_starts"] is not None and cache["cache_batch_idx"] is not None:
        stand_ins["cache_batch_idx"] = None
        for name in ("k_cache", "v_cache"):
            stand_ins[name] = cache[name].new_empty((q.shape[0], *cache[name].shape[1:]))
    _add_keys(stand_ins, options)
    _op.LENGTH_FIRST.select(options | {"kv_lengths": q.new_empty(q.shape[0], dtype=torch.int32)})
    for each in appends[1:]:
        _APPEND.select(each)

    results, *_ = [_APPEND.launch(each) for each in appends]
    options.update(
        zip(_APPENDED, results if appended["q"] is not None else [results], strict=False)
    )
    _add_keys(cache, options)
    return _op.LENGTH_FIRST.launch(options)


# The names that the two dicts have for the arguments of the operator, in order.
_TENSORS = (
    *("q", "k_cache", "v_cache", "k", "v", "rotary_cos", "rotary_sin"),
    *("kv_lengths", "cache_batch_idx", "kv_starts", "page_table"),
)
_OPTIONS = (
    *("alibi_slopes", "causal", "window_left", "window_right"),
    *("scale", "softcap", "splits", "return_lse"),
)

_library = torch.library.Library("fa_mlir", "FRAGMENT")
_library.define(
    """attention_after_append(
        Tensor q, Tensor(a!) k_cache, Tensor(b!) v_cache, Tensor k, Tensor v, Tensor? rotary_cos,
        Tensor? rotary_sin, Tensor? kv_lengths, Tensor? cache_batch_idx, Tensor? kv_starts,
        Tensor? page_table, SymInt kv_length, bool interleaved, Tensor? alibi_slopes, bool causal,
        SymInt? window_left, SymInt? window_right, float? scale, float? softcap, int? splits,
        bool return_lse
    ) -> (Tensor, Tensor)""",
    tags=torch.Tag.pt2_compliant_tag,
)


def _run(*arguments: Any) -> Any:
    cache = dict(zip(_TENSORS, arguments, strict=False))
    length, interleaved, *rest = arguments[len(_TENSORS) :]
    for name, tensor in cache.items():
        if tensor is None:
            continue
        _tensors.check_strided(name, tensor)
        if name.startswith("rotary") and tensor.dtype is torch.float64:
            cache[name] = tensor = tensor.float()
        if not name.endswith("_cache") and tensor.ndim and tensor.stride(-1) != 1:
            cache[name] = tensor.contiguous()
    if cache["kv_lengths"] is None:
        cache["kv_lengths"] = length
    options, q = dict(zip(_OPTIONS, rest, strict=True)), cache["q"]
    cache["interleaved"] = interleaved
    cache["target"] = options["target"] = _op.choose_target_for(q)
    results = _launch(cache, options)
    return results if options["return_lse"] else (results, q.new_empty(0, dtype=torch.float32))


def _infer(q: Tensor, k_cache: Tensor, v_cache: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    return _op.infer(q, k_cache, v_cache, return_lse=rest[-1])


_library.impl("attention_after_append", _run, "CompositeExplicitAutograd")
torch.library.register_fake("fa_mlir::attention_after_append", _infer, lib=_library)


def append_and_attend(cache: dict[str, Any], options: dict[str, Any]) -> Any:
    """Returns the output, or that and the LSE."""
    if cache["k"] is None or cache["v"] is None or cache["kv_lengths"] is None:
        _op.refuse_gradients(**cache)
        if cache["k"] is None or cache["v"] is None:
            raise ValueError("'k' and 'v' must be given together")
        raise ValueError("'k' and 'v' need 'cache_seqlens'")
    if _op.may_launch(cache, options):
        return _launch(cache, options)

    _op.refuse_gradients(**cache, **options)
    length = 0
    if not isinstance(cache["kv_lengths"], Tensor):
        length, cache["kv_lengths"] = cache["kv_lengths"], None
    out, lse = torch.ops.fa_mlir.attention_after_append.default(
        *[cache[name] for name in _TENSORS],
        length,
        cache["interleaved"],
        *[options[name] for name in _OPTIONS],
    )
    return (out, lse) if options["return_lse"] else out
