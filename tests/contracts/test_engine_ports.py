"""What every engine's four ports promise, the fake's too."""

import pytest
from msgspec.structs import replace

from tests.contracts.measures import gap, sample
from tests.contracts.witness import read


class Ports:
    def test_each_context_gets_a_completion_that_ends_at_its_first_stop_token_or_the_limit(self, subject):
        sampling = subject.sampling
        completions = subject.engine.sampler.generate(subject.contexts, sampling, 0)
        assert len(completions) == len(subject.contexts)
        for completion in completions:
            *body, last = completion.token_ids
            assert not set(body) & set(sampling.stop_token_ids)
            assert completion.finish_reason == ("stop" if last in sampling.stop_token_ids else "length")
            assert completion.finish_reason == "stop" or len(completion.token_ids) == sampling.max_tokens
            assert len(completion.logprobs) == len(completion.token_ids) <= sampling.max_tokens
            assert all(-50 < logprob <= 0 for logprob in completion.logprobs)
        assert any(completion.finish_reason == "stop" for completion in completions)

    def test_a_limit_of_one_token_is_kept(self, subject):
        frames = sample(subject, replace(subject.sampling, max_tokens=1))
        assert {len(frame.targets) for frame in frames} == {1}

    def test_the_seed_decides_what_is_drawn(self, subject):
        first, again, other = ([frame.targets for frame in sample(subject.reset(), seed=seed)] for seed in (5, 5, 6))
        # Atomic sums in vLLM's LoRA kernels can tip a close draw on a GPU.
        assert sum(map(tuple.__eq__, first, again)) >= len(first) * (1 if subject.variant.exact else 0.6)
        assert sum(map(tuple.__eq__, first, other)) < len(first) / 2

    def test_copies_of_one_context_are_drawn_independently(self, subject):
        completions = subject.engine.sampler.generate(subject.contexts[:1] * 8, subject.sampling, 0)
        assert len({completion.token_ids for completion in completions}) > 2

    def test_before_an_update_the_sampler_and_the_learner_agree(self, subject):
        frames = sample(subject)
        assert gap(subject.engine, frames) < subject.variant.tolerance
        report = subject.engine.learner.update(frames, 1, 0.0)
        assert report.outcome == "applied" and report.logprob_gap < subject.variant.tolerance

    def test_the_sampler_follows_a_large_update_at_the_next_sync_on_prompts_that_it_has_cached(self, subject):
        engine, tolerance = subject.engine, subject.variant.tolerance
        engine.learner.update(sample(subject), 1, 0.02)
        assert gap(engine, sample(subject)) > 2 * tolerance
        engine.weights.sync()
        assert gap(engine, sample(subject)) < tolerance

    def test_an_empty_batch_changes_nothing(self, subject):
        frames = sample(subject)
        before = read(subject.engine, frames)
        assert subject.engine.learner.update([], 1, 0.02).outcome == "empty"
        assert read(subject.engine, frames) == before

    def test_a_restore_undoes_an_update(self, subject):
        engine, frames = subject.engine, sample(subject)
        checkpoint, before = engine.learner.dump(), read(engine, frames)
        engine.learner.update(frames, 1, 0.02)
        assert read(engine, frames) != before
        engine.learner.restore(checkpoint)
        assert read(engine, frames) == before


class TestFake(Ports):
    @pytest.fixture
    def subject(self, fake):
        return fake


class TestReal(Ports):
    @pytest.fixture
    def subject(self, real):
        return real
