"""The samplers against transformers' forward pass and its own logits processors."""

import pytest
import torch
from msgspec.structs import replace

from qgre.adapters.engines.native import decoder, rows
from qgre.adapters.engines.native.capacity import Capacity
from qgre.adapters.engines.native.decoder import Decoder, Size
from qgre.adapters.engines.ops.picking import draw_uniforms, pick
from qgre.domain.errors import UserError
from qgre.domain.records import Sampling
from qgre.domain.stopping import StopStrings
from tests.support import reference
from tests.support.backends import (
    CPU,
    CUDA_BF16,
    CUDA_FP32,
    INTERPRETED,
    NATIVE,
    PLAIN,
    Replays,
    config_on,
    contexts,
    engine_on,
    frames_of,
)
from tests.support.tiny import perturb

STOPS = tuple(range(20, 50))
FREE = Sampling(max_tokens=20, stop_token_ids=STOPS)
STOP_STRINGS = StopStrings(("07", "31", "950"), lambda token_id: b"%02d" % (token_id % 100))
FILTERS = {
    "temperature": {"temperature": 0.6},
    "top-k": {"top_k": 5},
    "wide-top-k": {"top_k": 100, "temperature": 2.0},
    "top-p": {"top_p": 0.8, "temperature": 0.7},
    "min-p": {"min_p": 0.1},
    "all": {"top_k": 20, "top_p": 0.8, "min_p": 0.05, "temperature": 0.7},
}


def gap(frames, logprobs):
    differences = [
        torch.tensor(frame.sampler_logprobs) - torch.as_tensor(row).cpu()
        for frame, row in zip(frames, logprobs, strict=True)
    ]
    return float(torch.cat(differences).abs().mean())


def sample(engine, sampling, count=6, seed=1):
    return frames_of(contexts(count), engine.sampler.generate(contexts(count), sampling, seed))


@torch.no_grad()
def assert_follows_reference(backend, folder, sampling, model=None, count=6):
    engine = engine_on(backend, folder, sampling, model)
    frames = sample(engine, sampling, count)
    twin = reference.twin(config_on(backend, folder, model), engine.learner)
    expected = [
        reference.logprobs_and_entropy(reference.logits_for(twin, frame), replace(frame, kept=None), sampling)[0]
        for frame in frames
    ]
    bound = 1e-4 if backend.exact else 0.08
    assert gap(frames, expected) < bound
    assert gap(frames, [reading.logprobs for reading in engine.logprobs.read(frames)]) < bound


@pytest.mark.parametrize("backend", NATIVE)
@pytest.mark.parametrize(("family", "filters"), [*(("qwen3", name) for name in FILTERS), ("gpt2", "all")])
def test_sampler_trainer_and_reference_agree_under_truncation(backend, family, filters, tiny):
    assert_follows_reference(backend, tiny(family), replace(FREE, **FILTERS[filters]))


@pytest.mark.parametrize("backend", NATIVE)
@pytest.mark.parametrize("family", ["llama", "qwen2", "qwen3", "gpt2"])
@pytest.mark.parametrize("strategy", ["merge", "direct_copy"])
@pytest.mark.parametrize("four_bit", [False, True], ids=["dense", "nf4"])
def test_they_agree_for_every_family_strategy_and_base(backend, family, strategy, four_bit, tiny):
    assert_follows_reference(backend, tiny(family), FREE, {"weight_sync_strategy": strategy, "load_in_4bit": four_bit})


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
@pytest.mark.parametrize(
    "model",
    [
        {"modules_to_save": ["lm_head"]},
        {"modules_to_save": ["lm_head", "embed_tokens"]},
        {"modules_to_save": ["norm"]},
        {"lora_target_modules": ["q_proj", "v_proj"]},
        {"fast_inference": False},
    ],
    ids=str,
)
def test_they_agree_for_other_adapters(backend, model, tiny):
    assert_follows_reference(backend, tiny(), FREE, model)


@pytest.mark.parametrize(
    ("family", "keys"),
    [
        ("gemma2", {"final_logit_softcapping": 3.0, "sliding_window": 8}),
        ("granite", {"logits_scaling": 2.0}),
        ("mistral", {"sliding_window": 8}),
        ("mistral", {"sliding_window": None}),
        ("phi", {"tied": False}),
        ("llama", {"attention_bias": True, "mlp_bias": True}),
        ("qwen3", {"rope_parameters": {"rope_type": "yarn", "factor": 4.0, "rope_theta": 1e4}}),
    ],
    ids=str,
)
def test_they_agree_for_other_architectures(family, keys, tmp_path):
    from tests.support.tiny import tiny_model

    assert_follows_reference(PLAIN, tiny_model(tmp_path, family, **keys), FREE)


@pytest.mark.parametrize("backend", [INTERPRETED])
def test_they_agree_when_every_kernel_is_interpreted(backend, tiny):
    model = {"weight_sync_strategy": "direct_copy", "load_in_4bit": True}
    assert_follows_reference(backend, tiny(), replace(FREE, max_tokens=2, top_p=0.9), model, count=2)


@pytest.mark.parametrize("backend", NATIVE)
@pytest.mark.parametrize("filters", [{}, *FILTERS.values()], ids=["free", *FILTERS])
def test_tokens_are_drawn_as_often_as_they_should_be(backend, filters):
    sampling, draws = replace(FREE, **filters), 20_000
    logits = 2 * torch.randn(1, 333, generator=torch.Generator().manual_seed(0)).to(backend.device)
    uniforms = draw_uniforms(draws, 1, 0, logits.device)[:, 0]
    counts = pick(logits.repeat(draws, 1), uniforms, sampling, backend.ops).tokens.bincount(minlength=333)
    expected = reference.warped(logits, sampling).softmax(-1)[0] * draws
    assert counts[expected == 0].sum() == 0
    assert ((counts - expected).abs() <= 4.5 * expected.sqrt() + 3).all()


@pytest.mark.parametrize("backend", [CPU, CUDA_FP32])
@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
@torch.no_grad()
def test_the_repetition_penalty_covers_prompt_and_completion_in_sampler_and_trainer(backend, family, tiny):
    sampling = replace(FREE, repetition_penalty=1.5)
    engine = engine_on(backend, tiny(family), sampling)
    frames, twin = sample(engine, sampling), reference.twin(config_on(backend, tiny(family)), engine.learner)
    logits = [reference.logits_for(twin, frame) for frame in frames]
    expected = [reference.logprobs_and_entropy(*pair, sampling)[0] for pair in zip(logits, frames, strict=True)]
    assert gap(frames, expected) < 1e-4
    assert gap(frames, [torch.tensor(each.logprobs) for each in engine.logprobs.read(frames)]) < 1e-4


@pytest.mark.parametrize("backend", [CPU, CUDA_FP32])
@pytest.mark.parametrize("filters", [{}, FILTERS["all"], {"temperature": 0.0}], ids=["free", "all", "greedy"])
def test_the_native_decoder_draws_the_same_tokens_as_generate(backend, filters, tiny):
    sampling = replace(FREE, max_tokens=40, **filters)
    native, generic = (
        engine_on(backend, tiny(), FREE, {"fast_inference": fast}).sampler.generate(contexts(20), sampling, 3)
        for fast in (True, False)
    )
    assert [(one.token_ids, one.finish_reason) for one in native] == [
        (one.token_ids, one.finish_reason) for one in generic
    ]
    assert len({len(one.token_ids) for one in native}) > 2
    for one in native:
        assert not set(one.token_ids[:-1]) & set(STOPS)
        assert (one.token_ids[-1] in STOPS) == (one.finish_reason == "stop")


@pytest.mark.parametrize("backend", [CPU, CUDA_FP32])
def test_rows_that_outgrow_the_cache_go_on_in_later_waves(backend, tiny, monkeypatch):
    sampling = Sampling(max_tokens=30, top_k=20, repetition_penalty=1.2)
    engine = engine_on(backend, tiny(), sampling)
    roomy = engine.sampler.generate(contexts(), sampling, 1)

    def small(self, sampling, wanted, past):
        return Decoder(self._backbone, self._weights, self._head, sampling, Size(6, 64, 100), self._graphs)

    monkeypatch.setattr(rows, "_FIRST_RESERVE", 4)
    monkeypatch.setattr(Capacity, "decoder_for", small)
    for cramped, expected in zip(engine.sampler.generate(contexts(), sampling, 1), roomy, strict=True):
        assert cramped.token_ids == expected.token_ids
        assert torch.equal(cramped.kept.sort().values, expected.kept.sort().values)


def test_the_waves_of_a_batch_that_outgrows_the_memory_share_one_decoder(tiny, monkeypatch):
    sampler, sizes, build = engine_on(PLAIN, tiny(), FREE).sampler, [], Decoder.__init__
    roomy = sampler.generate(contexts(20), FREE, 1)

    def counted(self, *arguments):
        build(self, *arguments)
        sizes.append(self.size)

    monkeypatch.setattr(Decoder, "__init__", counted)
    monkeypatch.setattr(
        "qgre.adapters.engines.native.capacity.plan_cache", lambda wanted, *_: (min(wanted, 150), False)
    )
    cramped = engine_on(PLAIN, tiny(), FREE).sampler.generate(contexts(20), FREE, 1)
    assert [one.token_ids for one in cramped] == [one.token_ids for one in roomy]
    assert sizes == [Size(rows=20, length=64, slots=150)]


@pytest.mark.parametrize("backend", [CPU, CUDA_FP32])
def test_a_limit_that_no_answer_nears_costs_no_new_cache_and_those_that_do_go_on(backend, tiny, monkeypatch):
    short, endless = Sampling(max_tokens=100, stop_token_ids=tuple(range(20, 160))), Sampling(max_tokens=100)
    roomy, sampler = (engine_on(backend, tiny(), short).sampler for _ in range(2))
    expected = [[one.token_ids for one in roomy.generate(contexts(), each, 1)] for each in (short, endless)]
    monkeypatch.setattr(rows, "_FIRST_RESERVE", 20)
    monkeypatch.setattr("qgre.adapters.engines.native.capacity.plan_cache", lambda wanted, *_: (wanted, wanted < 300))
    assert [one.token_ids for one in sampler.generate(contexts(), short, 1)] == expected[0]
    kept = sampler.capacity._decoder
    sampler.generate(contexts(), short, 2)
    assert kept is not None and sampler.capacity._decoder is kept
    assert [one.token_ids for one in sampler.generate(contexts(), endless, 1)] == expected[1]


def test_a_decoder_that_grows_for_more_rows_keeps_its_length(tiny):
    sampler = engine_on(PLAIN, tiny(), FREE).sampler
    for count in (4, 8, 16, 32):
        sampler.generate(contexts(count), FREE, 1)
        assert sampler.capacity._decoder.size.length == 64


@pytest.mark.parametrize("backend", [CPU, CUDA_FP32])
@pytest.mark.parametrize("fast", [True, False], ids=["native", "generate"])
@pytest.mark.parametrize("stops", [(), STOPS[:5]], ids=["strings", "strings+ids"])
def test_stop_strings_leave_the_tokens_before_them_as_they_were(backend, fast, stops, tiny):
    sampling = Sampling(max_tokens=40, stop_token_ids=stops, top_k=20)
    sampler = engine_on(backend, tiny(), sampling, {"fast_inference": fast}).sampler
    whole = sampler.generate(contexts(20), sampling, 3)
    ended = sampler.generate(contexts(20), replace(sampling, stop=STOP_STRINGS), 3)
    expected = [one.cut_at(STOP_STRINGS) for one in whole]
    assert [(one.token_ids, one.finish_reason, len(one.kept)) for one in ended] == [
        (one.token_ids, one.finish_reason, len(one.token_ids)) for one in expected
    ]
    assert len({len(one.token_ids) for one in ended}) > 5


def test_generate_ends_once_every_row_has_written_a_stop_string(tiny):
    sampling = Sampling(max_tokens=40, stop=StopStrings(("xxxxx",), lambda token_id: b"xx"))
    engine, passes = engine_on(PLAIN, tiny("gpt2"), sampling), []
    engine.learner.model.peft.get_base_model().register_forward_hook(lambda *_: passes.append(1))
    engine.sampler.generate(contexts(), sampling, 0)
    assert len(passes) == 3


@pytest.mark.parametrize("slots", [90, 101, 400])
@pytest.mark.parametrize(
    "keys",
    [
        *({"max_tokens": most} for most in (1, 2, 8, 9, 10, 30)),
        {"max_tokens": 30, "stop_token_ids": (), "stop": STOP_STRINGS},
    ],
)
def test_looking_at_the_rows_a_step_late_loses_no_token_and_overruns_no_cache(slots, keys, tiny, monkeypatch):
    sampling = replace(FREE, **keys)
    sampler = engine_on(PLAIN, tiny(), sampling).sampler
    expected = sampler.generate(contexts(), sampling, 1)

    def late(self, sampling, wanted, past):
        return Decoder(self._backbone, self._weights, self._head, sampling, Size(6, 64, slots), graphs=True)

    monkeypatch.setattr(rows, "_FIRST_RESERVE", 4)
    monkeypatch.setattr(Capacity, "decoder_for", late)
    monkeypatch.setattr(decoder, "Graphs", Replays)
    monkeypatch.setattr(decoder, "download", lambda tensor: tensor.clone().cpu)
    assert [one.token_ids for one in sampler.generate(contexts(), sampling, 1)] == [one.token_ids for one in expected]


@pytest.mark.parametrize("backend", [CPU, CUDA_BF16])
@pytest.mark.parametrize("family", ["qwen3", "gpt2"])
@pytest.mark.parametrize("strategy", ["merge", "direct_copy"])
def test_the_sampler_changes_at_a_sync_and_dropout_leaves_the_learner_alone(backend, family, strategy, tiny):
    engine = engine_on(backend, tiny(family), FREE, {"weight_sync_strategy": strategy})

    def current_gap():
        frames = sample(engine, FREE)
        return gap(frames, [reading.logprobs for reading in engine.logprobs.read(frames)])

    perturb(engine.learner.model, 0.1, seed=5)
    adapter = engine.learner.dump()["adapter"]
    assert current_gap() > 0.3
    engine.weights.sync(dropout=0.5, seed=1)
    assert current_gap() > 0.3
    engine.weights.sync()
    assert current_gap() < 0.08
    assert engine.learner.dump()["adapter"] == adapter


@pytest.mark.parametrize(("family", "key"), [("gpt2", "n_positions"), ("qwen3", "max_position_embeddings")])
def test_a_completion_ends_with_the_models_positions(family, key, tiny):
    sampling = Sampling(max_tokens=20)
    sampler = engine_on(PLAIN, tiny(family, **{key: 32}), sampling).sampler
    lengths = [len(completion.token_ids) for completion in sampler.generate(contexts(), sampling, 0)]
    assert lengths == [min(20, 32 - len(context)) for context in contexts()]
    with pytest.raises(UserError, match="max_prompt_length"):
        sampler.generate([(5,) * 32], sampling, 0)
