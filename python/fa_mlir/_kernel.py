"""A compiled kernel, and how a call's arguments reach it."""

import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

from fa_mlir import _arrays, _compiler, _replay, _runtime
from fa_mlir._arrays import Array
from fa_mlir._description import Description
from fa_mlir._errors import check_integer, warn_of_performance
from fa_mlir._library import Call, PlanInfo
from fa_mlir._operands import Inputs, Output, check_device, lse_shape, note_writes
from fa_mlir._program import get_program
from fa_mlir._runtime import Emulator, Executable
from fa_mlir._storage import Storage
from fa_mlir._variant import OPTIONS, Variant, VariantOptions, check_number
from fa_mlir._view import DTYPES, MPS, Gpu, View


class _Options(Storage, VariantOptions, total=False):
    pass


def _attach_workspace(call: Call, workspace: View, q: View) -> None:
    check_device("workspace", workspace, q)
    if workspace.dtype != "ui8":
        raise TypeError(f"'workspace' is {workspace.dtype}, but must be uint8")
    size = math.prod(workspace.shape) * DTYPES[workspace.dtype].size
    if len(workspace.shape) != 1 or (size > 1 and workspace.strides[0] != 1):
        raise ValueError("'workspace' must be one-dimensional and contiguous")
    call.workspace, call.workspace_bytes, call.scratch = workspace.address, size, workspace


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
        scale: float | None,
        variant: Variant,
        emulator: Emulator | None,
        tuning: str = "",
    ) -> None:
        self._program = get_program(description, target, schedule, tuning)
        self._description, self._scale, self._emulator = description, scale, emulator
        self._variant = variant
        self._index_types = {name: type_.dtype for name, type_ in description.indices}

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
        name: bytes = self._select(self._inputs(q, k, v, options, 0), out, lse_out, max_sms).name
        return name.decode()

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
        plan = self._select(self._inputs(q, k, v, options, 0), out, lse_out, max_sms)
        return int(plan.workspace_bytes)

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
                `softcap`, `bias`, `alibi_slopes`, `sinks` and the scales of Q, K and V replaces
                the one that the kernel was compiled with, and must have the same structure.

        Returns:
            The output, or with `return_lse` the output and the LSE.
        """
        handle = None if stream is None else _arrays.stream_handle(stream, q)
        buffers = {"out": out, "lse_out": lse_out, "workspace": workspace}
        return self._replayed(q, k, v, scale, max_sms, check, stream=handle, **buffers, **options)

    @functools.cached_property
    def _replayed(self) -> Callable[..., Any]:
        return _replay.replayed(self._call)

    def _call(
        self,
        q: Array,
        k: Array,
        v: Array,
        scale: float | None,
        max_sms: int | None,
        check: bool | None,
        *,
        stream: int | None,
        out: Array | None,
        lse_out: Array | None,
        workspace: Array | None,
        **options: Unpack[_Options],
    ) -> Any:
        handle = _arrays.stream_handle(stream, q)
        inputs = self._inputs(q, k, v, options, handle)
        return self._run(inputs, handle, scale, out, lse_out, workspace, max_sms, check)

    def _inputs(self, q: Array, k: Array, v: Array, options: _Options, stream: int) -> Inputs:
        if not options or options.keys().isdisjoint(OPTIONS):
            return Inputs(q, k, v, options, self._variant, stream)
        storage = {name: value for name, value in options.items() if name not in OPTIONS}
        given: dict[str, Any] = dict(options)
        variant = self._variant.replaced_by(Variant.of(*map(given.get, OPTIONS)))
        return Inputs(q, k, v, storage, variant, stream)

    def _run(
        self,
        inputs: Inputs,
        stream: int,
        scale: float | None = None,
        out: Array | None = None,
        lse_out: Array | None = None,
        workspace: Array | None = None,
        max_sms: int | None = None,
        check: bool | None = None,
    ) -> Any:
        q = inputs.q
        self._check_inputs(inputs)
        checks_entries = check or (check is None and q.gpu is None)
        if checks_entries:
            inputs.check_entries()
        executable = self._executable(q.gpu)
        outputs = [output.allocate(q, stream) for output in self._outputs(inputs, out, lse_out)]
        views = self._arguments(inputs, outputs, scale, stream)
        call = _runtime.make_call(views, stream, _processor_limit(max_sms))
        if workspace is None and (size := executable.select(call).workspace_bytes):
            workspace = _arrays.empty("workspace", q, (size,), "ui8", stream)
        if workspace is not None:
            scratch = _arrays.view("workspace", workspace, stream, written=True)
            _attach_workspace(call, scratch, q)
        try:
            warning = executable.launch(call).warning
        except ValueError as error:
            captures = inputs.extras[len(inputs.variant.operands) :]
            names = {f"capture{n}": each.name for n, each in enumerate(captures)}
            raise _runtime.renamed(error, names) from None
        note_writes(out, lse_out)
        if warning:
            warn_of_performance(warning.decode())
        # Metal binds tensors, where the other devices take addresses.
        is_repeatable = q.gpu != MPS and not (checks_entries and inputs.indices)
        _replay.note(_replay.Launch(executable, views, call) if is_repeatable else None)
        return tuple(output.array for output in outputs) if outputs[1:] else outputs[0].array

    def _select(
        self, inputs: Inputs, out: Array | None, lse_out: Array | None, max_sms: int | None
    ) -> PlanInfo:
        self._check_inputs(inputs)
        views = self._arguments(inputs, self._outputs(inputs, out, lse_out), None, 0)
        call = _runtime.make_call(views, 0, _processor_limit(max_sms))
        return self._executable(inputs.q.gpu).select(call)

    def _numbers(self) -> dict[str, float]:
        """Returns the scalar arguments of the variant, by their names in the bundle."""
        names = [
            *self._variant.operands,
            *(f"capture{n}" for n in range(len(self._description.capture_types))),
        ]
        named = zip(names, self._variant.bind(0), strict=True)
        return {name: _runtime.scalar_value(each.view) for name, each in named if each.is_number}

    def _prepare_all_plans(self, gpu: Gpu | None) -> None:
        self._program.compile_all_plans()
        if gpu is not None:
            self._executable(gpu).load_kernels()

    def _executable(self, gpu: Gpu | None) -> Executable:
        return self._program.load(gpu, self._emulator)

    def _check_inputs(self, inputs: Inputs) -> None:
        if inputs.indices.keys() != self._index_types.keys():
            name = min(inputs.indices.keys() ^ self._index_types.keys())
            if name in inputs.indices:
                raise ValueError(f"'{name}' needs a kernel that was compiled with it")
            raise ValueError(f"'{name}' must be given, as the kernel was compiled with it")
        q_type, kv_type = self._description.q.dtype, self._description.k.dtype
        for name, view in (
            ("q", inputs.q),
            ("k", inputs.k),
            ("v", inputs.v),
            *inputs.indices.items(),
        ):
            dtype = q_type if name == "q" else self._index_types.get(name, kv_type)
            if view.dtype != dtype:
                raise TypeError(f"'{name}' is {view.dtype}, but the kernel takes {dtype}")
        if inputs.operand_types != self._description.operands:
            name, given = min(set(inputs.operand_types) - set(self._description.operands))
            expected = dict(self._description.operands)[name]
            raise TypeError(f"'{name}' is {given}, but the kernel takes {expected}")
        inputs.check_shapes()

    def _outputs(self, inputs: Inputs, out: Array | None, lse_out: Array | None) -> list[Output]:
        description = self._description
        shape = (*inputs.q.shape[:-1], inputs.v.shape[-1])
        outputs = [Output("out", out, shape, description.out_dtype)]
        if description.has_lse:
            outputs.append(Output("lse_out", lse_out, lse_shape(shape), "f32"))
        elif lse_out is not None:
            raise ValueError("'lse_out' needs a kernel that was compiled with return_lse=True")
        return outputs

    def _arguments(
        self, inputs: Inputs, outputs: list[Output], scale: float | None, stream: int
    ) -> list[View]:
        views = [inputs.q, inputs.k, inputs.v]
        views += [output.view(inputs.q, stream) for output in outputs]
        if scale is None:
            scale = self._scale
        elif self._scale is None:
            raise ValueError("'scale' needs a kernel that was compiled with a scale")
        else:
            check_number("scale", scale)
        if scale is not None:
            views.append(_runtime.scalar(float(scale)))
        views += inputs.indices.values()
        return views + [extra.view for extra in inputs.extras] if inputs.extras else views


def _processor_limit(max_sms: int | None) -> int:
    return 0 if max_sms is None else min(check_integer("max_sms", max_sms, 1), 2**31)
