"""Times Unsloth's GRPO with fast inference: python benchmarks/peers/unsloth_vllm.py --model DIR"""

import json
from pathlib import Path

import harness


def main() -> None:
    options = harness.start("unsloth", __doc__)
    from unsloth import FastLanguageModel  # it patches the two below, so it comes first

    # isort: split
    import torch
    from trl import GRPOConfig, GRPOTrainer

    harness.fix_kv_cache()
    model, tokenizer = FastLanguageModel.from_pretrained(
        model_name=_with_padding_token(Path(options.model), Path(options.scratch.name) / "model"),
        max_seq_length=harness.WINDOW,
        dtype=torch.bfloat16,
        load_in_4bit=options.workload == "short-nf4",
        fast_inference=True,
        max_lora_rank=harness.LORA["r"],
        gpu_memory_utilization=2 * harness.MEMORY_SHARE,  # Unsloth takes its share of what is free, not of the card
        use_gradient_checkpointing=False,
        fix_tokenizer=False,
    )
    model = FastLanguageModel.get_peft_model(model, use_gradient_checkpointing=False, **harness.LORA)
    trainer = GRPOTrainer(
        model=model,
        reward_funcs=[harness.random_reward],
        args=GRPOConfig(**harness.grpo_settings(options), use_vllm=True),
        train_dataset=harness.random_prompts(tokenizer, options),
        processing_class=tokenizer,
    )
    harness.measure(trainer, options, ["bitsandbytes", "vllm", "unsloth"])


def _with_padding_token(model: Path, links: Path) -> str:
    """Where padding is the end token, Unsloth would add a token, and so stop sharing the embeddings with vLLM."""
    links.mkdir()
    for file in model.resolve().iterdir():
        if file.name != "tokenizer_config.json":
            (links / file.name).symlink_to(file)
    settings = json.loads((model / "tokenizer_config.json").read_text())
    settings["pad_token"] = f"t{int(settings['eos_token'][1:]) - 1}"
    (links / "tokenizer_config.json").write_text(json.dumps(settings))
    return str(links)


if __name__ == "__main__":
    main()
