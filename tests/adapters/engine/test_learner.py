"""The learner's gradient against a plain reference, and what it does when things go wrong."""

import math

import pytest
import torch
from msgspec.structs import replace

from qgre.adapters.engines import assembly as trainer
from qgre.adapters.engines.learner import micro_batches, tiling
from qgre.adapters.engines.native.packed_pass import PackedPass
from qgre.domain.errors import QgreError
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.records import Sampling
from tests.support import reference
from tests.support.backends import (
    CPU,
    CUDA_BF16,
    CUDA_FP32,
    INTERPRETED,
    NATIVE,
    PLAIN,
    config_on,
    contexts,
    engine_on,
    frames_of,
    gradient,
    relative_error,
)

FREE = Sampling(max_tokens=12, stop_token_ids=tuple(range(20, 40)), temperature=0.8)


def sample(engine, sampling=FREE, count=8, **columns):
    return frames_of(contexts(count), engine.sampler.generate(contexts(count), sampling, 1), **columns)


def gradient_of(engine, frames):
    assert engine.learner.update(frames, 1, 0.0).outcome == "applied"
    return gradient(engine.learner.model)


def assert_matches_reference(backend, folder, sampling=FREE, model=None, count=8, sections=None, **columns):
    engine = engine_on(backend, folder, sampling, model, **sections or {})
    frames = sample(engine, sampling, count, **columns)
    twin = reference.twin(config_on(backend, folder, model), engine.learner)
    reference.backward(twin, frames, sampling)
    assert relative_error(gradient_of(engine, frames), gradient(twin)) < backend.tolerance


@pytest.mark.parametrize("backend", NATIVE)
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gpt2"])
@pytest.mark.parametrize("four_bit", [False, True], ids=["dense", "nf4"])
@pytest.mark.parametrize("checkpointing", [False, True], ids=["stored", "recomputed"])
def test_the_gradient_is_the_references(backend, family, four_bit, checkpointing, tiny):
    sections = {"training": {"activation_checkpointing": checkpointing}}
    assert_matches_reference(backend, tiny(family), model={"load_in_4bit": four_bit}, sections=sections)


@pytest.mark.parametrize("backend", NATIVE)
@pytest.mark.parametrize("filters", [{}, {"top_k": 20, "top_p": 0.8}, {"top_k": 200, "min_p": 1e-4}], ids=str)
@pytest.mark.parametrize("bonus", [{}, {"entropy_bonus": (0, 1)}], ids=["plain", "entropy"])
@pytest.mark.parametrize("saved", [[], ["lm_head", "embed_tokens"]], ids=["frozen", "trained"])
def test_so_it_is_through_every_path_of_the_head(backend, filters, bonus, saved, tiny, monkeypatch):
    monkeypatch.setattr(trainer, "TILE_BYTES", tiling.TILE_BYTES // 30_000 if backend.triton else 200_000)
    assert_matches_reference(backend, tiny(), replace(FREE, **filters), {"modules_to_save": saved}, **bonus)


@pytest.mark.parametrize("backend", NATIVE)
@pytest.mark.parametrize("filters", [{"top_p": 0.8}, {"top_k": 20}], ids=str)
def test_so_it_is_under_a_repetition_penalty(backend, filters, tiny, monkeypatch):
    monkeypatch.setattr(trainer, "TILE_BYTES", 200_000)
    sampling = replace(FREE, repetition_penalty=1.5, **filters)
    assert_matches_reference(backend, tiny(), sampling, {"modules_to_save": ["lm_head"]}, entropy_bonus=(0, 1))


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
@pytest.mark.parametrize("switch", ["use_fused_logprobs", "use_triton_logprobs"])
def test_so_it_is_with_the_fast_head_switched_off(backend, switch, tiny):
    assert_matches_reference(backend, tiny(), sections={"algorithm": {switch: False}})


@pytest.mark.parametrize("backend", [INTERPRETED])
def test_so_it_is_when_every_kernel_is_interpreted(backend, tiny):
    sampling = replace(FREE, max_tokens=2, top_p=0.9)
    assert_matches_reference(backend, tiny(num_hidden_layers=1), sampling, count=2, entropy_bonus=(0, 1))


@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
def test_micro_batches_do_not_change_the_gradient(family, tiny):
    engines = [engine_on(PLAIN, tiny(family), FREE, training={"micro_batch_tokens": size}) for size in (1, 70, 9999)]
    frames = sample(engines[0])
    passes = [engine.learner.update(frames, 1, 0.0).metrics["micro_batches"] for engine in engines]
    assert passes[0] == 8 > passes[1] > passes[2] == 1
    for engine in engines[:2]:
        assert relative_error(gradient(engine.learner.model), gradient(engines[2].learner.model)) < 1e-5


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
def test_samples_and_gradients_repeat_bit_for_bit(backend, tiny):
    sampling = Sampling(max_tokens=40 if backend.exact else 600, top_k=20)
    engines = [engine_on(backend, tiny(), sampling, {"modules_to_save": ["lm_head", "embed_tokens"]}) for _ in range(2)]
    assert torch.equal(*(gradient_of(engine, sample(engine, sampling)) for engine in engines))


def test_the_gradient_is_clipped(tiny):
    engine = engine_on(PLAIN, tiny(), FREE, training={"max_grad_norm": 0.01})
    assert engine.learner.update(sample(engine), 1, 0.0).metrics["grad_norm"] > 1
    assert float(gradient(engine.learner.model).norm()) == pytest.approx(0.01, rel=1e-3)


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
def test_a_nan_leaves_weights_and_optimizer_untouched(backend, tiny):
    engine = engine_on(backend, tiny(), FREE, training={"optimizer": "auto"})
    frames = sample(engine)
    engine.learner.update(frames, 1, 1e-3)
    before = engine.learner.dump()
    poisoned = replace(frames[0], advantages=(math.nan, *frames[0].advantages[1:]))
    assert engine.learner.update([poisoned, *frames[1:]], 2, 1e-3).outcome == "non_finite"
    assert engine.learner.dump() == before
    assert engine.learner.update(frames, 3, 1e-3).outcome == "applied"


@pytest.mark.parametrize(("launch_bound", "expected"), [(0, [False] * 3), (10_000, [True])], ids=["slow", "fast"])
def test_a_fast_card_recomputes_rather_than_wait_for_many_small_passes(launch_bound, expected, tiny, monkeypatch):
    engine, passes, hidden = engine_on(PLAIN, tiny(), FREE), [], PackedPass.hidden
    frames = [AlignedLossFrame((first,) * 40, 39, (5,), None, (1.0,)) for first in (3, 4, 5)]
    monkeypatch.setattr(micro_batches, "_room", lambda free: 200)
    monkeypatch.setattr(PackedPass, "token_bytes", lambda self, checkpointing: 1 if checkpointing else 4)
    monkeypatch.setattr(PackedPass, "hidden", lambda *arguments: passes.append(arguments[2]) or hidden(*arguments))
    engine.logprobs._training_pass.launch_bound_tokens = launch_bound
    assert engine.learner.update(frames, 1, 0.0).outcome == "applied"
    assert passes == expected


def failing_above(tokens, monkeypatch, error=torch.OutOfMemoryError):
    """A forward pass over more tokens than this runs out of memory."""
    hidden = PackedPass.hidden

    def limited(self, frames, checkpointing=False):
        if sum(len(frame.input_ids) for frame in frames) > tokens:
            raise error
        return hidden(self, frames, checkpointing)

    monkeypatch.setattr(PackedPass, "hidden", limited)


@pytest.mark.parametrize(
    "error",
    [torch.OutOfMemoryError(), RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")],
    ids=["allocator", "cublas"],
)
def test_running_out_of_memory_retries_smaller_with_the_same_gradient(tiny, monkeypatch, error):
    engine = engine_on(PLAIN, tiny(), FREE)
    frames = sample(engine)
    expected = gradient_of(engine, frames)
    failing_above(50, monkeypatch, error)
    report = engine.learner.update(frames, 1, 0.0)
    assert "out of memory" in report.notices[0].text
    assert relative_error(gradient(engine.learner.model), expected) < 1e-5


def test_another_error_is_not_taken_for_it(tiny, monkeypatch):
    engine = engine_on(PLAIN, tiny(), FREE)
    frames = sample(engine)
    failing_above(50, monkeypatch, RuntimeError("CUDA error: an illegal memory access was encountered"))
    with pytest.raises(RuntimeError, match="illegal"):
        engine.learner.update(frames, 1, 0.0)


def test_running_out_of_memory_for_one_sequence_gives_advice(tiny, monkeypatch):
    engine = engine_on(PLAIN, tiny(), FREE)
    frames = sample(engine)
    failing_above(0, monkeypatch)
    with pytest.raises(QgreError, match=r"generation\.max_tokens"):
        engine.learner.update(frames, 1, 0.0)


@pytest.mark.parametrize("backend", [CUDA_FP32])
def test_a_real_out_of_memory_error_is_survived(backend, tiny):
    sampling = Sampling(max_tokens=500)
    engine = engine_on(backend, tiny(intermediate_size=4096), sampling, training={"micro_batch_tokens": 32768})
    frames = sample(engine, sampling, 32)
    expected = gradient_of(engine, frames)
    torch.cuda.empty_cache()
    cap = torch.cuda.memory_reserved() + 400 * 2**20
    torch.cuda.set_per_process_memory_fraction(cap / torch.cuda.get_device_properties(0).total_memory)
    try:
        report = engine.learner.update(frames, 1, 0.0)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert "out of memory" in report.notices[0].text
    assert relative_error(gradient(engine.learner.model), expected) < 1e-4


def test_reference_and_lagged_policies_are_the_earlier_weights(tiny):
    engine = engine_on(PLAIN, tiny(), FREE, moved=0.0, algorithm={"kl_coef": 0.1, "llds_lag": 2})
    frames, history = sample(engine), []
    for step in range(1, 5):
        history.append(engine.logprobs.read(frames))
        assert engine.logprobs.read(frames, "reference") == history[0]
        assert engine.logprobs.read(frames, "lagged") == history[max(0, step - 3)]
        engine.learner.update(frames, step, 1e-2)
    assert history[-1] != history[-2]
    resumed = engine_on(PLAIN, tiny(), FREE, moved=0.0, algorithm={"kl_coef": 0.1, "llds_lag": 2})
    resumed.learner.restore(engine.learner.dump())
    for policy in ("current", "reference", "lagged"):
        assert resumed.logprobs.read(frames, policy) == engine.logprobs.read(frames, policy)


@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
def test_a_probe_sees_what_precedes_its_target_and_nothing_later(family, tiny):
    sampling = Sampling(max_tokens=6)
    engine = engine_on(PLAIN, tiny(family), sampling)
    frame = sample(engine, sampling)[0]
    ids = list(frame.input_ids)
    ids[frame.start + 3] += 1  # the token that is target 2
    original, changed = engine.logprobs.read([frame, replace(frame, input_ids=tuple(ids))], probes=[[2, 3], [2, 3]])
    assert torch.allclose(original.features[0], changed.features[0], atol=1e-5)
    assert not torch.allclose(original.features[1], changed.features[1], atol=1e-2)
