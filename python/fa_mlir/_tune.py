"""The tuner, as `fa-tune` runs it."""

import ctypes
import os
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from fa_mlir import _backward, _compiler
from fa_mlir._errors import check_integer
from fa_mlir._kernel import Kernel
from fa_mlir._library import Report, TuneOptions, check, library

_SIZES = ("batch", "q_len", "kv_len", "page_size")


def _print(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def _count(name: str, count: object) -> int:
    return check_integer(name, count, 1, 2**31 - 1)


def _spell(shape: Mapping[str, int], numbers: Mapping[str, float]) -> bytes:
    if not isinstance(shape, Mapping) or not shape or shape.keys() - _SIZES:
        raise ValueError(f"'shapes' has {shape!r}, but each maps some of {', '.join(_SIZES)}")
    sizes = {name.replace("_", "-"): _count(name, size) for name, size in shape.items()}
    items = [*sizes.items(), *numbers.items()]
    return ",".join(f"{name}={value}" for name, value in items).encode()


def tune(
    kernel: Kernel,
    shapes: Iterable[Mapping[str, int]],
    path: str | os.PathLike[str],
    *,
    backward: bool = False,
    budget: int = 100,
    jobs: int | None = None,
    progress: Callable[[str], object] | None = _print,
) -> None:
    """Measures schedules on the first GPU, and writes the best to a tuning file.

    Args:
        kernel: Gives the description, the target, and numbers such as the size of a window. The
            arrays are drawn at random.
        shapes: Each has any of `batch`, `q_len`, `kv_len` and `page_size`.
        path: The file, for `compile(tuning=)` or `FA_MLIR_TUNING`. It is rewritten after each
            trial, and what it holds already is kept and not measured again.
        backward: Whether to tune the kernel's backward pass instead of its forward pass. That
            reads the file that `FA_MLIR_TUNING` names.
        budget: The most trials for a shape.
        jobs: How many kernels compile at once. By default one for each core.
        progress: Takes each line of progress, on another thread.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"'kernel' is a {type(kernel).__name__}, but must come from compile")
    budget = _count("budget", budget)
    jobs = 0 if jobs is None else _count("jobs", jobs)
    texts = [_spell(shape, kernel._numbers()) for shape in shapes]  # noqa: SLF001
    if not texts:
        raise ValueError("'shapes' is empty")
    stopped, raised = threading.Event(), list[BaseException]()

    def report(line: bytes) -> bool:
        try:
            if progress:
                progress(line.decode(errors="replace"))
        except BaseException as error:  # ctypes would print it, and go on.
            raised.append(error)
        return not (raised or stopped.is_set())

    source = _backward.describe(kernel._description).to_mlir() if backward else kernel.ir()  # noqa: SLF001
    options = TuneOptions(
        _compiler.Job.of(source, kernel.target, None, "bundle").options,
        (ctypes.c_char_p * (len(texts) + 1))(*texts),
        os.fsencode(path),
        budget,
        jobs,
        Report(report),
    )
    # This thread stays free to take a Ctrl-C.
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(lambda: check(library().faInternalTune(source.encode(), options))).result()
        finally:
            stopped.set()
            if raised:
                raise raised[0] from None
