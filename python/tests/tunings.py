"""Tuning files for the backward pass, as a user would write them by hand."""

import contextlib
import itertools
import json
import math
import os
import re
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import fa_mlir
from devices import select_meaning
from fa_mlir import _backward, _compiler

_TYPES = {"bfloat16": "bf16", "float16": "f16", "float32": "f32"}


def _pad(x):
    """Returns the depth of the copy that tiled kernels take, on a target that splits f32."""
    depth = x.shape[-1]
    return depth if depth % 8 == 0 else -(-depth // 16) * 16


class Backward:
    """The backward pass of one call, on host arrays."""

    def __init__(self, target, q, k, v, **options):
        with mock.patch.object(fa_mlir.Kernel, "_prepare_all_plans"):
            kernel = fa_mlir.compile(q, k, v, target=target, **select_meaning(options))
        self.target, self.source = target, _backward.describe(kernel._description).to_mlir()
        batch = len(options["q_offsets"]) - 1 if "q_offsets" in options else len(q)
        queries, keys = (x.shape[1] if x.ndim == 4 else math.ceil(len(x) / batch) for x in (q, k))
        self.sizes = {"batch": batch, "heads": q.shape[-2], "queries": queries, "keys": keys}
        self._problem = dict.fromkeys(("q", "kv"), _TYPES[np.dtype(q.dtype).name]) | {
            "pass": "backward",
            "depth": _pad(q),
            "value_depth": _pad(v),
            "group": q.shape[-2] // k.shape[-2],
            "queries": "dense" if q.ndim == 4 else "ragged",
            "splits": 0,
        }
        self._usual = self._compile("")

    def write(self, loops):
        """Returns a file that has `loops` for this call, whatever its variant and gradients."""
        classes = {
            "keys": ("dense", "ragged"),
            "mask": ("even", "triangular", "banded", "listed"),
            "scored": (False, True),
            "out": (self._problem["q"], "f32"),
        }
        case = {"target": self.target, "sizes": self.sizes, "best": {"loops": dict(loops)}}
        cases = [
            case | {"problem": self._problem | dict(zip(classes, values, strict=True))}
            for values in itertools.product(*classes.values())
        ]
        return json.dumps({"format": "fa-tuning", "version": 1, "cases": cases})

    def find_schedules(self):
        """Returns the name and the schedule of each default kernel that sums a gradient."""
        kernel = r"gpu\.func @\w+_(dq|dk|dv|dkv|dqkv)(?:_\d+)?\(.*(#fa\.schedule<[^>]*>)"
        return [each for each in re.findall(kernel, self._usual) if "naive" not in each[1]]

    def takes(self, loops):
        """Returns whether the compiler adds a plan for `loops`."""
        try:
            tuned = self._compile(self.write(loops))
        except fa_mlir.CompileError as error:
            if "expected a tiled #fa.schedule" not in str(error):
                raise
            return False
        return tuned.count("fa.plan") > self._usual.count("fa.plan")

    def _compile(self, tuning):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of choices that are left out.
            compiled = _compiler.compile_text(self.source, self.target, None, "algorithm", tuning)
        return compiled.output.decode()


@contextlib.contextmanager
def use(text):
    """Names a file with `text` in the environment."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tuning.json")
        path.write_text(text)
        with mock.patch.dict(os.environ, FA_MLIR_TUNING=str(path)):
            yield
