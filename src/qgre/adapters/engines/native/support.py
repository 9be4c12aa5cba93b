"""Which models the native forward pass computes exactly."""

from itertools import chain
from typing import Any

from qgre.adapters.engines.model.lora_model import LoraModel
from qgre.adapters.engines.native.families import FAMILIES, Family
from qgre.adapters.engines.native.reading import read_spec

_FIXED_ROTARY = ("default", "linear", "llama3", "yarn", "proportional")


def obstacle(model: LoraModel) -> str | None:
    """Why this model needs transformers' own forward pass, if it does."""
    base: Any = model.peft.get_base_model()
    keys = base.config.get_text_config().to_dict()
    if keys["model_type"] not in FAMILIES or not type(base).__module__.startswith("transformers.models."):
        return f"{type(base).__name__} is not Llama, Mistral, Gemma 3 or 4, or a dense Qwen 2, 3 or 3.5"
    return _unusual(FAMILIES[keys["model_type"]], keys) or _adapter_obstacle(model)


def _unusual(family: Family, keys: dict[str, Any]) -> str | None:
    for key, refused in family.refuses:
        if keys.get(key) and refused in (True, keys[key]):
            return f"the model's config sets {key}"
    rotary = keys["rope_parameters"]
    rotaries = [rotary[kind] for kind in keys["layer_types"]] if family.rotary_by_layer_type else [rotary]
    fixed = all(each["rope_type"] in _FIXED_ROTARY for each in rotaries)
    whole = family.partial_rotary or not any("partial_rotary_factor" in each for each in rotaries)
    if not (fixed and whole and keys[family.activation_key] == family.activation):
        return "the model has an unusual activation or rotary embedding"
    return None


def _adapter_obstacle(model: LoraModel) -> str | None:
    if any(key.split(".")[-2] not in ("lm_head", "embed_tokens") for key in model.saved):
        return "modules_to_save goes beyond lm_head and embed_tokens"
    shapes = {pair.name: (len(pair.a), pair.scale) for pair in model.pairs}
    names = [name for layer in read_spec(model).projections for name in chain(*layer)]
    kinds = {(name.rpartition(".")[2], shapes.get(name)) for name in names}
    if len(kinds) > len(dict(kinds)) or not shapes.keys() <= set(names):
        return "the adapter differs from layer to layer"
    return None
