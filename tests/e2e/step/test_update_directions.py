"""Law 3 for the loss, the optimizer and the adapter: which way each option moves the update."""

import math

import pytest
import torch

from qgre.domain.frame import AlignedLossFrame
from qgre.domain.records import Grade
from tests.support.backends import relative_error
from tests.support.judges import chance, constant
from tests.support.steps import RAGGED
from tests.support.tiny import perturb


def near(value):
    return pytest.approx(value, abs=3e-3)


def frames_of(trace):
    return [AlignedLossFrame.around(rollout) for rollout in trace.rollouts()]


@torch.no_grad()
def logprobs(steps, trace, adapter):
    """Of the last step's completions."""
    return [steps.logprobs(adapter, frame, trace.sampling) for frame in frames_of(trace)]


def advantages(trace):
    return [credit.qualities["q"].advantage for credit in trace.reports[-1].credit]


@pytest.mark.parametrize("loss_type", ["grpo", "dr_grpo", "dapo"])
def test_the_loss_type_decides_what_a_token_of_a_long_completion_weighs(steps, loss_type):
    rows = steps.coefficients(steps.run(constant(1), generation=RAGGED, algorithm={"loss_type": loss_type}))
    lengths = [len(row) for row in rows]
    assert len(set(lengths)) > 1
    for row in rows:
        tokens = {"grpo": 4 * len(row), "dr_grpo": 4 * RAGGED["max_tokens"], "dapo": sum(lengths)}[loss_type]
        assert (row * tokens).tolist() == near([0.5] * len(row))


@pytest.mark.parametrize("loss_type", ["grpo", "dr_grpo", "dapo"])
def test_accumulation_and_micro_batches_give_the_gradient_of_one_large_batch(steps, loss_type):
    def run(batch, **training):
        algorithm = {"loss_type": loss_type, "spo": {"n": 2}}
        return steps.run(
            chance, generation=RAGGED, algorithm=algorithm, data={"train_batch_size": batch}, training=training
        )

    whole, *split = run(4), run(1, gradient_accumulation_steps=4, micro_batch_tokens=1), run(4, micro_batch_tokens=64)
    assert len({trace.reports[0].metrics["micro_batches"] for trace in (whole, *split)}) == 3
    assert all(relative_error(trace.updates[0].gradient, whole.updates[0].gradient) < 1e-4 for trace in split)


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        ({"lr_scheduler": "linear"}, (1, 3 / 4)),
        ({"lr_scheduler": "cosine"}, (1, (1 + math.cos(math.pi / 4)) / 2)),
        ({"warmup_steps": 4}, (1 / 4,)),
    ],
    ids=str,
)
def test_the_schedule_scales_how_far_the_weights_move(steps, schedule, shares):
    plain, scheduled = (steps.run(chance, 2, training={"lr": 0.01, "total_steps": 4} | keys) for keys in ({}, schedule))
    for share, full, scaled in zip(shares, plain.updates, scheduled.updates, strict=False):
        assert relative_error(scaled.movement, share * full.movement) < 1e-3


def test_more_updates_on_a_batch_lift_its_right_answers_further(steps):
    def likelihood(updates):
        trace = steps.run(constant(1), training={"lr": 2e-4, "updates_per_batch": updates})
        return float(torch.cat(logprobs(steps, trace, trace.adapter)).sum())

    assert likelihood(1) < likelihood(2) < likelihood(4)


@pytest.mark.parametrize(("low", "high"), [(0.2, 0.28), (0.05, 0.6)])
def test_a_second_update_lets_go_of_tokens_that_have_left_the_clip_range(steps, low, high):
    algorithm = {"llds_coef": 0, "clip_ratio_low": low, "clip_ratio_high": high}
    trace = steps.run(chance, algorithm=algorithm, training={"lr": 1e-3, "updates_per_batch": 2})
    old, now = (torch.cat(logprobs(steps, trace, update.adapter)) for update in trace.updates)
    ratio = (now - old).exp()
    advantage = torch.tensor(advantages(trace)).repeat_interleave(torch.tensor([r.length for r in trace.rollouts()]))
    clipped = torch.where(advantage > 0, ratio > 1 + high, ratio < 1 - low)
    assert 0 < clipped.sum() < len(clipped)
    assert torch.cat(steps.pulls(trace)).tolist() == near((ratio * advantage * ~clipped).tolist())


def one_wrong(answer):
    """The others have no advantage, so their likelihood drifts as the wrong one is pushed down."""
    return Grade(0.0, {"q": 0.0}) if answer.prompt.id == "any-0" else Grade(0.5, {"q": 0.5})


@pytest.mark.parametrize(("lag", "updates", "count"), [(0, 2, 1), (1, 1, 2)], ids=["several updates", "lagged"])
def test_llds_lifts_the_fallen_tokens_of_unpunished_completions(steps, lag, updates, count):
    algorithm = {"llds_coef": 0.7, "llds_lag": lag, "spo_filter_threshold": 0, "spo": {"n": 2}}
    trace = steps.run(one_wrong, count, algorithm=algorithm, training={"lr": 1e-3, "updates_per_batch": updates})
    earlier, later = (logprobs(steps, trace, update.adapter) for update in trace.updates)
    lifted = 0
    for advantage, then, now, pulls in zip(advantages(trace), earlier, later, steps.pulls(trace), strict=True):
        fallen = (now < then) & (now.sum() < then.sum())
        if advantage == 0:
            assert pulls[1:].tolist() == near((0.7 * fallen)[1:].tolist())  # two samples may share their first token
            lifted += int(fallen[1:].sum())
        else:
            assert pulls[1:].max() < 1e-3
    assert lifted


def test_llds_with_one_update_and_no_lag_changes_nothing(steps):
    on, off = (steps.run(chance, 2, algorithm={"llds_coef": coef}, training={"lr": 0.01}) for coef in (5, 0))
    assert on.adapter == off.adapter


def far_from_the_base(container):
    perturb(container.engine().learner.model)


def test_lora_dropout_draws_the_sampler_towards_the_base_and_the_loss_corrects_for_it(steps):
    base = steps.run(constant(1)).adapter

    def distance_to_base(rate):
        trace = steps.run(constant(1), 1, far_from_the_base, generation={"lora_dropout_rate": rate})
        drawn = torch.tensor([logprob for frame in frames_of(trace) for logprob in frame.sampler_logprobs])
        own = torch.cat(logprobs(steps, trace, trace.adapter))
        assert torch.cat(steps.pulls(trace)).tolist() == near((0.5 * (own - drawn).exp().clamp(max=2)).tolist())
        return float((drawn - torch.cat(logprobs(steps, trace, base))).abs().mean())

    assert distance_to_base(0) > distance_to_base(0.6) > distance_to_base(0.97)


@torch.no_grad()
def correlated(container):
    """Ranks that mostly point one way, which plain LoRA then follows whatever the gradient says."""
    for pair in perturb(container.engine().learner.model).pairs:
        pair.a.copy_(0.2 * pair.a + pair.a[:1])
        pair.b.copy_(0.2 * pair.b + pair.b[:, :1])


def alignment(steps, trace):
    """The cosine between the change in W + sBA and the way down for full fine-tuning."""
    twin, [update] = steps.twin, trace.updates

    def products(adapter):
        twin.load_adapter_bytes(adapter)
        return torch.cat([(pair.scale * pair.b @ pair.a).detach().flatten() for pair in twin.pairs])

    change = products(trace.adapter) - products(update.adapter)
    weights = [twin.peft.get_base_model().get_submodule(pair.name).base_layer.weight for pair in twin.pairs]
    for weight in weights:
        weight.requires_grad_(True)
    gains = (steps.logprobs(update.adapter, frame, trace.sampling).mean() for frame in frames_of(trace))
    uphill = sum(torch.cat([part.flatten() for part in torch.autograd.grad(gain, weights)]) for gain in gains)
    for weight in weights:
        weight.requires_grad_(False)
    return float(torch.cosine_similarity(change, uphill, dim=0))


@pytest.mark.parametrize("variant", ["full", "low_memory"])
def test_lora_pro_moves_the_weight_closer_to_full_fine_tunings_way(steps, variant):
    def aligned(**lora_pro):
        return alignment(steps, steps.run(constant(1), 1, correlated, lora_pro=lora_pro, training={"lr": 1e-5}))

    plain, pro = aligned(), aligned(enabled=True, variant=variant)
    assert pro > 1.5 * plain > 0


def test_monitors_never_change_training(steps):
    def run(every):
        training = {"lr": 0.01, "log_attention_patterns": bool(every), "attention_log_freq": 1}
        return steps.run(chance, 3, training=training, logging={"grad_log_freq": every})

    watched, unwatched = run(1), run(0)
    measures = {"grad_cosine_steps", "grad_cosine_layers", "lora_weight_norm", "attention_entropy"}
    assert measures <= watched.reports[-1].metrics.keys() - unwatched.reports[-1].metrics.keys()
    assert watched.adapter == unwatched.adapter


@pytest.mark.parametrize(
    ("sections", "passes"),
    [({}, []), ({"algorithm": {"kl_coef": 0.1}}, ["reference"]), ({"egrs": {"enabled": True}}, ["current"])],
    ids=str,
)
def test_only_options_that_are_on_cost_an_extra_pass(steps, sections, passes):
    made = []

    def count_passes(container):
        read = (reader := container.engine().logprobs).read
        reader.read = lambda frames, policy="current", probes=(): made.append(policy) or read(frames, policy, probes)

    steps.run(chance, 1, count_passes, **sections)
    assert made == passes
