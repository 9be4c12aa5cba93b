"""A synthetic workload as the files that a user would bring: a model folder, prompts and a config."""

import json
import os
import zlib
from pathlib import Path
from random import Random
from tempfile import mkdtemp
from typing import Any

from qgre.cli.benchmark.workloads import Synthetic

_PROMPTS = 512


def random_model(shape: dict[str, Any]) -> Path:
    """A model of that shape whose tokens are the words t0, t1 and so on. It is written once, to the user's cache."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "qgre" / "bench"
    folder = cache / f"{_keys(shape)['model_type']}-{shape['num_hidden_layers']}x{shape['hidden_size']}-endless"
    if not folder.exists():
        cache.mkdir(parents=True, exist_ok=True)
        draft = Path(mkdtemp(dir=cache))
        _write_model(shape, draft)
        draft.rename(folder)
    return folder


def _keys(shape: dict[str, Any]) -> dict[str, Any]:
    return {"model_type": "qwen3", "tie_word_embeddings": True} | shape


def _write_model(shape: dict[str, Any], folder: Path) -> None:
    import torch
    import transformers
    from tokenizers import Tokenizer, models, pre_tokenizers

    from qgre.adapters.pretrained.source import quieten

    quieten()
    architecture = transformers.AutoConfig.for_model(**_keys(shape))
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        model = transformers.AutoModelForCausalLM.from_config(architecture, dtype=torch.bfloat16)
    # With a logit of 0 the end token is never among the top k, so no trainer ends a completion early.
    model.get_output_embeddings().weight.data[shape["eos_token_id"]] = 0
    for name, gains in model.named_parameters():
        # Gemma 4 leaves its scores' scale to these gains. At 1, attention is so sharp that rounding decides the tokens.
        if architecture.model_type == "gemma4_text" and name.endswith("k_norm.weight"):
            gains.data.fill_(len(gains) ** -0.5)
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"t{token}": token for token in range(shape["vocab_size"])}, "t0"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    end, pad = (f"t{shape['eos_token_id'] - offset}" for offset in (0, 1))
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token=end, pad_token=pad).save_pretrained(folder)


def synthetic_config(workload: Synthetic, scratch: Path) -> dict[str, Any]:
    rng, prompts = Random(0), scratch / "prompts.jsonl"

    def words(count: int) -> list[str]:
        # Below a tenth of the end token's id no word begins like it, so none is split around it.
        return [f"t{rng.randrange(workload.shape['eos_token_id'] // 10)}" for _ in range(count)]

    system = words(workload.shared_tokens)
    texts = (" ".join(system + words(workload.prompt_tokens - len(system))) for _ in range(_PROMPTS))
    prompts.write_text("".join(json.dumps({"prompt": text}) + "\n" for text in texts))
    return {
        "reward": "qgre.cli.benchmark.reward:random_reward",
        "model": {
            "path": str(random_model(workload.shape)),
            "lora_rank": 32,
            "lora_alpha": 64,
            "load_in_4bit": workload.four_bit,
            "memory_limit_gib": workload.memory_gib,
        },
        "data": {"train_files": [str(prompts)], "train_batch_size": workload.completions},
        "generation": {
            "temperature": 0.7,
            "top_p": 0.8,
            "top_k": 20,
            "max_tokens": workload.new_tokens,
            "max_staleness": 0,
        },
        "algorithm": {"spo_filter_threshold": 0},
        "training": {"lr": 5e-6},
    }


def ragged_length(context: tuple[int, ...], fewest: int, most: int) -> int:
    return fewest + zlib.crc32(repr(context).encode()) % (most - fewest + 1)
