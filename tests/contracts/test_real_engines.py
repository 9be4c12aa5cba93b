"""What every engine over a real model promises. Imports of transformers wait until an engine has been prepared."""

import gc
import hashlib
from functools import partial
from itertools import accumulate

import psutil
import pytest
from msgspec.structs import replace

from qgre.app.training.episode_stream import EpisodeStream
from qgre.app.training.rollouts import Generator
from qgre.app.training.runner import EpisodeRunner, Limits
from qgre.app.training.sources import source_of
from qgre.domain.episodes import Request, RequestSeed
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.records import Draw
from qgre.domain.stopping import StopStrings
from tests.contracts import witness
from tests.contracts.measures import distance, drawn, gap, sample
from tests.contracts.witness import read
from tests.support.fake_dialogue import FakeDialogue
from tests.support.fake_environments import FakeEnvironments
from tests.support.fakes import FakeTokenizer, prompt

torch = pytest.importorskip("torch")

FILTERS = [{"top_k": 20}, {"top_k": 20, "top_p": 0.8, "min_p": 0.1}, {"top_k": 100}, {"top_p": 0.8}, {"min_p": 0.1}]


def reader_for(real, sampling):
    """The plain head over the learner's own hidden states, under other sampling settings than the engine's."""
    from qgre.adapters.engines.learner.passes import LogprobReader
    from qgre.adapters.engines.learner.tiling import TiledHead
    from qgre.adapters.engines.ops import reference as plain

    own = real.engine.logprobs
    head = TiledHead(own._head.head, plain, sampling)
    return replace(real.engine, logprobs=LogprobReader(own._training_pass, head, own._batches, own._snapshots))


@pytest.mark.parametrize("filters", FILTERS, ids=lambda filters: "+".join(filters) + str(filters.get("top_k", "")))
def test_they_agree_under_truncation_too(real, filters):
    sampling = replace(real.sampling, temperature=1.5, **filters)
    frames = sample(real, sampling)
    tolerance = real.variant.tolerance
    assert gap(reader_for(real, sampling), frames) < tolerance
    if "top_k" not in filters or filters["top_k"] < 100:
        whole = [replace(frame, kept=None) for frame in frames]
        assert gap(reader_for(real, replace(real.sampling, temperature=1.5)), whole) > 1.5 * tolerance


def test_they_agree_under_a_repetition_penalty(real):
    sampling = replace(real.sampling, repetition_penalty=0.5)
    frames = sample(real, sampling)
    assert gap(reader_for(real, sampling), frames) < real.variant.tolerance < gap(real.engine, frames)


def test_greedy_decoding_takes_the_likeliest_token(real):
    frames = sample(real, replace(real.sampling, temperature=0.0))
    logprobs = read(reader_for(real, replace(real.sampling, top_k=1)), frames)
    assert sum(logprob == 0 for logprob in logprobs) >= len(logprobs) * (1 if real.variant.exact else 0.85)


def test_a_repetition_penalty_reaches_the_sampler(real):
    def repeats(penalty):
        frames = sample(real, replace(real.sampling, max_tokens=24, stop_token_ids=(), repetition_penalty=penalty))
        return sum(
            token in frame.input_ids[: frame.start + 1 + i] for frame in frames for i, token in enumerate(frame.targets)
        )

    assert repeats(0.2) > 2 * repeats(5.0)


def test_the_sampler_differs_from_the_base(real):
    frames = sample(real)
    real.engine.learner.restore(real.untrained)
    assert gap(real.engine, frames) > 0.3


def test_dropout_moves_the_sampler_alone_and_only_until_the_next_sync(real):
    engine, tolerance = real.engine, real.variant.tolerance
    adapter = engine.learner.dump()["adapter"]
    engine.weights.sync(dropout=0.5, seed=3)
    assert gap(engine, sample(real)) > 3 * tolerance
    assert engine.learner.dump()["adapter"] == adapter
    engine.weights.sync()
    assert gap(engine, sample(real)) < tolerance


def test_the_seed_decides_the_dropout_mask(real):
    def first_tokens(seed):
        real.engine.weights.sync(dropout=0.5, seed=seed)
        return drawn(sample(real, replace(real.sampling, max_tokens=1, temperature=0.0)))

    first, again, other = first_tokens(3), first_tokens(3), first_tokens(4)
    assert distance(first, again) < real.variant.tolerance < distance(first, other)


def base_hash(model):
    digest = hashlib.sha256()
    for parameter in model.peft.parameters():
        if not parameter.requires_grad:
            digest.update(parameter.data.flatten().view(torch.uint8).cpu().numpy().tobytes())
    return digest.hexdigest()


def memory_in_use(real):
    gc.collect()
    return psutil.Process().memory_info().rss, 0 if real.variant.exact else torch.cuda.memory_allocated()


def test_two_hundred_syncs_leave_the_base_and_the_memory_as_they_were(real):
    engine, brief = real.engine, replace(real.sampling, max_tokens=1)
    base = base_hash(engine.learner.model)

    def cycle(syncs):
        for index in range(syncs):
            engine.weights.sync(dropout=0.1, seed=index)
            if index % 20 == 0:
                engine.learner.update(sample(real, brief), 1, 1e-4)
        return memory_in_use(real)

    (host, device), (later_host, later_device) = cycle(21), cycle(200)
    adapter = len(real.trained["adapter"])
    assert later_device - device < 5 * adapter and later_host - host < max(100 * adapter, 2**25)
    assert base_hash(engine.learner.model) == base
    engine.weights.sync()
    assert gap(engine, sample(real)) < real.variant.tolerance


@pytest.fixture(scope="session")
def hearing(started):
    frames = sample(started.reset())
    return frames, witness.ask(started.config, started.sampling, started.trained, frames)


@pytest.mark.parametrize("checkpointing", [False, True], ids=["stored", "recomputed"])
def test_the_gradient_is_the_plain_references(real, hearing, checkpointing, monkeypatch):
    from tests.support.backends import gradient, relative_error

    frames, opinion = hearing
    monkeypatch.setattr(real.engine.learner._batches, "_checkpointing", checkpointing)
    real.engine.learner.update(frames, 1, 0.0)
    assert relative_error(gradient(real.engine.learner.model), opinion.gradient) < (
        1e-3 if real.variant.exact else 0.15
    )


def test_another_engine_resumes_its_checkpoint(real, hearing):
    frames, opinion = hearing
    assert distance(read(real.engine, frames), opinion.logprobs) < real.variant.tolerance


def test_it_resumes_another_engines_checkpoint(real, hearing):
    (frames, opinion), engine, tolerance = hearing, real.engine, real.variant.tolerance
    assert distance(opinion.logprobs, opinion.logprobs_after) > 3 * tolerance
    engine.learner.restore(opinion.checkpoint)
    engine.weights.sync()
    assert distance(read(engine, frames), opinion.logprobs_after) < 1.5 * tolerance
    report = engine.learner.update(sample(real), 2, 1e-3)
    assert report.outcome == "applied" and report.logprob_gap < tolerance


def spell(token_id):
    """Three letters a token, so that a string may span tokens or end inside one."""
    return bytes(b"abcdefgh"[token_id // 8**place % 8] for place in range(3))


def count_steps(sampler, monkeypatch):
    """A list that grows at each decoding step, or each few of them under CUDA graphs."""
    from qgre.adapters.engines.native.decoder import Decoder

    owner, name = (sampler._server._llm.llm_engine, "step") if hasattr(sampler, "_server") else (Decoder, "advance")
    steps, step = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: steps.append(1) or step(*args))
    return steps


@pytest.mark.parametrize("top_k", [0, 20])
def test_a_completion_ends_with_the_token_that_completes_a_stop_string(real, top_k):
    strings = ("ha", "bg", "cdea")
    sampling = replace(real.sampling, max_tokens=24, top_k=top_k, stop=StopStrings(strings, spell))
    completions = real.engine.sampler.generate(real.contexts * 2, sampling, 1)

    def wrote_one(token_ids):
        return any(string.encode() in b"".join(map(spell, token_ids)) for string in strings)

    for each in completions:
        assert not wrote_one(each.token_ids[:-1])
        ended = wrote_one(each.token_ids) or each.token_ids[-1] in sampling.stop_token_ids
        assert each.finish_reason == ("stop" if ended else "length") and (ended or len(each.token_ids) == 24)
    assert len({len(each.token_ids) for each in completions if wrote_one(each.token_ids)}) > 2
    real.engine.weights.sync()  # vLLM refuses this while an aborted request still holds its cache
    assert gap(reader_for(real, sampling), sample(real, sampling)) < real.variant.tolerance


def test_stop_strings_end_the_decoding_itself(real, monkeypatch):
    if real.variant.served:
        pytest.skip("its steps are taken in another process; tests/adapters/servers shows that the request ends")
    sampler, endless = real.engine.sampler, replace(real.sampling, max_tokens=64, stop_token_ids=())
    steps = count_steps(sampler, monkeypatch)
    sampler.generate(real.contexts, endless, 1)
    without = len(steps)
    third_token = StopStrings(("x" * 7,), lambda token_id: b"xxx")
    completions = sampler.generate(real.contexts, replace(endless, stop=third_token), 1)
    assert {(len(each.token_ids), each.finish_reason) for each in completions} == {(3, "stop")}
    assert 0 < len(steps) - without < without / 3


def test_vllm_goes_on_when_another_program_takes_memory_as_it_falls_asleep(real, monkeypatch):
    if not real.variant.model.get("vllm_sleep"):
        pytest.skip("this variant does not sleep")
    total, readings = torch.accelerator.get_memory_info()[1], []

    def shrinking(*device):
        readings.append(total - len(readings) * 2**20)
        return readings[-1], total

    with monkeypatch.context() as patch:
        patch.setattr(torch.accelerator, "get_memory_info", shrinking)
        sample(real)
    assert len(readings) >= 2
    real.engine.weights.sync()
    assert gap(real.engine, sample(real)) < real.variant.tolerance


class Parrot:
    def reset(self, **row): ...

    def step(self, text):
        return "a" * len(text), None, False


@pytest.mark.parametrize("filters", [{}, {"top_k": 20, "top_p": 0.8}], ids=str)
def test_the_sampler_and_the_learner_agree_on_every_turn_of_an_episode(real, filters):
    sampling, draw = replace(real.sampling, max_tokens=48, **filters), Draw(prompt("p"))
    limits = Limits(turns=3, turn_tokens=6, observation_tokens=9, prompt_tokens=64, window=128)
    runner = EpisodeRunner(FakeEnvironments(Parrot), FakeTokenizer(), FakeDialogue(), limits)
    source = source_of(real.engine, partial(EpisodeStream, runner))
    requests = [Request(draw, ids, sampling, RequestSeed(1, row), 0) for row, ids in enumerate(real.contexts)]
    rollouts = Generator(FakeTokenizer(), source, sampling).rollouts(list(source.run(requests)))
    frames = [AlignedLossFrame.around(rollout) for rollout in rollouts]
    readings = reader_for(real, sampling).logprobs.read(frames)
    for turn in (0, 2, 4):
        ours, theirs = [], []
        for rollout, reading in zip(rollouts, readings, strict=True):
            edges = list(accumulate((len(each.policy_versions) for each in rollout.turns), initial=0))
            ours += reading.logprobs[edges[turn] : edges[turn + 1]]
            theirs += rollout.completion.logprobs[edges[turn] : edges[turn + 1]]
        assert distance(ours, theirs) < real.variant.tolerance
