"""Makes a tiny model, and inputs for it, from the configuration of any type in Transformers.

The rules go by the names of fields and arguments. What they get wrong fails under "eager" too.
"""

import copy
import functools
import importlib
import inspect
import re

import torch
import transformers

BATCH, LENGTH, FRAMES, WIDTH, HEADS, VOCABULARY = 2, 11, 64, 64, 4, 1000
MAX_ELEMENTS, MAX_IMAGE = 40_000_000, 256

# The first pattern that a field's name matches gives its size, if the default is larger.
SIZES = {
    r"vocab": VOCABULARY,
    r"max_source_positions": FRAMES // 2,
    r"feat_extract_layers|index_top|linear_att|mamba_d_conv": None,
    r"mm_tokens_per_image": 4,
    r"^upsample_groups$|mamba_d_ssm": WIDTH,
    r"^(sliding_window|local_attention|attention_chunk_size|sliding_window_size)$": 4,
    r"(qk_rope|qk_nope)_head_dim|^rotary_dim$": 8,
    r"head_dim|head_size|^d_kv$|^d_head$|dim_head|kv_channels": 16,
    r"(key_value|kv)_heads|query_groups": 2,
    r"heads?$": HEADS,
    r"^topk_group$": 1,
    r"experts_per_tok|top_?k|active_experts|moe_k$": 2,
    r"^(n_|num_)?(expert_|local_)?groups?$|^first_k_dense_replace$|^num_dense_layers$": 1,
    r"experts$": 8,
    r"^(?!.*(shared|skip|every|_per_)).*(layers?|blocks)$|depth$": 2,
    r"position|length|image|patch|window|chunk|mel|feat_in|kernel|stride|fft|frame|rate": None,
    r"size|dim|channels|width|hidden|embd|^d_|rank|inner|units": WIDTH,
}
# Fields that have no default, in any type.
MISSING = {"head_dim": 16, "num_key_value_heads": HEADS, "num_experts_per_tok": 2}
MISSING |= {"n_routed_experts": 4, "n_shared_experts": 1, "prediction_length": 4}
MISSING |= {"audio_token_id": 899, "vocab_size": VOCABULARY, "sliding_window": 4}
MAMBA = {"mamba_n_heads": 8, "mamba_d_head": 16}
ZAMBA = {"attention_hidden_size": 128, "attention_head_dim": 32, "kv_channels": 32}
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "num_hidden_layers": 2}
# For the types that those rules alone do not fit.
FIELDS = {
    **{key: {"image_grid_pinpoints": [[56, 56]]} for key in ("llava_next", "llava_next_video")},
    "instructblip": {"image_token_index": 900, "num_query_tokens": 4},
    "diffusion_gemma_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": WIDTH},
    "gemma4": {
        "vision_config": {
            "hidden_size": WIDTH,
            "intermediate_size": WIDTH,
            "head_dim": 16,
            "num_hidden_layers": 2,
            "num_attention_heads": HEADS,
            "num_key_value_heads": HEADS,
        }
    },
    "llama4_vision_model": {"intermediate_size": 4 * WIDTH},
    "vivit": {"num_frames": 2},
    "zamba": ZAMBA
    | {"num_hidden_layers": 4, "layers_block_type": ["linear_attention", "hybrid"] * 2},
    "bamba": MAMBA | {"attn_layer_indices": [1]},
    "blip-2": {"image_token_index": 900, "num_query_tokens": 4},
    "chameleon": {"vocabulary_map": {"<image>": 900}},
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "emu3": {"vocabulary_map": {"<image>": 900, "<|extra_200|>": 901}},
    "esm": {"pad_token_id": 1, "mask_token_id": 2},
    "falcon_h1": MAMBA | {"mamba_d_ssm": 128},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "granitemoehybrid": MAMBA | HYBRID,
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "layoutlmv3": {"coordinate_size": 12, "shape_size": 8, "input_size": 64},
    "kosmos-2": {"latent_query_num": 4},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"]},
    "lilt": {"hidden_size": 96},
    "mamba2": {"num_heads": 8},
    "mllama_text_model": {"cross_attention_layers": [1]},
    "mllama_vision_model": {"vision_output_dim": 2 * WIDTH},
    "moonshine": {"decoder_num_key_value_heads": HEADS, "encoder_num_key_value_heads": HEADS},
    "recurrent_gemma": {"num_hidden_layers": 3},
    "xmod": {"default_language": "en_XX"},
    "zamba2": ZAMBA | {"mamba_headdim": 32},
}
KINDS = ("ForConditionalGeneration", "ForCausalLM", "LMHeadModel", "Model", "Encoder", "")


def _shrink_number(name, value, tokens, narrow):
    if re.search(r"(token|_id|_ids|token_index)$", name):
        return value if value < 900 else tokens.setdefault(value, 900 + len(tokens))
    size = next((size for pattern, size in SIZES.items() if re.search(pattern, name)), None)
    is_count = re.search(r"vocab|layer|depth$|expert|intermediate|ffn|mlp|sliding|source", name)
    return min(value, size) if size and (narrow or is_count) else value


def _shrink(config, tokens, narrow):
    """Returns the arguments of a shallow configuration like `config`, and perhaps a narrow one."""
    old, new = config.to_dict(), {}
    count_name = config.attribute_map.get("num_hidden_layers", "num_hidden_layers")
    layers, kinds = old.get(count_name), old.get("layer_types") or old.get("layers_block_type")
    kept = sorted({0, 1, *map(kinds.index, kinds)}) if kinds else [0, 1]
    for name, value in old.items():
        inner = vars(config).get(name)
        if isinstance(inner, transformers.PreTrainedConfig):
            # The defaults of a part may not be those of its class.
            own = {
                key: x for key, x in value.items() if type(x) is int and re.search("heads$", key)
            }
            new[name] = own | _shrink(inner, tokens, narrow) | {"model_type": inner.model_type}
        elif type(value) is int:
            new[name] = _shrink_number(name, value, tokens, narrow)
        elif value is None and name in MISSING and narrow:
            new[name] = MISSING[name]
        elif name == "per_layer_config":
            new[name] = {}
        elif not isinstance(value, list | tuple) or not value:
            continue
        elif len(value) == layers and (layers > 4 or value == kinds) and "conv" not in name:
            new[name] = [value[i] for i in kept if i < layers]
        elif all(type(x) is int for x in value):
            if name == "depths":
                new[name] = [min(x, 2) for x in value]
            elif re.search(r"feature_layer|indexes|layers?_ind|_layers$", name):
                new[name] = [min(x, 1) for x in value][:1]
            elif re.search(r"token|conv_dim", name):
                new[name] = [_shrink_number(name, x, tokens, narrow) for x in value]
    if kinds and len(kinds) == layers:
        new[count_name] = min(len(kept), layers)
    if "depths" in old:
        new = {name: x for name, x in new.items() if not re.search(r"num_(hidden_)?layers", name)}
    if narrow:
        new |= _keep_ratios(config, old, new)
    changed = {name: value for name, value in new.items() if value != old.get(name)}
    return changed | FIELDS.get(config.model_type, {})


def _keep_ratios(config, old, new):
    """Returns the fields that depend on others."""
    fields = {}
    for name, leader in (
        ("num_key_value_heads", "num_attention_heads"),
        ("head_dim", "qk_rope_head_dim"),
    ):
        if old.get(name) and old[name] == old.get(leader):
            fields[name] = new[leader]
    if type(old.get("image_size")) is type(old.get("patch_size")) is int:
        fields["image_size"] = min(old["image_size"], 4 * old["patch_size"])
    rope = old.get("rope_parameters")
    if rope and "rope_type" in rope and "mrope_section" in _source(config):
        half = int(new.get("qk_rope_head_dim", 16) * rope.get("partial_rotary_factor", 1)) // 2
        sections = [(half + 1) // 3] * 2
        fields["rope_parameters"] = rope | {"mrope_section": [*sections, half - sum(sections)]}
    return fields


def _modeling(config):
    return importlib.import_module(type(config).__module__.replace("configuration_", "modeling_"))


def _source(config):
    try:
        return inspect.getsource(_modeling(config))
    except ImportError:
        return ""


def describe(model_type, narrow):
    """Returns the class of a model, and a tiny configuration."""
    kind = transformers.CONFIG_MAPPING[model_type]
    config = kind(**_shrink(kind(), {}, narrow))
    classes = [
        each
        for name, each in vars(_modeling(config)).items()
        if inspect.isclass(each)
        and issubclass(each, transformers.PreTrainedModel)
        and each.config_class is kind
        and "PreTrained" not in name
    ]
    suffixes = KINDS[3:] if model_type in _masked_types() else KINDS
    if model_type.startswith("seamless_m4t"):
        suffixes = ("ForSpeechToText",)
    chosen = next(each for suffix in suffixes for each in classes if each.__name__.endswith(suffix))
    with torch.device("meta"):
        model = construct(chosen, config, "eager")
    if (size := sum(x.numel() for x in (*model.parameters(), *model.buffers()))) > MAX_ELEMENTS:
        raise MemoryError(f"{size} elements")
    return chosen, config


def _masked_types():
    names = transformers.models.auto.modeling_auto
    return names.MODEL_FOR_MASKED_LM_MAPPING_NAMES.keys() - {"bart", "mbart", "mvp"}


def construct(kind, config, attention):
    options = {"attn_implementation": attention, "experts_implementation": "eager"}
    return kind._from_config(copy.deepcopy(config), dtype=torch.float32, **options)


def build(kind, config, attention):
    """Returns a model whose weights are large enough for any change of mask to show."""
    torch.manual_seed(0)
    model = construct(kind, config, attention).eval()
    torch.manual_seed(0)
    for parameter in model.parameters():
        if parameter.is_floating_point() and parameter.numel():
            if parameter.ndim > 1:
                parameter.normal_(0, max(parameter[0].numel(), WIDTH // 4) ** -0.5)
            else:
                parameter.add_(torch.rand_like(parameter) / 2)
    return model


def _find(config, *names, default=None):
    """Returns the first of these fields in `config` or in those inside it."""
    for name in names:
        if getattr(config, name, None) is not None:
            return getattr(config, name)
    inner = (getattr(config, name, None) for name in config.sub_configs)
    found = (_find(each, *names) for each in inner if hasattr(each, "sub_configs"))
    return next((each for each in found if each is not None), default)


def _first(value):
    return value[0] if isinstance(value, list | tuple) else value


def _images(config):
    vision = getattr(config, "vision_config", None) or config
    patch = _first(_find(vision, "patch_size", default=16))
    size = _find(vision, "image_size", default=4 * patch)
    size = (size, size) if isinstance(size, int) else tuple(size)[-2:]
    channels = _find(vision, "num_channels", "in_channels", default=3)
    frames = _find(vision, "num_frames", "frames_per_clip", default=2)
    size = size if size[0] <= 4 * patch or size[0] <= MAX_IMAGE else (MAX_IMAGE // 2,) * 2
    image, sizes = torch.randn(BATCH, channels, *size), torch.tensor([size] * BATCH)
    columns = channels * _find(vision, "temporal_patch_size", default=1) * patch**2
    grid, patches = torch.tensor([[1, 4, 4]] * BATCH), torch.randn(BATCH * 16, columns)
    flat = {"image_grid_thw": grid, "grid_thw": grid, "merge_sizes": grid[:, 0]}
    flat |= {"image_merge_sizes": grid[:, 0], "target_sizes": grid[:, 1:]}
    places = torch.cartesian_prod(*[torch.arange(6)] * 2).expand(BATCH, -1, -1)
    yield {"pixel_values": image}
    yield {"pixel_values": image, "image_sizes": sizes}
    yield {"pixel_values": patches, "hidden_states": patches, **flat}
    yield {"pixel_values": patches.view(BATCH * 16, -1, patch, patch), **flat}
    yield {"pixel_values": patches.view(1, BATCH * 16, -1, patch, patch), **flat}
    yield {"pixel_values": torch.randn(1, channels, patch, BATCH * 16 * patch), **flat}
    yield {
        "pixel_values": patches.view(BATCH, 16, -1),
        "spatial_shapes": grid[:, 1:],
        "pixel_attention_mask": torch.tensor([[1] * 16] * BATCH),
    }
    yield {
        "pixel_values": torch.rand(BATCH, 36, columns),
        "pixel_position_ids": places,
        "image_position_ids": places,
    }
    for count in (1, 2, 3, min(frames, 32)):
        stack = torch.randn(BATCH, count, channels, *size)
        yield {"pixel_values": stack, "pixel_values_videos": stack, "image_sizes": sizes}
    tiles = _find(vision, "max_num_tiles", default=1)
    yield {
        "pixel_values": torch.randn(BATCH, 1, tiles, channels, *size),
        "aspect_ratio_ids": torch.ones(BATCH, 1, dtype=torch.long),
        "aspect_ratio_mask": torch.ones(BATCH, 1, tiles, dtype=torch.long),
    }


def _sounds(config):
    names = "num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim", "feature_size"
    bins = _find(config, *names, "input_feat_size", "input_dim", default=80)
    mask = torch.ones(BATCH, FRAMES, dtype=torch.long)
    masks = {"input_features_mask": mask, "feature_attention_mask": mask}
    for shape in ((FRAMES, bins), (bins, FRAMES), (FRAMES, 4 * bins)):
        yield {"input_features": torch.randn(BATCH, *shape), **masks}
    for shape in ((3840,), (1, 3840), (_find(config, "max_length", default=FRAMES), bins)):
        yield {"input_values": torch.randn(BATCH, *shape)}


def _modality(media):
    return "image" if "pixel_values" in media else "audio"


def _placeholder(config, media):
    return _find(config, *(f"{_modality(media)}_token_{x}" for x in ("id", "index")))


def _odd_inputs(config, ids):
    """Returns what single types need besides, or instead."""
    codes = ids.repeat_interleave(_find(config, "num_codebooks", default=1), 0)
    latents = (torch.arange(LENGTH) < _find(config, "latent_query_num", default=0)).expand_as(ids)
    ones = torch.ones_like(ids)
    return {
        "idefics": {"image_attention_mask": ones[..., None].bool()},
        "kosmos-2": {"image_embeds_position_mask": latents},
        "lxmert": {
            "visual_feats": torch.randn(BATCH, 3, WIDTH),
            "visual_pos": torch.rand(BATCH, 3, 4),
        },
        "musicgen": {"decoder_input_ids": codes},
        "musicgen_decoder": {"input_ids": codes},
        "musicgen_melody": {"decoder_input_ids": codes},
        "musicgen_melody_decoder": {"input_ids": codes},
        "timesfm": {"past_values_padding": torch.zeros(BATCH, 512), "freq": ones[:, :1]},
        "udop": {"bbox": torch.rand(BATCH, LENGTH, 4)},
    }.get(config.model_type, {})


def _with_placeholders(model, ids, media):
    """Returns `ids` with a token for each feature that `media` gives, if the model has those."""
    modality = _modality(media)
    token = _placeholder(model.config, media)
    owner = model if hasattr(model, f"get_{modality}_features") else model.base_model
    if token is None or not hasattr(owner, f"get_{modality}_features"):
        return ids
    encode = getattr(owner, f"get_{modality}_features")
    features = encode(**_taken(encode, media | {"input_ids": ids}))
    features = getattr(features, "pooler_output", features)
    parts = features if isinstance(features, list | tuple) else [features]
    count = sum(x.numel() // x.shape[-1] for x in parts) // BATCH
    ids = ids.masked_fill(ids == token, token + 1)
    return torch.cat([ids[:, :5], ids.new_full((BATCH, count), token), ids[:, 5:]], 1)


def _taken(function, inputs):
    names = inspect.signature(function).parameters
    return {name: value for name, value in inputs.items() if name in names}


def candidates(model):
    """Returns functions that make inputs with an image or a sound, and one for text alone."""
    torch.manual_seed(0)
    config, names = model.config, inspect.signature(model.forward).parameters
    top = min(_find(config, "vocab_size", default=99), 99)
    ids = torch.randint(min(5, top - 1), top, (BATCH, LENGTH))
    text = {"input_ids": ids, "decoder_input_ids": ids[:, :7].flip(1)}
    if not config.is_encoder_decoder and "input_ids" in names and "t5" not in config.model_type:
        del text["decoder_input_ids"]
    boxes = torch.randint(50, (BATCH, LENGTH, 2)).repeat(1, 1, 2)
    text |= {"qformer_input_ids": ids} | ({"bbox": boxes} if "pixel_values" not in names else {})
    text |= _odd_inputs(config, ids)
    media = []
    if names.keys() & {"pixel_values", "pixel_values_videos", "grid_thw"}:
        media += _images(config)
    if names.keys() & {"input_features", "input_values"}:
        media += _sounds(config)
    if "flattened_patches" in names:
        patches = torch.randn(BATCH, 9, 2 + _find(config, "patch_embed_hidden_size", default=WIDTH))
        patches[..., :2] = 1
        media += [{"flattened_patches": patches}]
    if "past_values" in names:
        length = _find(config, "context_length", default=32) or 32
        media += [{"past_values": torch.randn(BATCH, length, *rest)} for rest in ((), (1,))]

    def make(each):
        inputs = text | each
        if each and "input_ids" in names:
            inputs["input_ids"] = _with_placeholders(model, text["input_ids"], each)
            is_placeholder = (inputs["input_ids"] == (_placeholder(config, each) or -1)).long()
            if is_placeholder.any():
                inputs |= {"mm_token_type_ids": is_placeholder, "token_type_ids": is_placeholder}
        return _taken(model.forward, inputs)

    return [functools.partial(make, x) for x in media if _taken(model.forward, x)], lambda: make({})
