"""A seeded case: a description, a valid schedule and hard inputs, which shrinks if it fails.

pytest python/tests/test_differential.py -m "not gpu" --seeds=0:400 -n auto
"""

import dataclasses
import math
import re
import warnings
from unittest import mock

import numpy as np

import devices
import fa_mlir
from batches import KEY_FORMS, QUERY_FORMS, quantise, sequences, store
from draws import Draw
from fa_mlir import testing

PLANS = (*devices.FAST_PLANS, "naive", "linalg", "empty")

# The values that a field may change to. Those that trade accuracy for speed stay as proposed.
_COUNTS = {
    "queries": (16, 32, 64, 128, 192, 256),
    "keys": (16, 32, 48, 64, 96, 128, 176, 256),
    "groups": (1, 2, 3, 4),
    "heads": (1, 2, 3, 4),
    "slices": (1, 2, 4, 8),
    "residents": (1, 2, 3),
    "stages": (1, 2, 3, 4),
    "query_stages": (1, 2),
    "converted_stages": (1, 2),
    "score_stages": (1, 2),
    "prefetch": (0, 1, 4),
    "staging": (0, 32, 64, 128),
    "order": ("linear", "folded", "hardware"),
    "reduce": ("none", "cluster", "workspace"),
}
_SWITCHES = (
    "query_in_registers producer correction overlap turns late_rescale late_weights speculate"
)
_FIELDS = _COUNTS | dict.fromkeys(_SWITCHES.split(), ("true", "false"))


class _Choices(Draw):
    """Makes the same choices whatever the sizes of the arrays that it draws between them."""

    def __init__(self, seed):
        super().__init__(seed)
        self._choices = Draw([seed, 1])
        self.one_of, self.chance = self._choices.one_of, self._choices.chance


def _harden(kind, q, k, v):
    if kind == "peaked":
        q *= 8
    elif kind == "outliers":
        k[3::37] *= 12
        v[5::29] *= 100
    elif kind == "rising":
        q[..., 0] = math.sqrt(q.shape[-1])
        k[..., 0] = np.linspace(0, 40, len(k))[:, None]


@dataclasses.dataclass(frozen=True)
class Case:
    seed: int
    q_lens: tuple
    kv_lens: tuple
    q_form: str
    kv_form: str
    page_size: int
    group: int
    kv_heads: int
    depth: int
    dtype: str
    in_fp8: str
    hardness: str
    splits: int | None
    max_sms: int | None
    without: tuple = ()
    """The options of the seed's variant that are left out."""
    schedule: str | None = None

    @classmethod
    def draw(cls, seed, device):
        draw = Draw([seed, 2])
        one_of, rng = draw.one_of, draw.rng
        q_form, kv_form, count = one_of(*QUERY_FORMS), one_of(*KEY_FORMS), one_of(1, 1, 2, 4)

        def lengths(form, most):
            longest = int(rng.integers(1, most + 1))
            others = (
                longest if form == "dense" else rng.integers(longest) for _ in range(1, count)
            )
            return longest, *map(int, others)

        in_fp8 = one_of("", "", "", "", "kv", "qkv")
        case = cls(
            seed=seed,
            q_lens=lengths(q_form, one_of(1, 4, 40, 300)),
            kv_lens=lengths(kv_form, one_of(30, 200, 700)),
            q_form=q_form,
            kv_form=kv_form,
            page_size=one_of(1, 7, 16, 64),
            group=one_of(1, 2, 3, 4),
            kv_heads=one_of(1, 2),
            depth=one_of(64, 64, 128, 128, 32, 80, 256, *(() if in_fp8 else (24, 136))),
            dtype=one_of("bfloat16", "float16"),
            in_fp8=in_fp8,
            # FP8 has too few bits for such scores.
            hardness="" if in_fp8 else one_of("", "peaked", "outliers", "rising"),
            splits=one_of(None, None, None, 2, 3, 7),
            max_sms=one_of(None, 2),
        )
        if device.target == "cpu" or draw.chance(0.15):
            return case
        return case._with_random_schedule(draw, device)

    def check(self, device):
        operands, options = self._arguments(device.upload)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of spills, and of the naive kernel.
            out, lse = device.run(
                *operands, **options, plan=PLANS, seed=self.seed, max_sms=self.max_sms
            )
        del options["schedule"], options["splits"]
        accuracy = testing.Checker(*operands, **options).measure(out, lse)
        # Under a rescale threshold a row's largest weight is rounded, where the yardstick's is
        # exact. That is one error for a whole peaked row, so few rows do not average it out.
        if sum(self.q_lens) * self.group * self.kv_heads < 16:
            accuracy = dataclasses.replace(accuracy, rms_limit=2 * accuracy.rms_limit)
        # Tensor cores sum FP8 products with few bits, which docs/performance.md measures.
        if "q" in self.in_fp8:
            accuracy = dataclasses.replace(accuracy, lse=accuracy.lse / 1.5)
        assert accuracy.ok, f"outside the accuracy rule: {accuracy}"

    def shrink(self, fails):
        """Returns a case for which `fails` holds too, and for none that is one step simpler."""
        case = self
        while simpler := next(filter(fails, case._simplifications()), None):
            case = simpler
        return case

    def _arguments(self, upload):
        heads = self.group * self.kv_heads
        sizes = {"heads": heads, "kv_heads": self.kv_heads, "depth": self.depth}
        batch = sequences(self.q_lens, self.kv_lens, seed=self.seed, dtype=self.dtype, **sizes)
        for sequence in batch:
            _harden(self.hardness, *sequence)
        stored = store(batch, self.q_form, self.kv_form, page_size=self.page_size)
        operands, scales = quantise(self.in_fp8, *stored.operands)
        shape = len(batch), heads, max(self.q_lens), max(self.kv_lens)
        variant = _Choices(self.seed).variant(upload, shape)
        options = {name: value for name, value in variant.items() if name not in self.without}
        options |= {"schedule": self.schedule, "splits": self.splits}
        return operands, stored.indices | scales | options

    def _find_schedules(self, target):
        """Returns the tiled schedules of the case's plans, or none if the target refuses it."""
        operands, options = self._arguments(np.asarray)
        try:
            with mock.patch.object(fa_mlir.Kernel, "_prepare_all_plans"):
                text = fa_mlir.compile(*operands, **options, target=target).ir("algorithm")
        except fa_mlir.CompileError:
            return []
        found = dict.fromkeys(re.findall(r"#fa\.schedule<[^>]*>", text))
        return [each for each in found if "naive" not in each and "shared_values" not in each]

    def _with_random_schedule(self, draw, device):
        """Walks from a schedule that the target proposes, by steps that its verifier accepts."""
        proposed = [each for each in self._find_schedules(device.target) if device.takes(each)]
        if not proposed:
            return self
        case = dataclasses.replace(self, schedule=draw.one_of(*proposed))
        for _ in range(draw.one_of(3, 8, 16)):
            fields = dict(re.findall(r"(\w+) = (\w+)", case.schedule))
            name = draw.one_of(*_FIELDS)
            value = draw.one_of(*_FIELDS[name])
            if name == "groups":
                fields["queries"] = int(fields["queries"]) // int(fields["groups"]) * value
            changed = dataclasses.replace(case, schedule=devices.schedule(**fields | {name: value}))
            if changed._find_schedules(device.target):
                case = changed
        return case

    def _simplifications(self):
        changes = [{"without": (*self.without, name)} for name in self._arguments(np.asarray)[1]]
        changes = [each for each in changes if each["without"][-1] in _VARIANT]
        changes += [
            {"q_lens": self.q_lens[:1], "kv_lens": self.kv_lens[:1]},
            {
                "q_lens": self.q_lens[:-1] or self.q_lens,
                "kv_lens": self.kv_lens[:-1] or self.kv_lens,
            },
            *({name: value} for name, value in _SIMPLEST.items()),
        ]
        if len(self.q_lens) == 1:
            changes += [{"q_form": "dense"}, {"kv_form": "dense"}]
        for name in ("q_lens", "kv_lens"):
            lengths = getattr(self, name)
            for most in (max(lengths) // 2, max(lengths) * 7 // 8):
                changes.append({name: tuple(min(length, max(most, 1)) for length in lengths)})
        if self.schedule:
            parts = re.findall(r"\w+ = \w+", self.schedule)
            for optional in parts[3:]:
                rest = ", ".join(part for part in parts if part != optional)
                changes.append({"schedule": f"#fa.schedule<{rest}>"})
        cases = (dataclasses.replace(self, **change) for change in changes)
        return (case for case in cases if case != self)


_VARIANT = ("mask", "score_mod", "align", "scale", "softcap", "bias", "alibi_slopes", "sinks")
_SIMPLEST = {
    "schedule": None,
    "splits": None,
    "max_sms": None,
    "hardness": "",
    "in_fp8": "",
    "kv_heads": 1,
    "group": 1,
    "depth": 64,
    "page_size": 16,
}
