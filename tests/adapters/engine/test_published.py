"""Checkpoints as they are published: multimodal, partly in 4 bits, with LongRoPE, or with an adapter's own tokens."""

import json
from functools import cache

import peft
import pytest
import safetensors.torch
import torch
import transformers
import yaml
from msgspec.structs import replace

from qgre.adapters.engines.export.exporter import export_model
from qgre.adapters.engines.model.lora_model import is_4bit, load_model
from qgre.adapters.engines.model.plan import plan_model
from qgre.adapters.engines.unsloth.plan import plan_unsloth
from qgre.adapters.engines.vllm.limits import server_limits
from qgre.adapters.engines.vllm.plan import plan_server
from qgre.adapters.pretrained.tokenizer import load_tokenizer
from qgre.domain.errors import UserError
from qgre.domain.records import Sampling
from qgre.domain.stopping import StopStrings
from tests.support import published, reference
from tests.support.backends import (
    CPU,
    CUDA_BF16,
    PLAIN,
    Backend,
    config_on,
    contexts,
    engine_on,
    frames_of,
    gradient,
    relative_error,
)
from tests.support.commands import checkpoints, cli
from tests.support.published import MULTIMODAL, SWITCH, sft_adapter
from tests.support.tiny import TOKENS, perturb, tiny_config

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

SAMPLING = Sampling(max_tokens=10, stop_token_ids=tuple(range(20, 30)))
IDS = torch.arange(TOKENS - 17, TOKENS + 3)[None]
"""Longer than the sliding window, and with the added tokens."""
TRANSFORMERS = {"fast_inference": False}
CUDA_FP16 = pytest.param(Backend("cuda", torch.float16, triton=True), id="cuda-fp16", marks=pytest.mark.gpu)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    writers = {"longrope": published.longrope_model, "partly_4bit": published.partly_4bit_model}

    @cache
    def folder(name):
        place = tmp_path_factory.mktemp(name)
        return writers[name](place) if name in writers else published.multimodal_model(place, name)

    return folder


def logits(model):
    for module in model.modules():
        module.support_avx512bf16_for_cpu = False
    with torch.no_grad():
        return model(input_ids=IDS, use_cache=False).logits


def assert_same_logits(found, expected):
    torch.testing.assert_close(logits(found), logits(expected), atol=5e-4, rtol=0)


def assert_trains(backend, folder, model=None, prompts=None, **sections):
    """The sampler, the trainer and plain transformers agree on log-probabilities, and the last two on the gradient."""
    engine = engine_on(backend, folder, SAMPLING, model, **sections)
    prompts = prompts or contexts(4)
    frames = frames_of(prompts, engine.sampler.generate(prompts, SAMPLING, 1))
    twin = reference.twin(config_on(backend, folder, model), engine.learner)
    with torch.no_grad():
        plain = [reference.logprobs_and_entropy(reference.logits_for(twin, f), f, SAMPLING)[0] for f in frames]
    drawn = torch.tensor([logprob for frame in frames for logprob in frame.sampler_logprobs])
    bound = 1e-4 if backend.exact else 0.1
    assert (torch.cat(plain).cpu() - drawn).abs().mean() < bound
    report = engine.learner.update(frames, 1, 0.0)
    assert report.outcome == "applied" and report.logprob_gap < bound
    reference.backward(twin, frames, SAMPLING)
    # In a tiny Qwen3.5, plain transformers' own bfloat16 gradient is up to 0.15 away from its float32 one.
    noise = 0.35 if twin.peft.config.model_type.startswith("qwen3_5") else 0.2
    assert relative_error(gradient(engine.learner.model), gradient(twin)) < (1e-3 if backend.exact else noise)
    return engine


def exports(config, out):
    """A trained model, with its adapter in `out`/adapter and its merge in `out`/merged."""
    model = perturb(load_model(config))
    for kind in ("adapter", "merged"):
        export_model(config, {"adapter": model.adapter_bytes()}, out / kind, merged=kind == "merged")
    return model


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
@pytest.mark.parametrize("family", MULTIMODAL)
def test_a_multimodal_model_trains_on_text(backend, family, checkpoint):
    engine = assert_trains(backend, checkpoint(family), TRANSFORMERS, training={"activation_checkpointing": True})
    assert all(pair.name.startswith("model.language_model.layers.") for pair in engine.learner.model.pairs)
    assert {pair.layer for pair in engine.learner.model.pairs if "_attn." in pair.name} >= {0, 1}


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
@pytest.mark.parametrize("family", ["qwen3_5", "gemma4"])
def test_so_it_does_in_4_bits_with_every_layer_merged(backend, family, checkpoint):
    keys = {"load_in_4bit": True, "weight_sync_strategy": "merge", "lora_target_modules": "all-linear"}
    assert_trains(backend, checkpoint(family), keys | TRANSFORMERS)


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
@pytest.mark.parametrize(
    "family",
    [
        "gemma4",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("gemma3", "gemma4_unified", "mistral3", "qwen3_5")),
    ],
)
def test_so_it_does_on_the_native_path_with_stray_image_and_audio_tokens(backend, family, checkpoint):
    prompts = [(*prompt, 330, 331, 332, 7) for prompt in contexts(2)]
    engine = assert_trains(backend, checkpoint(family), {}, prompts)
    assert any(line.startswith("training pass: packed") for line in engine.paths)


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        *((family, {}) for family in MULTIMODAL),
        ("gemma3", {"modules_to_save": ["lm_head", "norm"]}),
        ("qwen3_5", {"modules_to_save": ["embed_tokens"], "lora_target_modules": "all-linear"}),
    ],
    ids=str,
)
def test_its_exports_load_as_the_original_class(family, keys, checkpoint, tmp_path):
    folder = checkpoint(family)
    trained = exports(tiny_config(folder, keys), tmp_path)
    (name,) = json.loads((folder / "config.json").read_text())["architectures"]
    original = getattr(transformers, name)
    merged, report = original.from_pretrained(tmp_path / "merged", output_loading_info=True)
    assert not report["missing_keys"] and merged.config.architectures == [name]
    assert (tmp_path / "merged/preprocessor_config.json").exists()
    assert_same_logits(merged, trained.peft)
    adapter = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter", dtype=torch.float32)
    assert type(adapter.get_base_model()) is original
    assert_same_logits(adapter, trained.peft)
    assert all("language_model" in key or "lm_head" in key for key in adapter.state_dict() if ".default." in key)
    restarted = load_model(tiny_config(folder, {"adapter_path": str(tmp_path / "adapter")}))
    assert restarted.adapter_bytes() == trained.adapter_bytes()


def test_the_towers_take_no_memory_and_reach_a_merge_unquantised(checkpoint, tmp_path):
    config = tiny_config(checkpoint("gemma4"), {"load_in_4bit": True})
    trained = exports(config, tmp_path)
    assert not any("tower" in name for name, _ in trained.peft.named_parameters())
    before, after = (
        safetensors.torch.load_file(folder / "model.safetensors")
        for folder in (checkpoint("gemma4"), tmp_path / "merged")
    )
    towers = [name for name in before if "language_model" not in name]
    assert before.keys() == after.keys() and len(towers) > 20
    assert all(torch.equal(before[name].float(), after[name]) for name in towers)


@pytest.mark.parametrize(
    ("family", "loader", "note"),
    [("gemma3", "AutoModelForImageTextToText", True), ("qwen3_5", "AutoModelForCausalLM", False)],
)
def test_it_starts_from_an_adapter_for_the_towers_too_or_for_the_text_class(family, loader, note, checkpoint, tmp_path):
    base = getattr(transformers, loader).from_pretrained(checkpoint(family), dtype=torch.float32)
    adapter = sft_adapter(base, tmp_path)
    model = load_model(tiny_config(checkpoint(family), {"adapter_path": str(tmp_path)}))
    assert_same_logits(model.peft, adapter)
    assert any("left out" in line for line in model.notes) is note


@pytest.mark.parametrize("family", ["qwen3_5", "gemma4"])
def test_every_command_takes_it_and_a_resume_is_exact(family, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"prompt": f"What is the energy of mass {number}?"} for number in range(4)]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (tmp_path / "reward.py").write_text("def reward(completion):\n    return len(completion) % 5 / 4\n")
    config = {
        "model": {"path": str(checkpoint(family)), "device": "cpu"},
        "data": {"train_files": ["rows.jsonl"], "eval_fraction": 0.5, "train_batch_size": 2},
        "generation": {"max_tokens": 6},
        "reward": "reward.py:reward",
        "training": {"seed": 0, "lr_scheduler": "constant", "reward_workers": 1, "log_attention_patterns": True},
        "logging": {"metrics": ["console"]},
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))

    def train(run, steps):
        settings = f"--set=logging.output_dir={run}", f"--set=training.total_steps={steps}"
        return cli("train", "--config", "config.yaml", *settings)

    commands = [cli("check", "--config", "config.yaml"), train("whole", 2), train("halves", 1), train("halves", 2)]
    commands += [cli("eval", "halves"), cli("export", "halves", "out", "--merged")]
    assert [ended.status for ended in commands] == [0] * 6, commands
    whole, halves = (checkpoints(tmp_path / run)[-1] / "learner.adapter.safetensors" for run in ("whole", "halves"))
    assert whole.read_bytes() == halves.read_bytes()
    assert any(tensor.any() for key, tensor in safetensors.torch.load_file(whole).items() if "lora_B" in key)


@pytest.mark.parametrize(
    "backend",
    [
        CPU,
        *(
            pytest.param(Backend("cpu", dtype, triton=False), id=str(dtype))
            for dtype in (torch.float16, torch.bfloat16)
        ),
        CUDA_FP16,
        CUDA_BF16,
    ],
)
@pytest.mark.parametrize("native", [True, False], ids=["native", "transformers"])
@pytest.mark.parametrize("strategy", ["merge", "direct_copy"])
def test_a_checkpoint_partly_in_4_bits_trains_in_any_dtype(backend, native, strategy, checkpoint):
    keys = {"load_in_4bit": "auto", "fast_inference": native, "weight_sync_strategy": strategy}
    assert_trains(backend, checkpoint("partly_4bit"), keys)


def test_it_is_planned_and_exported_as_it_is_stored(checkpoint, tmp_path):
    config = tiny_config(checkpoint("partly_4bit"))
    trained = exports(config, tmp_path)
    packed = sum(2 * weight.numel() for weight in trained.peft.parameters() if is_4bit(weight))
    assert 0 < plan_model(config).four_bit_parameters == packed < plan_model(config).linear_parameters
    assert_same_logits(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged"), trained.peft)
    stored = safetensors.torch.load_file(tmp_path / "merged/model.safetensors")
    assert {tensor.dtype for tensor in stored.values()} == {torch.float32}
    in_bf16 = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter", device_map="cpu")
    assert relative_error(logits(in_bf16), logits(trained.peft)) < 0.05


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
@pytest.mark.parametrize("top_k", [0, 20])
def test_with_longrope_each_token_has_the_probability_that_its_prefix_alone_gives(backend, top_k, checkpoint):
    """The rows lie below the switch, cross it at different steps, start on it, and start past it."""
    sampling, folder = Sampling(max_tokens=6, top_k=top_k), checkpoint("longrope")
    prompts = [tuple(range(50 + length, 50 + 2 * length)) for length in (3, *range(SWITCH - 5, SWITCH + 3))]
    engine = engine_on(backend, folder, sampling, training={"activation_checkpointing": True})
    frames = frames_of(prompts, engine.sampler.generate(prompts, sampling, 1))
    assert {len(frame.targets) for frame in frames} == {6}
    twin, gaps = reference.twin(config_on(backend, folder), engine.learner), []
    for frame in frames:
        ids = torch.tensor([frame.input_ids], device=twin.device)
        rows = [twin.peft(input_ids=ids[:, : end + 1]).logits[0, -1] for end in range(frame.start, ids.shape[1])]
        logprobs = reference.logprobs_and_entropy(torch.stack(rows), frame, sampling)[0]
        gaps.append(logprobs.detach().cpu() - torch.tensor(frame.sampler_logprobs))
        (-frame.weight * logprobs @ logprobs.new_tensor(frame.advantages)).backward()
    bound = 1e-4 if backend.exact else 0.1
    assert torch.cat(gaps).abs().mean() < bound
    assert engine.learner.update(frames, 1, 0.0).logprob_gap < bound
    # In a tiny Qwen3.5, plain transformers' own bfloat16 gradient is up to 0.15 away from its float32 one.
    noise = 0.35 if twin.peft.config.model_type.startswith("qwen3_5") else 0.2
    assert relative_error(gradient(engine.learner.model), gradient(twin)) < (1e-3 if backend.exact else noise)


def test_a_stop_string_is_found_across_the_switch(checkpoint):
    sampling, prompt = Sampling(max_tokens=8), tuple(range(50, 48 + SWITCH))
    sampler = engine_on(PLAIN, checkpoint("longrope"), sampling).sampler
    (free,) = sampler.generate([prompt], sampling, 1)
    stop = StopStrings(("".join(f"[{token}]" for token in free.token_ids[2:4]),), lambda token: b"[%d]" % token)
    (cut,) = sampler.generate([prompt], replace(sampling, stop=stop), 1)
    assert (cut.token_ids, cut.finish_reason) == (free.token_ids[:4], "stop")


GROWN, NEW = TOKENS + 3, list(range(TOKENS, TOKENS + 3))
BOTH = ["embed_tokens", "lm_head"]
ADDED_TOKENS = {
    "both-trained": ({"tied": False}, {"modules_to_save": BOTH}),
    "both-trained-and-saved": ({}, {"modules_to_save": BOTH, "save_embedding_layers": True}),
    "one-trained": ({}, {"modules_to_save": ["embed_tokens"], "save_embedding_layers": True}),
    "trained-tied": ({}, {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True}),
    "saved": ({}, {"save_embedding_layers": True}),
    "saved-untied": ({"tied": False}, {"save_embedding_layers": True}),
    "saved-shrunk": ({"vocab": 333}, {"save_embedding_layers": True}),
    "saved-in-spare-rows": ({"vocab": GROWN}, {"save_embedding_layers": True}),
    "rows": ({}, {"trainable_token_indices": NEW}),
    "rows-and-saved": ({}, {"trainable_token_indices": {"embed_tokens": NEW[1:]}, "save_embedding_layers": True}),
    "rows-untied": ({"tied": False}, {"trainable_token_indices": dict.fromkeys(BOTH, NEW)}),
}


def with_added_tokens(case, tiny, folder):
    shape, options = ADDED_TOKENS[case]
    base = tiny(**{"vocab": TOKENS} | shape)
    return base, sft_adapter(transformers.AutoModelForCausalLM.from_pretrained(base), folder, GROWN, **options)


@pytest.mark.parametrize("case", ADDED_TOKENS)
def test_an_adapter_with_added_tokens_starts_a_run_and_is_exported_with_them(case, tiny, tmp_path):
    base, adapter = with_added_tokens(case, tiny, tmp_path / "sft")
    config = tiny_config(base, {"adapter_path": str(tmp_path / "sft")})
    assert_same_logits(load_model(config).peft, adapter)
    trained = exports(config, tmp_path)
    assert_same_logits(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "merged"), trained.peft)
    plain = transformers.AutoModelForCausalLM.from_pretrained(base)
    plain.resize_token_embeddings(GROWN, mean_resizing=False)
    assert_same_logits(peft.PeftModel.from_pretrained(plain, tmp_path / "adapter"), trained.peft)
    assert_same_logits(load_model(tiny_config(base, {"adapter_path": str(tmp_path / "adapter")})).peft, trained.peft)


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
@pytest.mark.parametrize(("case", "keys"), [("both-trained", {}), ("rows", {"load_in_4bit": True})], ids=str)
def test_it_trains_and_may_stop_at_an_added_token(backend, case, keys, tiny, tmp_path):
    base, _ = with_added_tokens(case, tiny, tmp_path)
    keys = keys | {"adapter_path": str(tmp_path)}
    assert_trains(backend, base, keys)
    config = tiny_config(base, keys, generation={"stop_token_ids": NEW[-1:]})
    assert load_tokenizer(config).stop_token_ids == (NEW[-1],)


def test_embeddings_for_another_base_are_refused(tiny, tmp_path):
    with_added_tokens("saved", tiny, tmp_path)
    with pytest.raises(UserError, match="another width"):
        plan_model(tiny_config(tiny(hidden_size=32), {"adapter_path": str(tmp_path)}))


@pytest.mark.parametrize("family", ["gemma3", "gemma4"])
def test_a_multimodal_model_takes_added_tokens_unless_their_per_layer_embeddings_are_lost(family, checkpoint, tmp_path):
    def write(**options):
        base = transformers.AutoModelForImageTextToText.from_pretrained(checkpoint(family), dtype=torch.float32)
        return sft_adapter(base, tmp_path / "sft", 340, True, target_modules=r".*language_model.*\.q_proj", **options)

    adapter = write()
    config = tiny_config(checkpoint(family), {"adapter_path": str(tmp_path / "sft")})
    if family == "gemma4":
        with pytest.raises(UserError, match="embed_tokens_per_layer"):
            plan_model(config)
        adapter = write(modules_to_save=["embed_tokens_per_layer"])
    assert_same_logits(load_model(config).peft, adapter)
    trained = exports(config, tmp_path)
    assert_same_logits(type(adapter.get_base_model()).from_pretrained(tmp_path / "merged"), trained.peft)


def test_vllm_and_unsloth_refuse_what_they_cannot_run_and_name_the_torch_engine(checkpoint, tiny, tmp_path):
    base, _ = with_added_tokens("saved", tiny, tmp_path)
    configs = {
        "gemma3": tiny_config(checkpoint("gemma3"), {"dtype": "bfloat16"}),
        "embeddings": tiny_config(base, {"dtype": "bfloat16", "adapter_path": str(tmp_path)}),
    }
    for cause, config in configs.items():
        with pytest.raises(UserError, match=rf"{cause}.*Use model\.engine: torch\.$"):
            plan_unsloth(config)
        with pytest.raises(UserError, match=rf"{cause}.*Use model\.engine: torch\.$"):
            plan_server(config, plan_model(config))

    def limits(max_tokens):
        config = tiny_config(
            checkpoint("longrope"), data={"max_prompt_length": 8}, generation={"max_tokens": max_tokens}
        )
        return server_limits(config, plan_model(config), 0)

    assert limits(SWITCH - 8)["max_model_len"] == SWITCH
    with pytest.raises(UserError, match=r"LongRoPE.* by 1 in all, or use model\.engine: torch"):
        limits(SWITCH - 7)


def test_a_stop_id_that_only_the_outer_config_names_is_found(tmp_path):
    folder = published.multimodal_model(tmp_path, "gemma3")
    (folder / "generation_config.json").unlink()
    assert 106 in load_tokenizer(tiny_config(folder)).stop_token_ids
