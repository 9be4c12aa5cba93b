"""Tokens that older weights drew are weighted for it, and are no part of `logprob_gap`."""

import math

import pytest
import torch
from msgspec.structs import replace

from qgre.adapters.engines.learner.head import TokenStats
from qgre.adapters.engines.learner.loss import LossColumns, TokenLoss
from qgre.app.config import AlgorithmConfig
from qgre.app.training.carry.turns import CarriedTurns
from qgre.domain.episodes import RequestSeed, TurnRequest
from qgre.domain.records import Completion, KeptPieces, Sampling
from qgre.domain.stopping import StopStrings
from tests.support import reference
from tests.support.backends import CPU, CUDA_FP32, config_on, contexts, engine_on, frames_of, gradient, relative_error

NOW = torch.tensor([0.2, 0.3, 0.5])
ADVANTAGE, REFERENCE = torch.tensor([1.0, -2.0, 0.5]), torch.tensor([0.5, 0.3, 0.2]).log()


def expected_loss(drawn_from, stale, **algorithm):
    """Over every token of a three-token policy, each weighted by its chance of being drawn. With the gradient."""
    logits = NOW.log().requires_grad_()
    columns = LossColumns(
        drawn_from, ADVANTAGE, drawn_from.log(), kl_weight=torch.full((3,), 0.3), reference=REFERENCE, stale=stale
    )
    loss = TokenLoss(AlgorithmConfig(**algorithm))(TokenStats(logits.log_softmax(0), None), columns).sum()
    loss.backward()
    return [loss.item(), *logits.grad.tolist()]


@pytest.mark.parametrize("loss_type", ["grpo", "cispo"])
@pytest.mark.parametrize("estimator", ["k1", "k2", "k3"])
def test_the_expected_loss_and_gradient_are_those_of_fresh_tokens(loss_type, estimator):
    algorithm = {"loss_type": loss_type, "reference_policy_kl_type": estimator}
    carried = expected_loss(torch.tensor([0.45, 0.25, 0.3]), torch.ones(3), **algorithm)
    assert carried == pytest.approx(expected_loss(NOW, None, **algorithm), abs=1e-6)


def test_a_stale_tokens_weight_is_truncated_at_two_and_has_no_gradient_of_its_own():
    now = torch.tensor([-1.0, -1.0], requires_grad=True)
    sampler = torch.tensor([-1 - math.log(9), -1 + math.log(4)])
    columns = LossColumns(torch.ones(2), torch.full((2,), 3.0), sampler, stale=torch.ones(2))
    loss = TokenLoss(AlgorithmConfig())(TokenStats(now, None), columns)
    loss.sum().backward()
    assert loss.tolist() == pytest.approx([-6, -0.75]) and now.grad.tolist() == pytest.approx([-6, -0.75])


@pytest.mark.parametrize("backend", [CPU, CUDA_FP32])
def test_completions_drawn_across_an_update_have_the_references_gradient_and_a_fresh_gap(backend, tiny):
    sampling = Sampling(max_tokens=4)
    engine = engine_on(backend, tiny(), sampling, training={"micro_batch_tokens": 60})
    heads = engine.sampler.generate(contexts(), sampling, 1)
    engine.learner.update(frames_of(contexts(), heads), 1, 1e-2)
    engine.weights.sync()
    tails = engine.sampler.generate(
        [c + head.token_ids for c, head in zip(contexts(), heads, strict=True)], sampling, 2
    )
    whole = [
        Completion(head.token_ids + tail.token_ids, head.logprobs + tail.logprobs, "length")
        for head, tail in zip(heads, tails, strict=True)
    ]
    frames = [replace(frame, stale=(True,) * 4 + (False,) * 4) for frame in frames_of(contexts(), whole)]
    twin = reference.twin(config_on(backend, tiny(), None), engine.learner)
    reference.backward(twin, frames, sampling)
    report = engine.learner.update(frames, 2, 0.0)
    assert relative_error(gradient(engine.learner.model), gradient(twin)) < backend.tolerance
    assert report.logprob_gap < 1e-3 and report.metrics["stale_gap"] > 0.05
    all_stale = engine.learner.update([replace(frame, stale=(True,) * 8) for frame in frames], 3, 0.0)
    assert all_stale.outcome == "applied" and all_stale.logprob_gap is None


@pytest.mark.parametrize("backend", [CPU, CUDA_FP32])
def test_kept_sets_from_a_checkpoint_may_be_a_servers_wider_ones(backend, tiny):
    sampling = Sampling(max_tokens=4, top_k=5)
    engine = engine_on(backend, tiny(), sampling)
    drawn = engine.sampler.generate(contexts(), sampling, 1)
    moved = [replace(each, kept=KeptPieces(([[*each.kept[0].tolist(), -1]], each.kept[1:]))) for each in drawn]
    for completion, reading in zip(drawn, engine.logprobs.read(frames_of(contexts(), moved)), strict=True):
        assert list(reading.logprobs) == pytest.approx(completion.logprobs, abs=1e-3)


@pytest.mark.parametrize("backend", [CPU, CUDA_FP32])
def test_a_carried_turn_ends_at_the_same_stop_string_and_in_the_same_step(backend, tiny):
    stop = StopStrings(("a0b1", "a2b3", "a1b2"), lambda token: b"%c%d" % (b"ab"[token % 2], token // 2 % 4))
    sampling = Sampling(max_tokens=30, top_k=20, stop=stop)
    scheduler = engine_on(backend, tiny(), sampling).scheduler

    def ends(pause):
        turns, found = CarriedTurns(scheduler), {}
        for row, context in enumerate(contexts()):
            turns.add(TurnRequest(RequestSeed(0, row), context, sampling, 30, 0))
        for step in range(30):
            turns.resume(step)
            for _ in range(1 if backend.device == "cpu" else 2):  # under graphs, a last token is seen one step late
                found |= {each.request.seed: (step, each.completion.token_ids) for each in turns.step()}
            if pause:
                turns.pause()
        turns.drain()
        return found

    whole, carried = ends(pause=False), ends(pause=True)
    assert len(whole) == 6 and sum(len(tokens) < 30 for _, tokens in whole.values()) >= 2
    assert {seed: tokens for seed, (_, tokens) in carried.items()} == {seed: ids for seed, (_, ids) in whole.items()}
    assert backend.device != "cpu" or carried == whole
