"""Seeded random two-layer models with real tokenizers, built offline in a fraction of a second."""

from pathlib import Path

import msgspec
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from qgre.app.config import Config

FAMILIES = ("llama", "qwen2", "qwen3", "gpt2")
TOKENS = 320
"""How many ids the tokenizer knows. The first three are special."""
END_OF_TEXT, START_OF_TURN, END_OF_TURN = SPECIAL = ("<|endoftext|>", "<|im_start|>", "<|im_end|>")
CHAT_TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is defined and not enable_thinking %}<think></think>{% endif %}{% endif %}"
)
CORPUS = (
    "system user assistant: the kinetic energy and the potential energy of a mass on a spring",
    "Write the Hamiltonian and the equations of motion. What is the answer to the question?",
    "T = p^2/(2m), V = k x^2/2, H = T + V, dq/dt = ∂H/∂p, dp/dt = -∂H/∂q",
)


def tiny_model(folder, family="qwen3", vocab=333, tied=True, seed=0, **config) -> Path:
    """Write a model and its tokenizer. `vocab` is the head's width; `config` overrides the architecture's keys."""
    folder = Path(folder)
    transformers.logging.disable_progress_bar()
    tokenizer = tiny_tokenizer(chat=family != "gpt2")
    settings = _architecture(family) | config
    settings = {"bos_token_id": None, "eos_token_id": tokenizer.eos_token_id} | settings
    architecture = transformers.AutoConfig.for_model(family, vocab_size=vocab, tie_word_embeddings=tied, **settings)
    with torch.random.fork_rng(devices=[]):
        model = transformers.AutoModelForCausalLM.from_config(architecture)
    _randomise(model, seed)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def tiny_tokenizer(chat=True):
    """Byte-level BPE, so that it can write any text."""
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.post_processor = processors.ByteLevel(trim_offsets=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=TOKENS, special_tokens=list(SPECIAL), initial_alphabet=alphabet, show_progress=False
    )
    backend.train_from_iterator(CORPUS, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token=END_OF_TURN if chat else END_OF_TEXT,
        pad_token=END_OF_TEXT if chat else None,
        chat_template=CHAT_TEMPLATE if chat else None,
    )


def _architecture(family):
    if family == "gpt2":
        return {"n_layer": 2, "n_embd": 64, "n_head": 4, "n_positions": 1024}
    return {
        "num_hidden_layers": 2,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 16,
        "max_position_embeddings": 4096,
    }


@torch.no_grad()
def _randomise(model, seed):
    """Norms and biases move off 1 and 0 too, so that code which forgets one of them fails.

    Every value is exact in bf16, so a 16-bit and a 32-bit load quantise to the same 4-bit weights.
    """
    generator = torch.Generator().manual_seed(seed)
    embeddings = (model.get_input_embeddings().weight, model.get_output_embeddings().weight)
    for name, parameter in model.named_parameters():
        mean = 1.0 if parameter.ndim == 1 and name.endswith("weight") else 0.0
        deviation = 0.25 if any(parameter is weight for weight in embeddings) else 0.12
        parameter.copy_(parameter.normal_(mean, deviation, generator=generator).bfloat16())


def tiny_config(folder, model=None, **sections):
    """A seeded CPU config for a written model. `model` and each section are dicts of that section's keys."""
    sections["training"] = {"seed": 0} | sections.get("training", {})
    return msgspec.convert({"model": {"path": str(folder), "device": "cpu"} | (model or {}), **sections}, Config)


@torch.no_grad()
def perturb(model, size=0.05, seed=0):
    """Move every trainable parameter of a LoraModel, as a large update would."""
    generator = torch.Generator().manual_seed(seed)
    for parameter in model.trainable.values():
        parameter.add_(torch.randn(parameter.shape, generator=generator).to(parameter.device), alpha=size)
    return model
