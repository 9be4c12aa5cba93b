"""Each option, through the whole step, changes what a tiny real model learns."""

from statistics import fmean
from typing import NamedTuple

import pytest
import torch
from safetensors.torch import load

from qgre.app.wiring.container import open_container
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.records import Grade
from tests.support.fakes import FakeDataset, FakeReward, prompts
from tests.support.tiny import tiny_config, tiny_model

STEPS = 4
LETTERS = {"segmenter": "label", "label_segmenter": {"patterns": [{"pattern": "[a-m]", "region": "STEP_2"}]}}


def halves(answer):
    """Two qualities that pass or fail by chance, each with half of the text."""
    middle = len(answer.text) // 2
    spans = {"first": ((0, middle),), "second": ((middle, len(answer.text)),)}
    scores = {name: float(token % 4 > 0) for name, token in zip(spans, answer.token_ids * 2, strict=False)}
    return Grade(fmean(scores.values()), scores, spans)


def failing(answer):
    return Grade(0.0, {"first": 0.0})


class Outcome(NamedTuple):
    weights: torch.Tensor
    entropy: float
    drift: float
    """From the untrained model, on the first step's completions."""


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    folder = tiny_model(tmp_path_factory.mktemp("model"))

    def train(judge=halves, algorithm=None, **sections):
        config = tiny_config(
            folder,
            data={"train_batch_size": 4},
            # Many stop tokens, so that completions differ in length.
            generation={"max_tokens": 10, "stop_token_ids": list(range(3, 30))},
            training={"lr": 3e-3, "warmup_steps": 0, "total_steps": STEPS},
            algorithm={"spo": {"n": 2}, "grpo": {"n": 4}, **(algorithm or {})},
            **sections,
        )
        with open_container(config) as container:
            container.dataset.override(FakeDataset(prompts(4, gold="42"), []))
            container.reward.override(FakeReward(judge))
            first, *_ = [container.trainer().step(step) for step in range(1, STEPS + 1)]
            engine = container.engine()
            readings = engine.logprobs.read([AlignedLossFrame.around(one.scored.rollout) for one in first.credit])
            adapter = load(engine.learner.dump()["adapter"])
        before = [logprob for one in first.credit for logprob in one.scored.rollout.completion.logprobs]
        after = [logprob for reading in readings for logprob in reading.logprobs]
        return Outcome(
            weights=torch.cat([adapter[name].flatten() for name in sorted(adapter)]),
            entropy=fmean(entropy for reading in readings for entropy in reading.entropy),
            drift=fmean(abs(now - then) for now, then in zip(after, before, strict=True)),
        )

    return train


@pytest.fixture(scope="module")
def plain(train):
    return train()


def differ(one, other):
    return (one.weights - other.weights).abs().max() > 1e-4


def test_the_same_options_give_the_same_weights(train, plain):
    assert torch.equal(train().weights, plain.weights)


@pytest.mark.parametrize(
    "algorithm",
    [
        {"mode": "grpo"},
        {"spo": {"n": 2, "baseline": "prompt"}},
        {"spo": {"n": 2, "aspiration_beta": 0.5}},
        {"spo": {"n": 2, "rarity_boost": 1}},
        {"credit": "sequence"},
        {"sequence_credit": 0},
        {"lambda_return": 0.8},
        {"min_completion_tokens": 8},
        {"spo_filter_threshold": 0.55},
        {"length_shaping": "brevity_bonus"},
        {"length_shaping": "gr3"},
        {"length_penalty_coef": 0.3},
        {"attention_constrained_advantage": True, "eric_mode": "position"},
        {"attention_constrained_advantage": True, "eric_mode": "entropy", "attention_constraint_strength": 50},
        {"loss_type": "grpo"},
        {"mask_truncated": True},
        {"reward_aggregation": "sum_then_normalize"},
        {"llds_lag": 1, "llds_coef": 1},
    ],
    ids=str,
)
def test_an_option_changes_the_weights(train, plain, algorithm):
    assert differ(train(algorithm=algorithm), plain)


def test_the_critic_changes_the_weights(train, plain):
    assert differ(train(vprm={"enabled": True}), plain)


def test_regions_and_their_map_change_the_weights(train):
    steps = {"step_qualities": {1: ["first", "second"], 2: ["second"]}, "credit": "regions"}
    by_letters = train(algorithm={**steps, **LETTERS})
    assert differ(by_letters, train(algorithm=steps))
    assert differ(by_letters, train(algorithm={**steps, **LETTERS, "step_region_map": {2: 1}}))


def test_the_frontier_changes_the_weights(train):
    # The penalty gives the amplified advantage something to outweigh; Adam would cancel a plain factor.
    steps = {"step_qualities": {1: ["first"], 2: ["second"]}, "length_penalty_coef": 0.3}
    assert differ(train(algorithm=steps), train(algorithm={**steps, "frontier_amplification": 0}))


def test_hints_change_the_weights(train):
    hinted = {"enabled": True, "hint_extractor": "generic", "hint_extractor_mapping": {"first": "gold"}}
    keys = {"spo": {"n": 2, "baseline": "prompt"}, "reward_range": [0, 1]}  # or failures alone would have no advantage
    assert differ(train(failing, keys, egrs=hinted), train(failing, keys, egrs={"enabled": True}))


def test_rehearsal_changes_the_weights(train):
    keys = {"n": 2, "baseline": "prompt", "baseline_prior": 0}
    assert differ(train(algorithm={"spo": keys}), train(algorithm={"spo": keys | {"rehearsal_steps": 0}}))


def test_the_exploration_bonus_raises_entropy(train):
    def entropy(weight):
        return train(egrs={"enabled": True, "entropy_threshold": 1, "exploration_weight": weight}).entropy

    assert entropy(20) > entropy(0)


@pytest.mark.parametrize("estimator", ["k1", "k2", "k3"])
def test_the_kl_holds_the_policy_near_its_start(train, plain, estimator):
    assert train(algorithm={"kl_coef": 20, "reference_policy_kl_type": estimator}).drift < plain.drift
