"""A seeded case: a description, a valid schedule and hard inputs, which shrinks if it fails.

pytest python/tests/test_differential.py -m "not gpu" --seeds=0:400 -n auto
"""

import contextlib
import dataclasses
import math
import re
import warnings
from unittest import mock

import ml_dtypes
import numpy as np

import devices
import fa_mlir
import tunings
from batches import KEY_FORMS, QUERY_FORMS, give_away_hidden_pages, quantise, sequences, store
from draws import Draw
from fa_mlir import testing
from fa_mlir._operands import lse_shape
from fa_mlir._variant import read_score

PLANS = (*devices.FAST_PLANS, "naive", "linalg", "empty")
_HARD = ("", "", "peaked", "outliers", "rising", "huge inputs", "huge scale", "lowest bias")
# FP8 has too few bits for the scores of the others.
_HARD_FOR_FP8 = ("", "", "", "huge scale", "lowest bias", "faint tail")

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
    "order": ("linear", "folded", "hardware", "balanced", "drawn"),
    "reduce": ("none", "cluster", "workspace"),
}
_SWITCHES = (
    "query_in_registers producer correction overlap turns late_rescale late_weights speculate "
    "abreast"
)
# What must change along with a field.
_IMPLIED = {
    ("order", "balanced"): {"reduce": "workspace", "prefetch": 0},
    ("abreast", "true"): {"overlap": False, "staging": 0, "slices": 1, "bands": 1},
}
# At this depth V is the first columns of K.
_LATENT, _LATENT_VALUES = 576, 512
_FIELDS = _COUNTS | dict.fromkeys(_SWITCHES.split(), ("true", "false"))

# Those that a loop of the backward pass may change.
_LOOP_FIELDS = (
    "queries keys groups residents stages query_stages score_stages overlap turns staging order"
)


def _change(schedule, draw, names):
    """Returns `schedule` with another value for one of those fields."""
    fields = dict(re.findall(r"(\w+) = ([\w.]+)", schedule))
    name = draw.one_of(*names)
    value = draw.one_of(*_FIELDS[name])
    if name == "groups":
        fields["queries"] = int(fields["queries"]) // int(fields["groups"]) * value
    return devices.schedule(**fields | {name: value} | _IMPLIED.get((name, value), {}))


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
    elif kind in ("huge inputs", "huge scale"):
        # Such products are exact, so many keys tie and no rounding picks among them.
        for x in (q, k):
            x[:] = np.sign(x) * (abs(x) > 1) * (7088 if kind == "huge inputs" else 1)
    elif kind == "faint tail":
        q[..., 1:], q[..., 0], k[..., 0] = q[..., 1:] / 8, math.sqrt(q.shape[-1]), 0
        v += 2
        k[:1, :, 0], v[:1] = 14, 0


def _fit_variant(kind, variant, seed):
    """Returns the options that make scores hard, and those of `variant` that leave them so."""
    kept = {name: variant[name] for name in variant.keys() & {"mask", "align", "sinks"}}
    return {
        "huge inputs": kept,
        "huge scale": kept | {"scale": (1e9, 3e4, -7e6)[seed % 3]},
        "lowest bias": kept | {"bias": np.full(1, np.finfo(np.float32).min)},
        "faint tail": {},
    }.get(kind, variant)


def _allow_for_the_threshold(accuracy, expected, dtype):
    """Adds the rounding of one row's largest weight to the limit of the RMS error.

    That weight is 1 in the yardstick, and so exact. Under a rescale threshold it is any number, and
    rounding it moves its whole row by up to half an epsilon. Over many rows that averages out
    within the limit; over a few it need not. It is independent of the other errors.
    """
    squares = (expected**2).mean(-1)
    worst = float(ml_dtypes.finfo(dtype).eps) / 2 * math.sqrt(squares.max() / squares.size)
    return dataclasses.replace(accuracy, rms_limit=math.hypot(accuracy.rms_limit, worst))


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
    batch_invariant: bool
    max_sms: int | None
    with_lse: bool = True
    before_append: bool = False
    """Whether the lengths are those from before an append, if they can be."""
    dropout: float = 0
    stats: bool = False
    misaligned: str = ""
    """Those of Q, K and V whose rows are."""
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
            depth=one_of(64, 64, 128, 128, 32, 80, 256, _LATENT, *(() if in_fp8 else (24, 136))),
            dtype=one_of("bfloat16", "float16"),
            in_fp8=in_fp8,
            hardness=one_of(*(_HARD_FOR_FP8 if in_fp8 else _HARD)),
            splits=one_of(None, None, None, 2, 3, 7),
            batch_invariant=draw.chance(0.15),
            max_sms=one_of(None, 2),
            with_lse=draw.chance(0.4 if in_fp8 == "qkv" else 0.9),
            before_append=Draw([seed, 3]).chance(0.3),
        )
        if not in_fp8:
            training = Draw([seed, 5])
            dropout, stats = training.one_of(0, 0, 0, 0.1, 0.6), training.chance(0.25)
            case = dataclasses.replace(case, dropout=dropout, stats=stats and case.with_lse)
        case = case._with_copies(Draw([seed, 7]))
        if case.hardness == "faint tail":
            q_lens = (min(case.q_lens[0], 40),)
            case = dataclasses.replace(case, q_lens=q_lens, kv_lens=(16384,), kv_heads=1)
        if case.max_sms and case.splits:  # A cluster needs room for all of its blocks.
            case = dataclasses.replace(case, max_sms=case.splits)
        if device.target == "cpu" or draw.chance(0.15):
            return case
        return case._with_random_schedule(draw, device)

    def _with_copies(self, draw):
        """Returns the case, at times with tensors that tiled kernels cannot take as they are."""
        changes = {"misaligned": draw.one_of(*[""] * 12, "q", "kv", "qkv")}
        if draw.chance(0.15):
            changes["depth"] = draw.one_of(1, 7, 20, 52, 72, 100)
        if not self.in_fp8 and draw.chance(0.15):
            changes["dtype"] = "float32"
        return dataclasses.replace(self, **changes)

    def check(self, device):
        operands, options = self._arguments(device.upload)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of spills, and of the naive kernel.
            launch = {"seed": self.seed, "max_sms": self.max_sms, "with_lse": self.with_lse}
            out, lse = device.run(*operands, **options, **launch, stats=self.stats, plan=PLANS)
        options = devices.select_meaning(options)
        accuracy = testing.Checker(*operands, **options).measure(out, lse)
        if sum(self.q_lens) * self.group * self.kv_heads < 16:
            expected, _ = testing.reference(*operands, **options)
            accuracy = _allow_for_the_threshold(accuracy, expected, operands[0].dtype)
        assert accuracy.ok, f"outside the accuracy rule: {accuracy}"

    def by_default(self):
        """Returns the case with the schedules that the target proposes."""
        return dataclasses.replace(self, schedule=None)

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
        operands = [
            devices.misalign(x) if name in self.misaligned else x
            for name, x in zip("qkv", operands, strict=True)
        ]
        if self.depth == _LATENT:
            operands = *operands[:2], operands[1][..., :_LATENT_VALUES]
            scales |= {"v_scale": scales["k_scale"]} if scales else {}
        shape = len(batch), heads, max(self.q_lens), max(self.kv_lens)
        variant = _fit_variant(self.hardness, _Choices(self.seed).variant(upload, shape), self.seed)
        options = {name: value for name, value in variant.items() if name not in self.without}
        if self.kv_form == "paged" and "mask" in options:
            align = options.get("align", "bottom_right")
            give_away_hidden_pages(stored._replace(operands=operands), options["mask"], align)
        options |= {"schedule": self.schedule, "splits": self.splits}
        options["batch_invariant"] = self.batch_invariant
        if self.dropout:
            options |= {"dropout": self.dropout, "dropout_seed": self.seed * 3**30}
        before = np.subtract(self.kv_lens, self.q_lens)
        is_padding = np.equal(self.kv_lens, 0)
        if (
            self.before_append
            and "kv_lengths" in stored.indices
            and all(is_padding | (before >= 0))
        ):
            before = np.where(is_padding, -1, before).astype(np.int32)
            options |= {"kv_lengths": before, "lengths_before_append": True}
        return operands, stored.indices | scales | options

    def _find_schedules(self, target):
        """Returns the tiled schedules of the case's plans, or none if the target refuses it."""
        operands, options = self._arguments(np.asarray)
        try:
            with mock.patch.object(fa_mlir.Kernel, "_prepare_all_plans"):
                options.pop("dropout_seed", None)
                options |= {"target": target}
                options["return_stats" if self.stats else "return_lse"] = self.with_lse
                text = fa_mlir.compile(*operands, **options).ir("algorithm")
        except fa_mlir.CompileError:
            return []
        is_view = self.depth == _LATENT
        found = dict.fromkeys(re.findall(r"#fa\.schedule<[^>]*>", text))
        return [
            each
            for each in found
            if "naive" not in each and (is_view or "shared_values" not in each)
        ]

    def _with_random_schedule(self, draw, device):
        """Walks from a schedule that the target proposes, by steps that its verifier accepts."""
        proposed = [each for each in self._find_schedules(device.target) if device.takes(each)]
        if not proposed:
            return self
        case = dataclasses.replace(self, schedule=draw.one_of(*proposed))
        # No default opens lavapipe's matrices.
        if Draw([self.seed, 11]).chance(0.5):
            opened = case.schedule.replace("mma_rows = 8,", "mma_rows = 8, open_matrices = true,")
            case = dataclasses.replace(case, schedule=opened)
        for _ in range(draw.one_of(3, 8, 16)):
            changed = dataclasses.replace(case, schedule=_change(case.schedule, draw, _FIELDS))
            if changed._find_schedules(device.target):
                case = changed
        if draw.chance(0.3):
            lower = re.sub(r"(?<=threshold = )\d+", lambda t: f"{int(t[0]) - 0.25}", case.schedule)
            case = dataclasses.replace(case, schedule=lower)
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
            parts = re.findall(r"\w+ = [\w.]+", self.schedule)
            for optional in parts[3:]:
                rest = ", ".join(part for part in parts if part != optional)
                changes.append({"schedule": f"#fa.schedule<{rest}>"})
        cases = (dataclasses.replace(self, **change) for change in changes)
        return (case for case in cases if case != self)


@dataclasses.dataclass(frozen=True)
class GradientCase(Case):
    """The same for the backward pass, which has no pages or FP8."""

    loops: tuple = ()
    """The names and schedules that a tuning file gives."""

    @classmethod
    def draw(cls, seed, device):
        case = super().draw(seed, devices.Cpu())
        # A relay takes bf16, and queries that fill half of its tiles.
        if Draw([seed, 5]).chance(0.3) and max(case.kv_lens) < 1000:
            longer = tuple(length + 130 for length in case.q_lens)
            case = dataclasses.replace(case, dtype=devices.BF16, q_lens=longer)
        case = dataclasses.replace(
            case,
            kv_form=case.kv_form.replace("paged", "padded"),
            depth=192 if case.depth == _LATENT else case.depth,
            in_fp8="",
        )
        draw = Draw([seed, 6])
        if device.target == "cpu" or draw.chance(0.5):
            return case
        return dataclasses.replace(case, loops=case._draw_loops(draw, device))

    def check(self, device):
        with contextlib.ExitStack() as stack:
            if self.loops:
                stack.enter_context(tunings.use(self._describe(device).write(self.loops)))
            self._check_gradients(device)

    def by_default(self):
        return dataclasses.replace(self, loops=())

    def _describe(self, device):
        operands, options = self._arguments(np.asarray)
        return tunings.Backward(device.target, *operands, **options)

    def _draw_loops(self, draw, device):
        """Walks from the default loops of any plan, by steps that the compiler accepts."""
        backward = self._describe(device)
        usual = {name: text for name, text in backward.find_schedules() if device.takes(text)}
        plans = ("dqkv",), ("dq", "dkv"), ("dq", "dkv_apart"), ("dq", "dk", "dv")
        starts = ({name: usual.get(name, usual.get("dkv")) for name in plan} for plan in plans)
        starts = [loops for loops in starts if all(loops.values()) and backward.takes(loops)]
        if not starts:
            return ()
        loops = draw.one_of(*starts)
        for _ in range(draw.one_of(3, 8, 16)):
            name = draw.one_of(*loops)
            changed = loops | {name: _change(loops[name], draw, _LOOP_FIELDS.split())}
            if backward.takes(changed):
                loops = changed
        return tuple(loops.items())

    def _simplifications(self):
        if self.loops:
            yield self.by_default()
        yield from super()._simplifications()

    def _check_gradients(self, device):
        (q, k, v), options = self._arguments(device.upload)
        del options["schedule"], options["splits"], options["batch_invariant"]
        draw = Draw([self.seed, 4])
        # As under loss scaling, or with none.
        d_out = draw.normal(*q.shape) * draw.one_of(1, 1, 64, 1 / 64) + 0 * q.astype(np.float32)
        d_lse = draw.normal(*lse_shape(q.shape)) if draw.chance(0.3) else None
        variables = [options.get(name) for name in ("bias", "alibi_slopes", "sinks")]
        if "score_mod" in options:
            variables += [each.value for each in read_score("", options["score_mod"]).captures]
        wrt = [x for x in variables if hasattr(x, "shape") and draw.chance(0.7)]
        inputs, options = (d_out.astype(q.dtype), q, k, v), options | {"seed": self.seed}
        if self.hardness == "huge scale" and q.dtype == np.float16:
            # Even the errors that the rule allows may be past the range of float16.
            options["grad_dtype"] = np.float32
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of spills.
            if self.stats:
                check_from_stats(device, *inputs, d_lse=d_lse, wrt=wrt, **options)
            else:
                device.check_backward(*inputs, d_lse=d_lse, wrt=wrt, **options)
            if "mask" in options and draw.chance(0.4):
                key = tuple(draw.rng.integers(k.shape[:-1]))
                check_beside_nan(device, *inputs, key=key, **options)


def check_beside_nan(device, d_out, q, k, v, *, key, **options):
    """Checks that NaN in one key leaves dQ right for the queries that do not see it."""
    meaning = devices.select_meaning(options)
    checker = testing.GradientChecker(d_out, q, k, v, **meaning)
    clean, _ = testing.reference(q, k, v, **meaning)
    k = k.copy()
    k[key] = math.nan
    out, lse = testing.reference(q, k, v, **meaning)
    dq, _, _ = device.backward(d_out, q, k, v, out.astype(q.dtype), lse.astype("f4"), **options)
    right, *others = (expected.astype(dq.dtype) for expected in checker.expected)
    is_blind = (out == clean).all(-1, keepdims=True)
    accuracy = checker.measure(np.where(is_blind, dq, right), *others)["dq"]
    assert accuracy.ok, f"dq is outside the accuracy rule beside NaN: {accuracy}"


def check_from_stats(device, d_out, q, k, v, *, d_lse=None, wrt=(), **options):
    """Checks a backward pass that has the stats of the device's own forward pass."""
    meaning = devices.select_meaning(options)
    out = testing.reference(q, k, v, **meaning)[0].astype(q.dtype)
    forward = {name: x for name, x in options.items() if name != "grad_dtype"}
    _, stats = device.run(q, k, v, stats=True, plan=PLANS, **forward)
    gradients = device.backward(d_out, q, k, v, out, stats, d_lse=d_lse, wrt=wrt, **options)
    checker = testing.GradientChecker(d_out, q, k, v, d_lse=d_lse, wrt=wrt, **meaning)
    for name, accuracy in checker.measure(*gradients).items():
        assert accuracy.ok, f"{name} is outside the accuracy rule: {accuracy}"


_VARIANT = ("mask", "score_mod", "align", "scale", "softcap", "bias", "alibi_slopes", "sinks")
_SIMPLEST = {
    "schedule": None,
    "splits": None,
    "batch_invariant": False,
    "before_append": False,
    "dropout": 0,
    "stats": False,
    "misaligned": "",
    "max_sms": None,
    "hardness": "",
    "in_fp8": "",
    "kv_heads": 1,
    "group": 1,
    "depth": 64,
    "page_size": 16,
}
