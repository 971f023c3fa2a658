"""Every type of model in Transformers, under "fa_mlir" and under "eager"."""

import collections
import inspect
import re
from unittest import mock

import pytest

PADDING = 3
# These make a mask of bools, which "eager" adds to the scores as 0 and 1.
HELD_TO_SDPA = ("seamless_m4t_v2",)
# Each of these passes or reads its mask in a way of its own.
ODD_TYPES = ("bridgetower", "gemma3", "lasr_encoder", "mllama", "musicgen_decoder", "paligemma")


@pytest.fixture(autouse=True)
def _imports():
    """The quick run collects this file, and has no PyTorch."""
    global torch, tiny_models, transformers
    import torch
    import transformers

    import fa_mlir.transformers  # noqa: F401
    import tiny_models

    with torch.no_grad(), mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True):
        yield


def padding_mask(inputs, side):
    """Returns a mask that pads the second sequence of the model's main input."""
    name = next(x for x in ("input_ids", "input_values", "input_features") if x in inputs)
    shape = inputs[name].shape
    length = shape[1] if shape[1] == tiny_models.FRAMES or len(shape) == 2 else shape[-1]
    mask = torch.ones(shape[0], length, dtype=torch.long, device=inputs[name].device)
    count = PADDING if name == "input_ids" else length // 3
    mask[1, slice(count) if side == "left" else slice(-count, None)] = 0
    return mask


def results(output, mask=None):
    """Returns the tensors of floats in `output`, less the positions that are padding."""
    if isinstance(output, torch.Tensor):
        if mask is not None and output.shape[:2] == mask.shape:
            output = output[mask.bool()]
        return [output] if output.is_floating_point() else []
    if isinstance(output, dict):
        # A few models return weights unasked, if the implementation has them.
        output = [x for name, x in output.items() if not name.endswith("attentions")]
    is_nested = isinstance(output, list | tuple)
    return [x for part in output for x in results(part, mask)] if is_nested else []


def forward(model, inputs, side):
    mask = side and padding_mask(inputs, side)
    return results(model(**inputs, **({"attention_mask": mask} if side else {})), mask)


def generate(model, inputs, side, cache):
    """Returns the logits of a prefill and of two cached steps, on fixed tokens."""
    inputs = {name: x for name, x in inputs.items() if name != "decoder_input_ids"}
    if side:
        inputs["attention_mask"] = padding_mask(inputs, side)
    output = model.generate(
        **inputs,
        prefix_allowed_tokens_fn=lambda b, past: [7 + b],
        cache_implementation=cache,
        decoder_start_token_id=1,
        pad_token_id=0,
        eos_token_id=None,
        max_new_tokens=3,
        do_sample=False,
        num_beams=1,
        disable_compile=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return list(output.logits)


def scenarios(model):
    takes_mask = "attention_mask" in inspect.signature(model.forward).parameters
    yield forward, None
    if takes_mask:
        yield forward, "right"
    if model.can_generate():
        side = "right" if model.config.is_encoder_decoder else "left"
        yield generate, None, None
        yield generate, side, None
        yield generate, side, "static"


def run(model, inputs, function, *arguments):
    torch.manual_seed(0)
    return function(model, {name: x.clone() for name, x in inputs.items()}, *arguments)


def attempt(function, *arguments):
    """Returns None if what has nothing to do with us fails."""
    try:
        return function(*arguments)
    except Exception:
        return None


def prepare(model_type):
    """Returns a description, its model and inputs on which that runs, with text alone at worst."""
    reference = "sdpa" if model_type in HELD_TO_SDPA else "eager"
    for narrow in (True, False):
        described = attempt(tiny_models.describe, model_type, narrow)
        eager = described and attempt(tiny_models.build, *described, reference)
        makers = None if eager is None else attempt(tiny_models.candidates, eager)
        for make in (*makers[0], makers[1]) if makers else ():
            if (inputs := attempt(make)) and attempt(run, eager, inputs, forward, None):
                return described, eager, inputs, bool(makers[0]) and make is makers[1]
    return None


def compare(model_type, device):
    """Returns what became of a type, and raises if that is neither a match nor a refusal."""
    try:
        return compare_or_refuse(model_type, device)
    except NotImplementedError as error:
        if not re.search(r"^[A-Z]\w+ .*attn_implementation='fa_mlir'.*'eager'", str(error)):
            raise
        return "refused"


def compare_or_refuse(model_type, device):
    if (prepared := prepare(model_type)) is None:
        if described := attempt(tiny_models.describe, model_type, True):
            with torch.device("meta"):
                tiny_models.construct(*described, "fa_mlir")
        return "not built"
    described, eager, inputs, lacks_media = prepared
    eager, inputs = eager.to(device), {name: x.to(device) for name, x in inputs.items()}

    from fa_mlir import transformers as plugin

    with mock.patch.object(plugin, "_attend", wraps=plugin._attend) as spy:
        ours = tiny_models.build(*described, "fa_mlir").to(device)
        ours.load_state_dict(eager.state_dict())
        for scenario in scenarios(eager):
            expected = attempt(run, eager, inputs, *scenario)
            if expected and not any(x.isnan().any() for x in expected):
                assert_close(run(ours, inputs, *scenario), expected, scenario)
    if not spy.called:
        return "matched without calling us"
    return "matched on text alone" if lacks_media else "matched"


def assert_close(ours, eager, scenario):
    for actual, expected in zip(ours, eager, strict=True):
        is_finite = expected.abs() < 1e30
        torch.testing.assert_close(actual[~is_finite], expected[~is_finite])
        actual, expected = actual[is_finite], expected[is_finite]
        if expected.numel():
            error, size = (actual - expected).abs().max(), expected.square().mean().sqrt()
            what = scenario[0].__name__, *scenario[1:]
            assert error <= 2e-3 * size, f"{what} is off by {error:.2g} in values of {size:.2g}"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_type_matches_eager_or_is_refused():
    outcomes, failures = collections.defaultdict(list), []
    for model_type in sorted(transformers.CONFIG_MAPPING.keys()):
        try:
            outcomes[compare(model_type, "cpu")].append(model_type)
        except Exception as error:
            failures.append(f"{model_type}: {error!r}")
    for outcome, types in sorted(outcomes.items()):
        print(f"{len(types)} {outcome}: {' '.join(types)}")
    assert not failures, "\n".join(failures)
    # A refusal or a failure to build must not take the place of a comparison.
    total = sum(map(len, outcomes.values()))
    assert len(outcomes["matched"]) > total / 2
    assert len(outcomes["refused"]) < total / 15


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "device",
    [pytest.param("cpu", marks=pytest.mark.slow), pytest.param("cuda", marks=pytest.mark.gpu)],
)
@pytest.mark.parametrize("model_type", ODD_TYPES)
def test_odd_types_match(model_type, device):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert compare(model_type, device) == "matched"
