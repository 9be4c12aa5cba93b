"""Law 1 after many small updates, which a copy of the weights in 16 bits must not round away."""

from statistics import fmean

import pytest
import torch
from msgspec.structs import replace

from qgre.adapters.engines.native.projection import Projection
from qgre.domain.records import Sampling
from tests.support.backends import CUDA_BF16, Backend, contexts, engine_on, frames_of

CPU_BF16 = pytest.param(Backend("cpu", torch.bfloat16, triton=False), id="cpu-bf16")
SAMPLING = Sampling(max_tokens=4)
GREEDY = replace(SAMPLING, temperature=0.0)
PROMPTS = contexts(16)


def mean_logprob(readings):
    return fmean(logprob for reading in readings for logprob in reading.logprobs)


@pytest.mark.parametrize("backend", [CPU_BF16, CUDA_BF16])
@pytest.mark.parametrize(
    "model",
    [{}, {"load_in_4bit": True}, {"weight_sync_strategy": "direct_copy"}, {"fast_inference": False}],
    ids=["merge", "merge-nf4", "direct_copy", "merge-hf"],
)
def test_the_sampler_gains_what_many_small_updates_taught(backend, model, tiny):
    """The truth is the same adapter in float32, where nothing is lost."""
    folder = tiny(tied=False, hidden_size=256)
    model = {"lora_rank": 16, "lora_alpha": 32, "weight_sync_strategy": "merge"} | model
    exact = engine_on(backend._replace(dtype=torch.float32), folder, SAMPLING, model, moved=0)
    engine = engine_on(backend, folder, SAMPLING, model, moved=0)

    def greedy_frames():
        return frames_of(PROMPTS, engine.sampler.generate(PROMPTS, GREEDY, 0), advantages=(1, 1))

    taught = greedy_frames()
    before = mean_logprob(exact.logprobs.read(taught))
    for step in range(1, 21):
        exact.learner.update(taught, step, lr=2e-5)
    gain = mean_logprob(exact.logprobs.read(taught)) - before
    engine.learner.restore(exact.learner.dump())
    engine.weights.sync()
    frames = greedy_frames()
    missed = mean_logprob(exact.logprobs.read(frames)) - fmean(each for f in frames for each in f.sampler_logprobs)
    assert gain > 0.1 and abs(missed) < gain / 10


@pytest.mark.parametrize("backend", [CPU_BF16, CUDA_BF16])
@pytest.mark.parametrize("rows", [60, 200, 1100])
@pytest.mark.parametrize("rounds_twice", [False, True])
def test_a_projection_keeps_a_term_under_its_outputs_last_bit_unless_it_rounds_as_vllm(backend, rows, rounds_twice):
    generator = torch.Generator().manual_seed(0)
    x, weight, a, b = (
        (size * torch.randn(shape, generator=generator)).to(backend.device, backend.dtype)
        for size, shape in ((1, (rows, 256)), (1 / 16, (2048, 256)), (1 / 16, (4, 256)), (2e-4, (2048, 4)))
    )
    out, _ = Projection(weight, None, a, b, rounds_twice).forward(x, backend.ops)
    frozen, term = x.double() @ weight.double().T, x.double() @ a.double().T @ b.double().T
    kept = float(((out - frozen) * term).sum() / term.square().sum())
    assert kept < 0.4 if rounds_twice else kept == pytest.approx(1, abs=0.05)


def test_a_merge_that_training_cannot_match_is_warned_of_at_start(tiny):
    def warnings(backend, **model):
        paths = engine_on(backend, tiny(), SAMPLING, {"weight_sync_strategy": "merge"} | model).paths
        return [path for path in paths if path.startswith("Warning")]

    bf16 = CPU_BF16.values[0]
    [warning] = warnings(bf16, fast_inference=False)
    assert "direct_copy" in warning and "float16" in warning
    assert warnings(bf16) == warnings(bf16._replace(dtype=torch.float32), fast_inference=False) == []


@pytest.mark.parametrize(("dtype", "strategy"), [(torch.bfloat16, "direct_copy"), (torch.float32, "merge")])
def test_a_cpu_is_spared_the_copy_in_float16(tiny, dtype, strategy):
    engine = engine_on(Backend("cpu", dtype, triton=False), tiny(), SAMPLING, {"weight_sync_strategy": "auto"})
    assert any(path.endswith(f"weight sync: {strategy}") for path in engine.paths)
