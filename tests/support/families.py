"""Tiny random text models with the structure of each family's published configs."""

import safetensors.torch
import torch

from tests.support.tiny import tiny_model

WINDOW = 8
_SLIDING, _FULL, _LINEAR = "sliding_attention", "full_attention", "linear_attention"
_GEMMA_4 = {"sliding_window": WINDOW, "global_head_dim": 32, "final_logit_softcapping": 30.0}
STRUCTURES = {
    "mistral": ("mistral", {"sliding_window": WINDOW}),
    "qwen2": ("qwen2", {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}),
    "gemma3": (
        "gemma3_text",
        {
            "layer_types": [_SLIDING, _FULL],
            "sliding_window": WINDOW,
            "num_key_value_heads": 1,
            "query_pre_attn_scalar": 24,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    # As E2B. The layers that lend their keys and values are not the first of their kind.
    "gemma4": (
        "gemma4_text",
        _GEMMA_4
        | {
            "num_hidden_layers": 5,
            "layer_types": [_SLIDING, _SLIDING, _FULL, _SLIDING, _FULL],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "vocab_size_per_layer_input": 333,
            "hidden_size_per_layer_input": 16,
        },
    ),
    # As the larger ones: in a global layer, one projection gives the keys and the values.
    "gemma4-large": (
        "gemma4_text",
        _GEMMA_4
        | {
            "layer_types": [_SLIDING, _FULL],
            "hidden_size_per_layer_input": 0,
            "attention_k_eq_v": True,
            "num_global_key_value_heads": 1,
        },
    ),
    "qwen3.5": (
        "qwen3_5_text",
        {
            "num_hidden_layers": 3,
            "layer_types": [_LINEAR, _FULL, _LINEAR],
            "linear_key_head_dim": 16,
            "linear_value_head_dim": 24,
            "linear_num_key_heads": 2,
            "linear_num_value_heads": 4,
            "rope_parameters": {"rope_type": "default", "rope_theta": 1e4, "partial_rotary_factor": 0.25},
        },
    ),
}


def family_model(folder, name, **changes):
    """Untied, since a random Gemma with tied embeddings only ever repeats its last token."""
    family, keys = STRUCTURES[name]
    file = tiny_model(folder, family, tied=False, **keys | changes) / "model.safetensors"
    weights = {key: _as_trained(family, key, value) for key, value in safetensors.torch.load_file(file).items()}
    safetensors.torch.save_file(weights, file, {"format": "pt"})
    return folder


def _as_trained(family, key, value):
    """Where a value near 1 would hide a fault, or make the model chaotic."""
    if key.endswith("layer_scalar"):
        return torch.full_like(value, 0.75)
    if key.endswith("A_log"):  # some heads remember for hundreds of tokens
        return torch.linspace(-5, 0, len(value)).bfloat16().float()
    if family == "gemma4_text" and key.endswith("k_norm.weight"):  # which stands in for the scores' scale
        return value / len(value) ** 0.5
    offset = family in ("gemma3_text", "qwen3_5_text") and key.endswith("norm.weight") and "linear_attn" not in key
    return value - 1 if offset else value
