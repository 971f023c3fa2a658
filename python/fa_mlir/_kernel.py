"""A compiled kernel, and how a call's arguments reach it."""

import functools
import os
from pathlib import Path
from typing import Any, Unpack

from fa_mlir import _arrays, _attention, _compiler, _dropout, _variant
from fa_mlir._arrays import Array
from fa_mlir._description import Description
from fa_mlir._dispatch import Arguments, Binding, Dispatcher, Given
from fa_mlir._errors import check_integer
from fa_mlir._operands import Inputs
from fa_mlir._program import Program, get_program
from fa_mlir._runtime import Emulator
from fa_mlir._storage import Storage
from fa_mlir._variant import VariantOptions
from fa_mlir._view import Gpu

# What a kernel keeps of the arguments of `compile`, for the calls that give none of their own.
KEPT = ("scale", *_variant.OPERANDS, *_variant.FUNCTIONS)


class _Options(Storage, VariantOptions, total=False):
    pass


class Kernel:
    """What `fa_mlir.compile` returns.

    It serves any batch, lengths and strides, with the head counts, depths, types and storage form
    that it was compiled for.
    """

    def __init__(
        self,
        description: Description,
        target: str,
        schedule: str | None,
        kept: Arguments,
        emulator: Emulator | None,
        tuning: str = "",
    ) -> None:
        self._program = get_program(description, target, schedule, tuning)
        self._description, self._kept, self._emulator = description, kept, emulator
        bind = functools.partial(_bind, description, self._program, emulator)
        self._dispatcher = Dispatcher(_attention.CALL_PARAMETERS, _attention.REQUIRED, bind)

    @property
    def target(self) -> str:
        """The target that the kernel was compiled for."""
        return self._program.target

    @property
    def report(self) -> str:
        """Each plan's schedule, registers, spills and shared memory, for people."""
        return self._program.compile_all_plans().report

    def ir(self, level: str = "description") -> str:
        """Returns the text at a level: description, algorithm, tile, threads, llvm or asm."""
        if level == "description":
            return self._description.to_mlir()
        if level not in _compiler.LEVELS:
            levels = ", ".join(("description", *_compiler.LEVELS))
            raise ValueError(f"'level' is {level!r}, but must be one of {levels}")
        return self._program.compile(level).output.decode()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the bundle, for `fa-run` or the C API. The file appears whole or not at all."""
        partial = Path(f"{os.fspath(path)}.{os.getpid()}.partial")
        try:
            partial.write_bytes(self._program.compile_all_plans().output)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def plan(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        out: Array | None = None,
        lse_out: Array | None = None,
        max_sms: int | None = None,
        **options: Unpack[_Options],
    ) -> str:
        """Returns the name of the plan that a call with these arguments runs."""
        return self._select(max_sms, q=q, k=k, v=v, out=out, lse_out=lse_out, **options)[0]

    def workspace_size(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        out: Array | None = None,
        lse_out: Array | None = None,
        max_sms: int | None = None,
        **options: Unpack[_Options],
    ) -> int:
        """Returns how many bytes of workspace a call with these arguments needs."""
        return self._select(max_sms, q=q, k=k, v=v, out=out, lse_out=lse_out, **options)[1]

    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        *,
        scale: float | None = None,
        out: Array | None = None,
        lse_out: Array | None = None,
        workspace: Array | None = None,
        stream: Any = None,
        max_sms: int | None = None,
        check: bool | None = None,
        **options: Unpack[_Options],
    ) -> Any:
        """Runs the kernel, allocating only the outputs and workspace that it is not given.

        Args:
            q: The queries.
            k: The keys.
            v: The values.
            scale: Replaces the scale that the kernel was compiled with, if it was given one.
            out: Where to write the result.
            lse_out: Where to write the LSE, if the kernel was compiled with `return_lse`.
            workspace: A uint8 array of at least `workspace_size` bytes, aligned to 16.
            stream: A CUDA or HIP stream, or its handle. By default, PyTorch's current stream.
            max_sms: The most multiprocessors that the call may occupy at once.
            check: As for `attention`.
            **options: The offsets, lengths and page table that the kernel was compiled with,
                and optionally `max_q_len` and `max_kv_len`. Any of `mask`, `score_mod`,
                `softcap`, `bias`, `alibi_slopes`, `sinks`, `dropout`, `seed` and the scales of Q,
                K and V replaces the one that the kernel was compiled with, and must have the same
                structure.

        Returns:
            The output, or with `return_lse` the output and the LSE.
        """
        arguments = {"q": q, "k": k, "v": v, "out": out, "lse_out": lse_out, "scale": scale}
        arguments["workspace"], arguments["check"] = workspace, check
        if options:
            arguments |= options
        handle = None if stream is None else _arrays.stream_handle(stream, q)
        filled = self._fill(arguments, handle)
        return self._dispatcher.launch(filled, _processor_limit(max_sms), handle)

    def _fill(self, arguments: dict[str, Any], stream: int | None = None) -> Arguments:
        for name, value in self._kept.items():
            if arguments.get(name) is None:
                arguments[name] = value
        if "dropout" in self._kept:
            _dropout.add_seed(arguments, stream)
        return arguments

    def _select(self, max_sms: int | None, **arguments: Any) -> tuple[str, int]:
        arguments["check"] = False
        if "dropout" in self._kept:
            arguments["seed"] = self._kept.get("seed", 0)
        return self._dispatcher.select(self._fill(arguments), _processor_limit(max_sms))

    def _numbers(self) -> dict[str, float]:
        """Returns the scalar arguments of the variant, by their names in the bundle."""
        kept = self._kept
        operands = {name: kept[name] for name in _variant.OPERANDS if name in kept}
        numbers = {name: float(x) for name, x in operands.items() if not _arrays.is_array(x)}
        captures = (
            each for name in _variant.FUNCTIONS if name in kept for each in kept[name].captures
        )
        for index, (_, value, _) in enumerate(captures):
            if not _arrays.is_array(value):
                numbers[f"capture{index}"] = value if isinstance(value, float) else int(value)
        return numbers

    def _prepare_all_plans(self, gpu: Gpu | None) -> None:
        self._program.compile_all_plans()
        if gpu is not None:
            self._program.load(gpu, None).load_kernels()


def _bind(
    description: Description, program: Program, emulator: Emulator | None, given: Given
) -> Binding:
    _check_options(description, given)
    _check_types(description, given)
    load = functools.partial(program.load, given["q"].gpu, emulator)
    return _attention.make_binding(description, load, given)


def _check_options(description: Description, given: Given) -> None:
    for name in sorted(dict(_variant.operand_types(given)).keys() - dict(description.operands)):
        raise ValueError(f"'{name}' needs a kernel that was compiled with it")
    for name, compiled in zip(
        _variant.FUNCTIONS, (description.mask, description.score), strict=True
    ):
        if name in given and compiled is None:
            raise ValueError(f"'{name}' needs a kernel that was compiled with one")
        if _variant.region(given, name) != compiled:
            raise ValueError(
                f"'{name}' differs from the one that the kernel was compiled with in more "
                "than its sizes, its captured numbers and the contents of its arrays"
            )
    if "scale" in given and not description.has_scale:
        raise ValueError("'scale' needs a kernel that was compiled with a scale")
    if "lse_out" in given and not description.has_lse:
        raise ValueError("'lse_out' needs a kernel that was compiled with return_lse=True")


def _check_types(description: Description, given: Given) -> None:
    inputs, indices = Inputs(given), dict(description.indices)
    for name in sorted(inputs.indices.keys() ^ indices.keys()):
        if name in given:
            raise ValueError(f"'{name}' needs a kernel that was compiled with it")
        raise ValueError(f"'{name}' must be given, as the kernel was compiled with it")
    inputs.check_types()
    tensors = {"q": description.q, "k": description.k, "v": description.v, **indices}
    expected = {name: each.dtype for name, each in tensors.items()} | dict(description.operands)
    found = {name: given[name].dtype for name in tensors} | dict(_variant.operand_types(given))
    for name, type_ in found.items():
        if type_ != expected[name]:
            raise TypeError(f"'{name}' is {type_}, but the kernel takes {expected[name]}")


def _processor_limit(max_sms: int | None) -> int:
    return 0 if max_sms is None else min(check_integer("max_sms", max_sms, 1), 2**31)
