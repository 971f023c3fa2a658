"""Compiled descriptions, shared by every call in the process."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from fa_mlir import _compiler, _metal, _runtime
from fa_mlir._append_description import Append
from fa_mlir._description import Combination, Description, Gradients, PartGradients
from fa_mlir._runtime import Bundle, Emulator, Executable
from fa_mlir._view import MPS, Gpu, describe_device

HOST_TARGET = "cpu"
VULKAN_TARGET = "vulkan"


class Program:
    """A description compiled for a target, and loaded on each device that has run it.

    Each plan is compiled at its first launch, unless `compile_all_plans` comes before that.
    """

    def __init__(
        self,
        description: Description | Gradients | Combination | PartGradients | Append,
        target: str,
        schedule: str | None,
        tuning: str = "",
    ) -> None:
        description.verify()
        self.description, self.target, self.schedule = description, target, schedule
        self._tuning = tuning
        self._compilation: _compiler.Compilation | None = None
        self._compiling = threading.Lock()
        self._bundle: Bundle | None = None
        # A GPU's kernels stay loaded, as a captured graph may hold them. Emulators are many (one
        # for each seed) and large.
        self._on_gpu = functools.cache(self._load_on_gpu)
        self._on_vulkan = functools.cache(Executable)
        self._on_host = functools.lru_cache(maxsize=4)(self._load_on_host)
        self.find_on_gpu = functools.cache(functools.partial(self.load, emulator=None))
        """Does what `load` does, without entering Python's interpreter."""

    def compile(self, emit: str) -> _compiler.Compilation:
        source = self.description.to_mlir()
        return _compiler.compile_text(source, self.target, self.schedule, emit, self._tuning)

    def compile_all_plans(self) -> _compiler.Compilation:
        with self._compiling:
            if self._compilation is None:
                self._compilation = self.compile("bundle")
                self._bundle = _runtime.read_bundle(self._compilation.output)
                self.find_on_gpu.cache_clear()
            return self._compilation

    def load(self, gpu: Gpu | None, emulator: Emulator | None) -> Executable:
        bundle = self._bundle or self._first_bundle()
        if gpu is not None:
            return self._on_gpu(bundle, gpu)
        if self.target == VULKAN_TARGET:
            return self._on_vulkan(bundle, _runtime.vulkan_device())
        return self._on_host(bundle, emulator)

    def _first_bundle(self) -> Bundle:
        # With a single kernel there is nothing to put off.
        if self.target == HOST_TARGET or isinstance(self.description, Combination | PartGradients):
            self.compile_all_plans()
        with self._compiling:
            if self._bundle is None:
                source = self.description.to_mlir()
                self._bundle = _compiler.compile_lazily(
                    source, self.target, self.schedule, self._tuning
                )
            return self._bundle

    def _load_on_gpu(self, bundle: Bundle, gpu: Gpu) -> Executable:
        if self.target in (HOST_TARGET, VULKAN_TARGET):
            raise ValueError(
                f"'target' is '{self.target}', but the arrays are on {describe_device(gpu)}"
            )
        device = _metal.mps_device(self.target) if gpu == MPS else _runtime.gpu_device(gpu)
        return Executable(bundle, device)

    def _load_on_host(self, bundle: Bundle, emulator: Emulator | None) -> Executable:
        if self.target == HOST_TARGET:
            return Executable(bundle, _runtime.host_device())
        device = _runtime.emulated_device(self.target, emulator or Emulator())
        return Executable(bundle, device)


get_program = functools.cache(Program)


def loader(
    program: tuple[Any, ...], gpu: Gpu | None, emulator: Emulator | None
) -> Callable[[], Executable]:
    """Returns the `load` of a binding, given the arguments of `get_program`."""
    if gpu is None:
        # Programs for the host are large, so only `get_program` keeps them.
        return lambda: get_program(*program).load(None, emulator)
    return functools.partial(get_program(*program).find_on_gpu, gpu)


def choose_target(target: str | None, gpu: Gpu | None) -> str:
    """Returns `target` if it exists, or the target of the arrays' device if it is None."""
    known = _compiler.targets()
    if target is not None:
        if target not in known:
            guess = _compiler.guess_target(target)
            advice = f"; use {guess}" if guess else ""
            raise ValueError(
                f"'target' is {target!r}, but must be one of {', '.join(known)}{advice}"
            )
        return target
    if gpu is None:
        return HOST_TARGET
    native = _metal.DEFAULT_TARGET if gpu == MPS else _runtime.gpu_device(gpu).target
    if native not in known:
        raise NotImplementedError(
            f"{describe_device(gpu)} is {native}, but the targets are {', '.join(known)}"
        )
    return native


def check_emulator(emulator: Emulator | None, target: str, gpu: Gpu | None) -> None:
    if emulator is None:
        return
    if not isinstance(emulator, Emulator):
        raise TypeError(f"'emulator' is a {type(emulator).__name__}, but must be an Emulator")
    if target == VULKAN_TARGET:
        raise ValueError(f"'emulator' cannot run '{target}', which runs on a Vulkan driver")
    if gpu is not None or target == HOST_TARGET:
        raise ValueError("'emulator' needs host arrays and a GPU target")
