"""Each model family on the native path against transformers, with contexts longer than its window."""

from functools import cache

import pytest
import torch
from msgspec.structs import replace
from torch.utils._python_dispatch import TorchDispatchMode

from qgre.adapters.engines.device import attention
from qgre.adapters.engines.footprint import footprint_of
from qgre.adapters.engines.model.plan import GIB, plan_model
from qgre.adapters.engines.native import attention as packed
from qgre.adapters.engines.native import capacity, decoder, rows
from qgre.adapters.engines.native.backbone import Backbone
from qgre.adapters.engines.native.fit import native_obstacle
from qgre.adapters.engines.native.packing import pack
from qgre.adapters.engines.native.spec import Heads
from qgre.adapters.engines.ops import reference as plain
from qgre.domain.records import Sampling
from tests.adapters.engine.test_scheduler import STOP_STRINGS, TURNS, first_turns, play
from tests.support import reference
from tests.support.backends import (
    CPU,
    CUDA_BF16,
    CUDA_FP32,
    INTERPRETED,
    NATIVE,
    PLAIN,
    Backend,
    Replays,
    config_on,
    contexts,
    engine_on,
    frames_of,
    gradient,
    relative_error,
)
from tests.support.families import STRUCTURES, family_model

LONG = pytest.mark.long
SAMPLING = Sampling(max_tokens=12, stop_token_ids=tuple(range(20, 40)))
NEWEST = ["gemma3", "gemma4", "qwen3.5"]
EVERY_LAYER = {"lora_target_modules": "all-linear", "lora_rank": 4, "lora_alpha": 8}
CPU_BF16 = pytest.param(Backend("cpu", torch.bfloat16, triton=False), id="cpu-bf16", marks=LONG)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return cache(lambda name, **changes: family_model(tmp_path_factory.mktemp(name), name, **changes))


def native_engine(backend, folder, sampling=SAMPLING, model=None, **sections):
    engine = engine_on(backend, folder, sampling, EVERY_LAYER | (model or {}), **sections)
    assert any(line.startswith("training pass: packed") for line in engine.paths), engine.paths
    return engine


def assert_follows_transformers(backend, engine, folder, frames, model=None):
    """In the sampler's log-probabilities, the trainer's logits and the adapter's gradient."""
    twin = reference.twin(config_on(backend, folder, EVERY_LAYER | (model or {})), engine.learner)
    with torch.no_grad():
        logits = [reference.logits_for(twin, frame) for frame in frames]
        hidden = engine.logprobs._training_pass.hidden(frames).at_targets(frames)
    assert relative_error(engine.sampler.head.sampling_logits(hidden), torch.cat(logits)) < backend.tolerance
    expected = [reference.logprobs_and_entropy(*pair, SAMPLING)[0] for pair in zip(logits, frames, strict=True)]
    gaps = torch.cat(expected).cpu() - torch.tensor([each for frame in frames for each in frame.sampler_logprobs])
    assert gaps.abs().max() < 2e-4 if backend.exact else gaps.abs().mean() < 0.1
    assert engine.learner.update(frames, 1, 0.0).outcome == "applied"
    reference.backward(twin, frames, SAMPLING)
    assert relative_error(gradient(engine.learner.model), gradient(twin)) < (2e-4 if backend.exact else 0.2)


def assert_trains(backend, folder, prompts, model=None, sampling=SAMPLING, **training):
    engine = native_engine(backend, folder, sampling, model, training=training)
    frames = frames_of(prompts, engine.sampler.generate(prompts, sampling, 1))
    assert_follows_transformers(backend, engine, folder, frames, model)
    return frames


@pytest.mark.parametrize("backend", [*NATIVE, CPU_BF16])
@pytest.mark.parametrize("family", STRUCTURES)
def test_it_samples_and_trains_as_transformers_does(backend, family, folder):
    frames = assert_trains(backend, folder(family), contexts(), activation_checkpointing=family in NEWEST)
    assert len({len(frame.targets) for frame in frames}) > 1


@LONG
@pytest.mark.parametrize("backend", [*NATIVE, CPU_BF16])
@pytest.mark.parametrize("family", NEWEST)
@pytest.mark.parametrize("strategy", ["merge", "direct_copy"])
@pytest.mark.parametrize("four_bit", [False, True], ids=["dense", "nf4"])
def test_so_it_does_for_every_strategy_and_base_with_long_prompts(backend, family, strategy, four_bit, folder):
    """The prompts span several chunks of the delta rule, and make a tree of four levels."""
    stem = sum(contexts(12), ())
    prompts = [stem[:70], stem[:150], stem[:150], (*stem[:151], 5), (*stem[:100], 7), stem[1:3]]
    assert_trains(backend, folder(family), prompts, {"weight_sync_strategy": strategy, "load_in_4bit": four_bit})


@LONG
@pytest.mark.parametrize("family", NEWEST)
@pytest.mark.parametrize(
    "model",
    [
        {"lora_target_modules": "auto"},
        {"lora_target_modules": ["v_proj"]},
        {"modules_to_save": ["lm_head", "embed_tokens"]},
    ],
    ids=str,
)
def test_so_it_does_under_other_adapters(family, model, folder):
    assert_trains(PLAIN, folder(family), contexts(), model, activation_checkpointing=True)


@LONG
@pytest.mark.parametrize("backend", [INTERPRETED])
@pytest.mark.parametrize("family", [*NEWEST, "gemma4-large"])
def test_so_it_does_when_every_kernel_is_interpreted(backend, family, folder):
    prompts = [contexts()[0][:11], contexts()[0][:10]]
    assert_trains(backend, folder(family), prompts, {"weight_sync_strategy": "direct_copy"}, Sampling(max_tokens=3))


@pytest.mark.parametrize("backend", [CUDA_FP32, CUDA_BF16, pytest.param(PLAIN, id="cpu", marks=LONG)])
@pytest.mark.parametrize(
    ("family", "widths"),
    [
        ("gemma3", {"head_dim": 256, "query_pre_attn_scalar": 256}),
        ("gemma4", {"head_dim": 256, "global_head_dim": 512}),
        ("qwen3.5", {"head_dim": 256, "linear_key_head_dim": 128, "linear_value_head_dim": 128}),
    ],
    ids=NEWEST,
)
def test_so_it_does_with_heads_as_wide_as_the_published_ones(backend, family, widths, folder):
    assert_trains(backend, folder(family, **widths), [sum(contexts(12), ()), *contexts()])


def test_so_it_does_with_attention_in_blocks(folder, monkeypatch):
    monkeypatch.setattr(attention, "_BLOCK_SCORES", 2**9)
    monkeypatch.setattr(packed, "needs_blocks", lambda device, flash: True)
    assert_trains(PLAIN, folder("mistral"), contexts(3))


class Calls(TorchDispatchMode):
    """Notes the attention calls' arguments by their names in PyTorch's schemas."""

    def __init__(self):
        super().__init__()
        self.named = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if "attention" in func.__name__:
            self.named.append(dict(zip((each.name for each in func._schema.arguments), args, strict=False)) | kwargs)
        if func is torch.ops.aten._efficient_attention_backward.default:  # its meta kernel has an older signature
            return tuple(torch.empty_like(self.named[-1][name]) for name in ("query", "key", "value", "out"))
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("width", "window", "expected"),
    [(256, 8, {"is_causal": True, "window_size_left": 7}), (512, None, {"custom_mask_type": 2, "bias": None})],
)
def test_pytorchs_fused_attention_takes_the_arguments_that_a_gpu_would_give_it(width, window, expected):
    packing, heads = pack(contexts(), [(5, 6)] * 6), Heads(4, 1, width, 0.3, window, "any")
    qkv = torch.empty(len(packing.tokens), 6, width, dtype=torch.bfloat16, device="meta", requires_grad=True)
    fused = packed.PackedAttention(packing, plain, qkv.device, flash=True)
    with Calls() as calls:
        out = fused.attend(*fused.split(qkv, heads, None), heads)
        out.sum().backward()
    forward, backward = calls.named
    assert all(call.items() >= (expected | {"scale": 0.3, "dropout_p": 0.0}).items() for call in calls.named)
    assert backward["out"].shape == backward["query"].shape == forward["query"].shape
    assert out.shape == (len(qkv), 4, width) and qkv.grad.shape == qkv.shape


@pytest.mark.gpu
@pytest.mark.parametrize(("width", "window"), [(256, 8), (256, None), (512, None), (512, 8)])
def test_pytorchs_fused_attention_gives_the_plain_outputs_and_gradients(width, window):
    prompts = [sum(contexts(12), ()), *contexts()]
    packing, heads = pack(prompts, [(5, 6, 7)] * 7), Heads(4, 1, width, width**-0.5, window, "any")
    inputs, found = torch.randn(len(packing.tokens), 10, width, device="cuda").bfloat16(), []
    for dtype in (torch.bfloat16, torch.float32):
        qkv = inputs[:, :6].to(dtype).requires_grad_()
        attention = packed.PackedAttention(packing, plain, qkv.device, flash=dtype == torch.bfloat16)
        out = attention.attend(*attention.split(qkv, heads, None), heads)
        out.backward(inputs[:, 6:].to(dtype))
        found.append([out, *qkv.grad.split([4, 1, 1], dim=1)])
    assert max(map(relative_error, *found)) < 0.01


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
@pytest.mark.parametrize("family", ["gemma4", "qwen3.5", pytest.param("gemma3", marks=LONG)])
def test_a_later_turn_prefills_only_what_was_heard_and_follows_transformers(backend, family, folder, monkeypatch):
    engine, counts, prefill = native_engine(backend, folder(family)), [], Backbone.packed
    with monkeypatch.context() as patch:
        patch.setattr(Backbone, "packed", lambda *args: counts.append(len(args[1].tokens)) or prefill(*args))
        outputs = play(engine.scheduler, first_turns(replace(SAMPLING, max_tokens=60), count=3))
    assert sum(counts[1:]) == (TURNS - 1) * (0 + 1 + 2)
    frames = frames_of([each.request.context_ids for each in outputs], [each.completion for each in outputs])
    assert_follows_transformers(backend, engine, folder(family), frames[TURNS - 1 :: TURNS])


@pytest.mark.parametrize(
    ("slots", "late"), [(1000, True), *(pytest.param(90, late, marks=LONG) for late in (False, True))]
)
def test_stop_strings_late_looks_and_a_small_cache_leave_no_trace_in_a_recurrent_state(
    slots, late, folder, monkeypatch
):
    sampling = Sampling(max_tokens=60, stop=STOP_STRINGS)
    engine = native_engine(PLAIN, folder("qwen3.5"), sampling)
    monkeypatch.setattr(engine.sampler.capacity, "_graphs", late)
    monkeypatch.setattr(capacity, "plan_cache", lambda wanted, *_: (min(wanted, slots), False))
    monkeypatch.setattr(rows, "_FIRST_RESERVE", 2)
    monkeypatch.setattr(decoder, "Graphs", Replays)
    monkeypatch.setattr(decoder, "download", lambda tensor: tensor.clone().cpu)
    outputs = play(engine.scheduler, first_turns(sampling), delay=lambda row: row % 2)
    assert {each.completion.finish_reason for each in outputs} == {"stop", "length"}
    frames = frames_of([each.request.context_ids for each in outputs], [each.completion for each in outputs])
    for frame, reading in zip(frames, engine.logprobs.read(frames), strict=True):
        assert frame.sampler_logprobs == pytest.approx(list(reading.logprobs), abs=2e-4)


@pytest.mark.parametrize("family", [pytest.param("gemma4", marks=LONG), "qwen3.5"])
def test_the_memory_plan_counts_what_the_cache_takes(family, folder):
    engine = native_engine(PLAIN, folder(family))
    engine.sampler.generate(contexts(), SAMPLING, 0)
    built, spec = engine.sampler.capacity._decoder, engine.sampler.capacity._backbone.spec
    assert sum(part.nbytes for part in built.cache.keys_values.values()) == (built.size.slots + 1) * spec.slot_bytes
    assert sum(part.nbytes for state in built.cache.states.values() for part in state) == 7 * spec.row_bytes
    config = config_on(PLAIN, folder(family), generation={"max_tokens": 1000})
    planned = footprint_of(config, plan_model(config), 24, 200, 80 * GIB).gib["kv_cache"]
    assert planned == round(200 * (1280 * spec.slot_bytes + spec.row_bytes) / GIB, 3)
    assert capacity.most_rows(spec, 40 * spec.row_bytes) == (10 if family == "qwen3.5" else capacity.MOST_ROWS)


def obstacle_of(folder, **model):
    config = config_on(PLAIN, folder, model)
    return native_obstacle(config, plan_model(config))


@pytest.mark.parametrize(
    ("family", "changes", "reason"),
    [
        ("gemma3", {"attn_logit_softcapping": 5.0}, "attn_logit_softcapping"),
        ("gemma3", {"hidden_activation": "relu"}, "activation"),
        ("gemma4", {"enable_moe_block": True, "num_experts": 2, "top_k_experts": 1, "moe_intermediate_size": 8}, "moe"),
    ],
    ids=["cap", "activation", "experts"],
)
def test_what_is_not_computed_is_named(family, changes, reason, folder):
    assert reason in obstacle_of(folder(family, **changes))


def test_an_adapter_on_some_layers_of_a_kind_is_named(folder):
    assert "layer to layer" in obstacle_of(folder("gemma3"), lora_target_modules=["1.self_attn.q_proj"])
