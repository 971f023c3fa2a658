"""Measures the host's time: a new variant's first call, a cached one's, and a warm call.

Each is set against PyTorch's in the same run. A warm call's time is what it takes to return, with
the GPU still at work. Without a GPU, only the compiler and the cache are measured, for `sm_90a`.
"""

import argparse
import functools
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import fa_mlir
import fa_mlir.torch
from fa_mlir import masks, testing
from fa_mlir._library import library

HEADS, DEPTH, LENGTH = 8, 128, 1024
# Fewer than the launches that a stream queues, so that no call waits for the GPU.
CALLS = 200
ROUNDS = 25
# The most microseconds that a warm call should take, and one with a score function or an append.
SERVED_LENGTH = 1 << 17
PLAIN_US, VARIANT_US = 25, 35

VARIANTS: dict[str, Callable[..., Any]] = {
    "causal": lambda b, h, i, j: j <= i,
    "window": lambda b, h, i, j: (j <= i) & (i - j < 200),
    "prefix": lambda b, h, i, j: (j <= i) | (j < 300),
    "blocks": lambda b, h, i, j: i // 256 == j // 256,
}


DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def make_inputs(q_len: int, kv_len: int, batch: int = 1) -> list[Any]:
    return [
        torch.randn(batch, length, HEADS, DEPTH, dtype=torch.bfloat16, device=DEVICE)
        for length in (q_len, kv_len, kv_len)
    ]


def time_once(call: Callable[[], Any]) -> tuple[float, Any]:
    """Returns the milliseconds until the result is ready, and that."""
    wait = torch.cuda.synchronize if torch.cuda.is_available() else lambda: None
    wait()
    start = time.perf_counter()
    result = call()
    wait()
    return 1e3 * (time.perf_counter() - start), result


def run_ours(inputs: list[Any], visible: Callable[..., Any]) -> Any:
    mask = masks.function(visible)
    if inputs[0].is_cuda:
        return fa_mlir.attention(*inputs, mask=mask)
    return fa_mlir.compile(*inputs, mask=mask, target="sm_90a")


def first_calls(contender: str) -> list[float]:
    """Returns the milliseconds of opening our library or of nothing, and then of each variant."""
    inputs = make_inputs(LENGTH, LENGTH)
    heads_first = [x.transpose(1, 2) for x in inputs]
    times = [time_once(library if contender == "ours" else lambda: None)[0]]
    flex = torch.compile(flex_attention, dynamic=False) if contender == "flex" else None
    for visible in VARIANTS.values():
        if flex is None:
            milliseconds, out = time_once(functools.partial(run_ours, inputs, visible))
        else:
            blocks = create_block_mask(visible, None, None, LENGTH, LENGTH)
            milliseconds, out = time_once(functools.partial(flex, *heads_first, block_mask=blocks))
            out = out.transpose(1, 2)
        if inputs[0].is_cuda:
            testing.assert_accurate(out, *inputs, mask=masks.function(visible))
        times.append(milliseconds)
    return times


def compare_first_calls() -> None:
    """Gives each column a new process, and the whole table empty caches."""
    columns = {"fa-mlir, new": "ours", "fa-mlir, cached": "ours"}
    if torch.cuda.is_available():
        columns["FlexAttention, new"] = "flex"
    else:
        print("There is no GPU, so these times are for all the plans, with none loaded or run.")
    caches = ("FA_MLIR_CACHE", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH")
    print(f"{'First call, ms':20}" + "".join(f"{name:>10}" for name in ("library", *VARIANTS)))
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {name: f"{folder}/{name}" for name in caches}
        for name, contender in columns.items():
            command = [sys.executable, __file__, f"--first-calls={contender}"]
            line = subprocess.check_output(command, env=environment, text=True).splitlines()[-1]
            print(f"{name:20}" + "".join(f"{float(x):10.1f}" for x in line.split()), flush=True)


class Case(NamedTuple):
    label: str
    call: Callable[..., Any]
    arguments: Iterator[tuple[Any, ...]]
    """Those of each call. They are made before the clock starts."""
    check: Callable[..., object]
    """Takes a call's result and then its arguments."""
    limit: int | None = PLAIN_US
    backend: SDPBackend = SDPBackend.FLASH_ATTENTION


def attention_cases(q_len: int, kv_len: int, *, grows: bool = False) -> list[Case]:
    """If the cache `grows`, each call of a case has one more key than the last."""
    q, k, v = make_inputs(q_len, kv_len + grows * (ROUNDS * CALLS + 2))
    causal = q_len > 1
    mask = masks.causal() if causal else None
    kernel, out = fa_mlir.compile(q, k, v, mask=mask), torch.empty_like(q)
    slopes = torch.rand(HEADS, device=DEVICE) / 64

    def alibi(s: Any, b: Any, h: Any, i: Any, j: Any) -> Any:
        return s + slopes[h] * (j - i)

    def ours(label: str, call: Callable[..., Any], score_mod: Any = None) -> Case:
        steps = ((q, k[:, :n], v[:, :n]) for n in itertools.count(kv_len, grows))
        check = functools.partial(testing.assert_accurate, mask=mask, score_mod=score_mod)
        return Case(label, call, steps, check, VARIANT_US if score_mod else PLAIN_US)

    def heads_first(label: str, function: Callable[..., Any]) -> Case:
        case = ours(label, lambda q, k, v: function(q, k, v, is_causal=causal))
        return case._replace(
            arguments=(tuple(x.transpose(1, 2) for x in each) for each in case.arguments),
            check=lambda *tensors: case.check(*(x.transpose(1, 2) for x in tensors)),
        )

    theirs, flash = torch.nn.functional.scaled_dot_product_attention, fa_mlir.torch.flash_attn_func
    cudnn = heads_first("PyTorch on cuDNN", theirs)
    return [
        # cuDNN builds a plan for each new shape, which takes milliseconds.
        *([] if grows else [cudnn._replace(limit=None, backend=SDPBackend.CUDNN_ATTENTION)]),
        heads_first("PyTorch on FlashAttention", theirs)._replace(limit=None),
        heads_first("scaled_dot_product_attention", fa_mlir.torch.scaled_dot_product_attention),
        ours("flash_attn_func", lambda q, k, v: flash(q, k, v, causal=causal)),
        ours("attention", lambda q, k, v: fa_mlir.attention(q, k, v, mask=mask)),
        ours("Kernel, given its output", lambda q, k, v: kernel(q, k, v, out=out)),
        ours(
            "attention with a score_mod",
            lambda q, k, v: fa_mlir.attention(q, k, v, mask=mask, score_mod=alibi),
            alibi,
        ),
    ]


def cache_cases(batch: int, page_size: int | None) -> list[Case]:
    """Each call has other lengths than the last, on the device. A page table is a server's."""
    capacity, sequences = 2 * LENGTH, torch.arange(batch, device=DEVICE)
    _, *dense = make_inputs(1, capacity, batch)
    caches, table = dense, None
    if page_size:
        caches = [x.view(-1, page_size, HEADS, DEPTH) for x in dense]
        table = torch.arange(len(caches[0]), dtype=torch.int32, device=DEVICE).view(batch, -1)
        table = torch.nn.functional.pad(table, (0, (SERVED_LENGTH - capacity) // page_size))
    q, k, v = make_inputs(1, 1, batch)
    angles = torch.rand(capacity, DEPTH // 2, device=DEVICE) * 7
    cos, sin = angles.cos().bfloat16(), angles.sin().bfloat16()
    lengths = torch.randint(LENGTH // 2, LENGTH, (CALLS, batch), dtype=torch.int32, device=DEVICE)
    function, (k_cache, v_cache) = fa_mlir.torch.flash_attn_with_kvcache, caches

    def read(ends: Any) -> Any:
        return function(q, k_cache, v_cache, cache_seqlens=ends, block_table=table, causal=True)

    def check_read(out: Any, ends: Any) -> None:
        testing.assert_accurate(out, q, *dense, kv_lengths=ends)

    def append(ends: Any) -> Any:
        return function(q, k_cache, v_cache, k, v, cos, sin, ends, block_table=table, causal=True)

    def check_append(out: Any, ends: Any) -> None:
        def rotate(x: Any) -> Any:
            pairs = torch.view_as_complex(x.float().unflatten(-1, (-1, 2)))
            turns = torch.complex(cos[ends].float(), sin[ends].float())[:, None, None]
            return torch.view_as_real(pairs * turns).flatten(-2).bfloat16()

        for cache, new in zip(dense, (rotate(k), v), strict=True):
            torch.testing.assert_close(cache[sequences, ends], new[:, 0])
        testing.assert_accurate(out, rotate(q), *dense, kv_lengths=ends + 1)

    steps = [(each,) for each in lengths]
    return [
        # It shows how quick the host is meanwhile.
        attention_cases(1, LENGTH)[1],
        Case("flash_attn_with_kvcache", read, itertools.cycle(steps), check_read),
        Case("with append and rotary", append, itertools.cycle(steps), check_append, VARIANT_US),
    ]


def time_round(case: Case) -> float:
    """Returns the microseconds of a call."""
    call, batch = case.call, list(itertools.islice(case.arguments, CALLS))
    torch.cuda.synchronize()
    start = time.perf_counter()
    for arguments in batch:
        call(*arguments)
    return 1e6 * (time.perf_counter() - start) / CALLS


def compare_warm_calls(title: str, cases: list[Case]) -> None:
    """The cases take turns, and the median leaves out the rounds in which a plan is compiled."""
    samples: list[list[float]] = [[] for _ in cases]
    for _ in range(ROUNDS):
        for case, times in zip(cases, samples, strict=True):
            with sdpa_kernel(case.backend):
                times.append(time_round(case))
    print(f"{title:40}{'median':>8}{'least':>8}{'limit':>8}")
    for case, times in zip(cases, samples, strict=True):
        arguments = next(case.arguments)
        with sdpa_kernel(case.backend):
            case.check(case.call(*arguments), *arguments)
        median = statistics.median(times)
        limit = f"{case.limit:8}{'  missed' * (median > case.limit)}" if case.limit else ""
        print(f"  {case.label:38}{median:8.1f}{min(times):8.1f}{limit}", flush=True)


WARM_CALLS: dict[str, Callable[[], list[Case]]] = {
    "Prefill of 256": lambda: attention_cases(256, 256),
    f"Decode on {LENGTH}": lambda: attention_cases(1, LENGTH),
    "Decode on a cache that grows": lambda: attention_cases(1, LENGTH, grows=True),
    "Decode of 8 by lengths": lambda: cache_cases(8, None),
    "Decode of 8 on pages of 16": lambda: cache_cases(8, 16),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-calls", choices=("ours", "flex"), help=argparse.SUPPRESS)
    parser.add_argument("--warm-only", action="store_true", help="leave out the first calls")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    if options.first_calls:
        print(*first_calls(options.first_calls))
        return
    if torch.cuda.is_available():
        print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
        print("Warm calls, us on the host")
        for title, make_cases in WARM_CALLS.items():
            compare_warm_calls(title, make_cases())
        print()
    elif options.warm_only:
        parser.error("warm calls are measured on a GPU, and there is none")
    if not options.warm_only:
        compare_first_calls()


if __name__ == "__main__":
    main()
