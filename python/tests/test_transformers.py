"""Models of Transformers with attn_implementation="fa_mlir"."""

import copy
import runpy
from pathlib import Path
from unittest import mock

import pytest

import fa_mlir
from devices import each_torch_device
from fa_mlir import _arrays, testing
from fa_mlir._dispatch import Dispatcher
from fa_mlir._program import choose_target
from fa_mlir._reference import Options
from fa_mlir._storage import INDICES
from fa_mlir._variant import OPERANDS

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
# Two runs in bf16 differ by rounding alone, so either may be the closer by this much.
NOISE = 1.25


@pytest.fixture(autouse=True)
def _imports():
    """The quick run collects this file, and has no PyTorch."""
    global torch, transformers
    import torch
    import transformers

    import fa_mlir.transformers  # noqa: F401

    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def calls():
    """Lists the target, the mask and the names of the other arrays and numbers of each call."""
    seen, launch = set(), Dispatcher.launch

    def spy(dispatcher, arguments):
        names = [name for name in (*INDICES, *OPERANDS) if arguments.get(name) is not None]
        target = choose_target(arguments.get("target"), _arrays.view("q", arguments["q"]).gpu)
        seen.add((target, repr(arguments["mask"]), *names))
        return launch(dispatcher, arguments)

    with mock.patch.object(Dispatcher, "launch", spy):
        yield seen


def variant(model, attention, dtype=None):
    """Returns a copy with another attention. Only parameters change type, as in loading."""
    model = copy.deepcopy(model).eval()
    for parameter in model.parameters() if dtype else ():
        parameter.data = parameter.data.to(dtype)
    for module in model.modules():
        if isinstance(module, transformers.PreTrainedModel):
            module.set_attn_implementation(attention)
    return model


def generate(model, steps, tokens=None, **inputs):
    """Returns the new tokens and each step's logits. `tokens` forces those of another run."""
    length = inputs["input_ids"].shape[1]
    if tokens is not None:
        inputs["prefix_allowed_tokens_fn"] = lambda b, past: [int(tokens[b, len(past) - length])]
    result = model.generate(
        **{"disable_compile": True, "pad_token_id": 0, "eos_token_id": None} | inputs,
        max_new_tokens=steps,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return result.sequences[:, length:], torch.stack(result.logits)


def tokens(device, *rows):
    """Returns a batch in which each `#` is a token and each `.` is padding."""
    mask = torch.tensor([[c == "#" for c in row] for row in rows], device=device).long()
    return {"input_ids": torch.randint(1, 90, mask.shape).to(device), "attention_mask": mask}


def tiny(name, device, auto="AutoModelForCausalLM", **options):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 99}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
    special = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 0)
    config = transformers.AutoConfig.for_model(
        name, **sizes | special | {"initializer_range": 0.2} | options
    )
    return (
        getattr(transformers, auto)
        .from_config(config, attn_implementation="eager", experts_implementation="eager")
        .to(device)
    )


def assert_close(ours, eager):
    torch.testing.assert_close(ours, eager, atol=1e-3, rtol=1e-3)


SPAN = ("kv_lengths", "kv_starts")
DECODERS = {
    "llama": ({}, {("causal()", *SPAN)}),
    "mistral": ({"sliding_window": 4}, {("window(3, 0)", *SPAN)}),
    "gemma2": (
        {"sliding_window": 4, "attn_logit_softcapping": 1.0, "query_pre_attn_scalar": 9},
        {("window(3, 0)", *SPAN, "softcap"), ("causal()", *SPAN, "softcap")},
    ),
    "gpt_oss": (
        {"sliding_window": 9, "num_local_experts": 2, "num_experts_per_tok": 2},
        {("window(8, 0)", *SPAN, "sinks"), ("causal()", *SPAN, "sinks")},
    ),
}


@each_torch_device
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("name", DECODERS)
def test_generation_from_left_padding(device, name, cache, calls):
    options, expected = DECODERS[name]
    model = tiny(name, device, **options).eval()
    inputs = tokens(device, "#######", "...####", "......#") | {"cache_implementation": cache}
    new, logits = generate(variant(model, "fa_mlir"), 5, **inputs)
    assert_close(logits, generate(model, 5, new, **inputs)[1])
    used = {call[1:] for call in calls}
    if device == "cpu":
        assert expected <= used
    # The one row of a static window's decode step is the exception.
    if cache == "dynamic" or name == "llama":
        assert not [call for call in used if "dense" in call[0]]


@each_torch_device
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("rows", [("######", "######"), ("####..", "#.##.#")])
def test_generation_with_no_padding_or_with_holes(device, rows, cache):
    model = tiny("gemma2", device, sliding_window=4).eval()
    inputs = tokens(device, *rows) | {"cache_implementation": cache}
    new, logits = generate(variant(model, "fa_mlir"), 3, **inputs)
    assert_close(logits, generate(model, 3, new, **inputs)[1])


@each_torch_device
def test_masks_that_only_a_tensor_can_give(device):
    model = tiny("llama", device).eval()
    ids = tokens(device, "#######")["input_ids"]
    positions = torch.tensor([[0, 1, 2, 0, 1, 2, 3]], device=device)
    bias = torch.randn(1, 1, 7, 7, device=device)
    for inputs in ({"position_ids": positions, "use_cache": False}, {"attention_mask": bias}):
        assert_close(variant(model, "fa_mlir")(ids, **inputs).logits, model(ids, **inputs).logits)

    model = tiny("llama4_text", device, attention_chunk_size=3, intermediate_size_mlp=64).eval()
    inputs = tokens(device, "#######", "..#####")
    assert_close(*(m(**inputs).logits[:, 2:] for m in (variant(model, "fa_mlir"), model)))


@each_torch_device
@pytest.mark.parametrize("name", ["bert", "modernbert", "t5"])
def test_encoders_with_any_padding(device, name, calls):
    options = {"modernbert": {"local_attention": 4}, "t5": {"d_kv": 16, "d_ff": 64}}.get(name, {})
    model = tiny(name, device, "AutoModel", **options).eval()
    for row in ("########", "#####...", "..######", "#.#..###"):
        inputs = tokens(device, "########", row)
        real = inputs["attention_mask"].bool()
        if name == "t5":
            inputs["decoder_input_ids"], real = inputs["input_ids"][:, :3], ...
        assert_close(*(m(**inputs)[0][real] for m in (variant(model, "fa_mlir"), model)))
    assert any(("bias" if name == "t5" else "kv_starts") in call for call in calls)


@each_torch_device
@pytest.mark.parametrize("name", ["llama", "mistral"])
def test_packed_sequences_see_only_themselves(device, name, calls):
    model = tiny(name, device, **({"sliding_window": 5} if name == "mistral" else {})).eval()
    ours, ids = variant(model, "fa_mlir"), tokens(device, "#" * 20)["input_ids"]
    expected = torch.cat([model(part).logits for part in ids.split([8, 12], 1)], 1)
    offsets = torch.tensor([0, 8, 20], dtype=torch.int32, device=device)
    packed = {"cu_seq_lens_q": offsets, "cu_seq_lens_k": offsets}
    packed["position_ids"] = torch.cat([torch.arange(8), torch.arange(12)])[None].to(device)
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for run in (ours, compiled):
        for options in ({}, {"attention_mask": torch.ones_like(ids)}, {"use_cache": False}):
            assert_close(run(ids, **packed, **options).logits, expected)
    assert any("q_offsets" in call for call in calls)

    # The offsets count through the rows of a batch.
    both = torch.cat([offsets, offsets[1:] + 20])
    rows = packed | {"cu_seq_lens_q": both, "cu_seq_lens_k": both}
    assert_close(ours(ids.repeat(2, 1), **rows).logits, expected.repeat(2, 1, 1))
    cache = ours(ids).past_key_values
    with pytest.raises(NotImplementedError, match="'cu_seq_lens_q' with more or fewer keys"):
        ours(ids, past_key_values=cache, **packed)


@pytest.mark.slow
def test_a_mask_is_eagers_to_a_model_that_computes_with_it():
    from transformers.masking_utils import create_causal_mask

    model, inputs = tiny("llama", "cpu").eval(), tokens("cpu", "#####", "###..")
    ours = variant(model, "fa_mlir")

    def make(each):
        return create_causal_mask(each.config, torch.zeros(2, 5, 1), inputs["attention_mask"], None)

    for compute in (
        lambda x: x == 0.0,
        lambda x: 1.0 - x / 2,
        lambda x: -x > torch.ones(5),
        lambda x: torch.ones(5) + x[:, 0].exp(),
        lambda x: torch.tensor([len(x), x.dim(), x.size(-1)]),
    ):
        assert torch.equal(compute(make(ours)), compute(make(model)))

    results = []
    for each in (ours, model):
        mask = make(each)
        mask[..., 1] = -torch.inf
        results.append(each(inputs["input_ids"], attention_mask=mask).logits)
    assert_close(*results)


@pytest.mark.slow
def test_a_layer_without_a_mask_is_causal_if_it_says_so():
    attend = transformers.AttentionInterface()["fa_mlir"]
    inputs, layer = torch.randn(3, 1, 5, 4, 16), tiny("llama", "cpu").model.layers[0].self_attn
    for module in (layer, torch.nn.Module()):
        out, _ = attend(module, *inputs.transpose(2, 3), None)
        testing.assert_accurate(out, *inputs, mask=fa_mlir.masks.causal())


@pytest.mark.slow
def test_a_model_with_its_own_attention_still_gets_its_mask():
    config = transformers.BloomConfig(vocab_size=99, hidden_size=32, n_layer=1, n_head=2)
    model = transformers.BloomModel(config).eval()
    inputs = tokens("cpu", "#####", "###..")
    expected = model(**inputs)[0]
    model.config._attn_implementation = "fa_mlir"
    assert_close(model(**inputs)[0], expected)


@each_torch_device
def test_a_model_compiles_whole(device):
    model = tiny("gemma2", device, sliding_window=4).eval()
    compiled = torch.compile(variant(model, "fa_mlir"), backend="aot_eager", fullgraph=True)
    # The second length makes the graph dynamic.
    for length in (7, 9):
        inputs = tokens(device, "#" * length, "..".ljust(length, "#"))
        assert_close(compiled(**inputs).logits[:, 2:], model(**inputs).logits[:, 2:])


@each_torch_device
def test_generation_compiles_its_steps(device):
    """On a GPU the steps are Inductor's, in a CUDA graph."""
    model = tiny("llama", device).eval()
    on_host = {"backend": "aot_eager", "mode": None} if device == "cpu" else {}
    config = transformers.CompileConfig(fullgraph=True, **on_host)
    config._compile_all_devices = True
    inputs = tokens(device, "#######", "...####")
    options = {"cache_implementation": "static", "compile_config": config, "disable_compile": False}
    ours = variant(model, "fa_mlir")
    new, logits = generate(ours, 6, **inputs, **options)
    assert hasattr(ours, "_compiled_call")
    assert_close(logits, generate(model, 6, new, **inputs)[1])


@pytest.mark.slow
def test_what_is_not_done_raises():
    model = variant(tiny("llama", "cpu"), "fa_mlir")
    inputs = tokens("cpu", "###")
    with pytest.raises(NotImplementedError, match="LlamaAttention passes 'output_attentions'"):
        model(**inputs, output_attentions=True)
    with pytest.raises(NotImplementedError, match=r"GPTNeoModel has only its own .* use 'eager'"):
        transformers.GPTNeoModel(transformers.GPTNeoConfig(attn_implementation="fa_mlir"))


@each_torch_device
@pytest.mark.parametrize("name", [*DECODERS, "t5"])
def test_gradients_match_eager(device, name):
    """GPT-OSS learns its sinks, and T5 its bias."""
    inputs = tokens(device, "#######", "...####")
    labels = inputs["input_ids"].masked_fill(inputs["attention_mask"].roll(1, 1) == 0, -100)
    labels[1, 0] = -100
    if name == "t5":
        sizes = {"d_kv": 16, "d_ff": 64, "decoder_start_token_id": 0}
        model = tiny(name, device, "AutoModelForSeq2SeqLM", **sizes)
    else:
        model = tiny(name, device, **DECODERS[name][0])
    found = []
    for each in (variant(model, "fa_mlir"), variant(model, "eager")):
        with torch.enable_grad():
            each(**inputs, labels=labels).loss.backward()
        found.append({name: parameter.grad for name, parameter in each.named_parameters()})
    assert_close(*found)


@each_torch_device
def test_dropout_applies_in_training_alone(device):
    model = variant(tiny("llama", device, attention_dropout=0.3), "fa_mlir")
    inputs = tokens(device, "#######")
    assert torch.equal(model(**inputs).logits, model(**inputs).logits)
    assert not torch.equal(model.train()(**inputs).logits, model(**inputs).logits)


@each_torch_device
def test_checkpointing_drops_the_same_weights(device):
    model, inputs = tiny("llama", device, attention_dropout=0.3), tokens(device, "#######")
    plain, checkpointed = models = [variant(model, "fa_mlir").train() for _ in range(2)]
    checkpointed.gradient_checkpointing_enable()
    for each in models:
        torch.manual_seed(1)
        with torch.enable_grad():
            each(**inputs, labels=inputs["input_ids"], use_cache=False).loss.backward()
    assert_close(*([x.grad for x in each.parameters()] for each in (plain, checkpointed)))


@pytest.mark.gpu
def test_the_loss_follows_that_of_sdpa():
    fine_tune = runpy.run_path(EXAMPLES / "finetune.py")["fine_tune"]
    sizes = {"hidden_size": 256, "head_dim": 64, "vocab_size": 256, "initializer_range": 0.02}
    model = tiny("llama", "cuda", **sizes)
    text = torch.tensor(list((EXAMPLES.parent / "LICENSE").read_bytes()))
    with torch.enable_grad():
        ours, theirs = (
            fine_tune(variant(model, each), text, 200, 8, 1024)[0] for each in ("fa_mlir", "sdpa")
        )
    assert ours[-1] < 0.7 * ours[0]
    torch.testing.assert_close(ours, theirs, atol=0.02, rtol=0.02)


WHISPER_SIZES = {f"{side}_attention_heads": 6 for side in ("encoder", "decoder")} | {"d_model": 384}
SMOLLM_SIZES = {"hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
SMOLLM_SIZES |= {"num_attention_heads": 9, "num_key_value_heads": 3, "vocab_size": 49152}
# Each one's class, and its configuration where that is not the default.
MODELS = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("LlamaForCausalLM", SMOLLM_SIZES),
    "openai-community/gpt2": ("GPT2LMHeadModel", {}),
    "google-bert/bert-base-uncased": ("BertForMaskedLM", {}),
    "google/vit-base-patch16-224": ("ViTForImageClassification", {"num_labels": 1000}),
    "openai/whisper-tiny": ("WhisperForConditionalGeneration", WHISPER_SIZES),
}
TEXTS = ["The capital of France is", "Water freezes at zero degrees, and it boils at one"]


def make_inputs(name, device):
    if "vit" in name:
        return {
            "pixel_values": torch.rand(8 if device == "cuda" else 1, 3, 14, 14).kron(
                torch.ones(16, 16)
            )
            * 2
            - 1
        }
    if "whisper" in name:
        # Start, English, transcribe, no timestamps, and then any words.
        prompt = torch.tensor([[50258, 50259, 50359, 50363, 440, 1702, 307]])
        if device == "cuda":
            return {"input_features": torch.randn(1, 80, 3000) / 2, "decoder_input_ids": prompt}
        # The real weights need a sound's spectrum and many positions. With random features and
        # the prompt alone, a change in rounding moves the median error by a factor of three.
        seconds = torch.arange(30 * 16000) / 16000
        sweep = (torch.sin(600 * seconds * seconds) / 4).numpy()
        extractor = transformers.AutoFeatureExtractor.from_pretrained(name)
        features = extractor(sweep, sampling_rate=16000, return_tensors="pt").input_features
        words = torch.cat([prompt, torch.randint(256, 5000, (1, 193))], 1)
        return {"input_features": features, "decoder_input_ids": words}
    if device == "cuda":
        short = "." * 130 + "#" * 170
        return tokens(device, "#" * 300, short[::-1] if "bert" in name else short)
    side = "right" if "bert" in name else "left"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side=side)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(TEXTS, padding=True, return_tensors="pt"))


@each_torch_device
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.filterwarnings("error::fa_mlir.PerformanceWarning")
def test_logits_are_as_close_to_f32_as_pytorchs(device, name, calls):
    """The host has the real weights and emulates Hopper. A GPU has seeded weights."""
    kind = getattr(transformers, MODELS[name][0])
    if device == "cpu":
        model = kind.from_pretrained(name, dtype=torch.float32)
    else:
        model = kind(kind.config_class(**MODELS[name][1])).cuda()
    inputs = {key: x.to(device) for key, x in make_inputs(name, device).items()}
    new = None

    def run(attention, dtype):
        nonlocal new
        each = variant(model, attention, dtype)
        if kind.__name__.endswith(("CausalLM", "LMHeadModel")):
            # With real weights, rounding alone can double the median error of a few tokens.
            new, logits = generate(each, 24 if device == "cpu" else 4, new, **inputs)
            return logits
        typed = {key: x.to(dtype) if x.is_floating_point() else x for key, x in inputs.items()}
        return each(**typed).logits.float()

    launch = Dispatcher.launch

    def checked(dispatcher, options):
        out, (q, k, v) = launch(dispatcher, options), map(options.get, "qkv")
        meaning = {name: x for name, x in options.items() if name in Options.__annotations__}
        testing.assert_accurate(out, q, k, v, rows=testing.sample_rows(q.shape[1], 32), **meaning)
        return out

    with fa_mlir.torch.host_target("sm_90a"), mock.patch.object(Dispatcher, "launch", checked):
        ours = run("fa_mlir", torch.bfloat16)
    assert calls
    assert "cpu" not in {target for target, *_ in calls}
    theirs, exact = run("sdpa", torch.bfloat16), run("sdpa", torch.float32)
    # The median, since at a few positions, such as BERT's commas, a change in the last bit of an
    # input multiplies the error of either run by ten.
    errors = [(x - exact).square().mean(-1).sqrt() for x in (ours, theirs)]
    for attention_name, error in zip(("fa_mlir", "sdpa"), errors, strict=True):
        rms = error.square().mean().sqrt()
        print(f"{name}, {attention_name}: median {error.median():.4f}, overall {rms:.4f}")
    assert errors[0].median() <= NOISE * errors[1].median()


@pytest.mark.slow
def test_example(capsys):
    runpy.run_path(str(EXAMPLES / "chat.py"), run_name="__main__")
    first, second = capsys.readouterr().out.splitlines()
    assert "Paris" in first
    assert "Jupiter" in second
