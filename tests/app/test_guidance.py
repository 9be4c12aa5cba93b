import pytest

from qgre.domain.errors import UserError
from qgre.domain.records import Completion, Decoded, Grade
from tests.support import fakes
from tests.support.fakes import RIGHT, STOP, WRONG, FakeModel, FakeRun, FakeTokenizer, prompts, text_of

SOLUTION = "Y" * 32
GUIDED = {"guidance": {"solution_column": "worked"}, "data": {"train_batch_size": 16}}


class Continuing(FakeTokenizer):
    def render(self, messages):
        return super().render(messages) + ":"

    def opening(self, messages):
        return ""

    def continuation(self, messages, text):
        return tuple(map(ord, text))

    def decode(self, token_ids, opening=""):
        own, shift = super().decode(token_ids), len(opening)
        return Decoded(opening + own.text, tuple((start + shift, end + shift) for start, end in own.ranges))


class Finisher(FakeModel):
    """Gets the last `reach` letters right, and two more after each step that pays it for doing so."""

    def __init__(self, reach=4):
        super().__init__()
        self.abilities = {"reach": reach}

    def update(self, frames, step, lr):
        paid = any(WRONG not in frame.targets and max(frame.advantages) > 0 for frame in frames)
        reach, report = self.abilities["reach"], super().update(frames, step, lr)
        self.abilities = {"reach": reach + 2 * paid}
        return report

    def _complete(self, context, sampling, rng):
        left = len(SOLUTION) - len(text_of(context).partition(":")[2])
        return Completion(
            (*[RIGHT if left <= self.served["reach"] else WRONG] * left, STOP), (0.0,) * (left + 1), "stop"
        )

    def _logprobs(self, abilities, context, tokens):
        return (0.0,) * len(tokens)


def exact(answer):
    return Grade(reward := float(answer.text == SOLUTION), {"reward": reward})


@pytest.fixture
def new_run(tmp_path, monkeypatch):
    monkeypatch.setattr(fakes, "FakeTokenizer", Continuing)
    return lambda worked=SOLUTION: FakeRun(tmp_path, prompts(40, worked=worked), prompts(2, "held", worked=worked))


def train(run, steps, judge=exact, **sections):
    return run.train(fake=Finisher(), judge=judge, training={"total_steps": steps}, **(GUIDED | sections))


def rollouts(run):
    return [credit.scored.rollout for report in run.log.steps for credit in report.credit]


def test_a_prefix_gets_past_the_wall_and_then_fades(new_run):
    assert train(new_run(), 40, guidance={}).after["reward"] == 0
    run = new_run()
    assert train(run, 40, algorithm={"min_completion_tokens": 20}).after["reward"] == 1
    shares = [report.metrics["prefix_share"] for report in run.log.steps]
    assert shares[0] < 0.6 and max(shares) > 0.8 and shares[-1] == run.log.steps[-1].metrics["hinted"] == 0


def test_without_transfer_a_prefix_is_part_of_the_answer_but_neither_trained_on_nor_mastery(new_run):
    run = new_run()
    tutorial = {"enabled": True, "skill_tree": {"all": {"match_metadata": {"system": "any"}}}}
    train(run, 12, tutorial=tutorial, guidance={"solution_column": "worked", "transfer": 0})
    guided = [each for each in rollouts(run) if each.draw.prefix]
    assert all(text_of(each.context_ids).endswith(":" + text_of(each.draw.prefix_ids)) for each in guided)
    assert {
        len(answer.text) for answer in run.reward.answers if set(answer.text) <= set("Yn") and answer.token_ids
    } == {len(SOLUTION)}
    frames = [frame for frames, *_ in run.model.updates for frame in frames]
    drawn = {(each.context_ids, each.completion.token_ids) for each in rollouts(run)}
    assert {(frame.input_ids[: frame.start + 1], frame.targets) for frame in frames} <= drawn
    assert any(each.decoded.text == SOLUTION for each in guided)
    assert {(report.metrics["reward"], report.curriculum.skills[0].mastery) for report in run.log.steps} == {(0, 0)}
    assert not any(item.rollout.draw.prefix for each in run.log.evaluations for item in each.rollouts)


def test_a_group_shares_its_prefix(new_run):
    run = new_run()
    train(run, 1, algorithm={"mode": "grpo"})
    contexts = {(each.draw.group, each.context_ids) for each in rollouts(run)}
    assert len(contexts) == 16 and len({each.draw.prefix for each in rollouts(run)}) > 2


@pytest.mark.parametrize("generation", [{}, {"max_staleness": 1}])
def test_a_resumed_run_draws_the_same_prefixes(new_run, generation):
    whole, split = new_run(), new_run()
    for run, steps in ((whole, 8), (split, 4), (split, 8)):
        train(run, steps, generation=generation)
    assert [each.context_ids for each in rollouts(split)] == [each.context_ids for each in rollouts(whole)]


def test_solutions_that_the_reward_refuses_are_told_of_once(new_run):
    run = new_run("n" * 32)
    train(run, 45)
    assert sum("guidance cannot fade" in text for text in run.metrics.texts("warning")) == 1


@pytest.mark.parametrize(
    ("worked", "message"), [(" ", "no training prompt has a solution"), ([1, 2], "column of text")]
)
def test_a_column_without_solutions_is_refused_before_the_model_loads(new_run, worked, message):
    run = new_run(worked)
    with pytest.raises(UserError, match=message):
        train(run, 1)
    assert run.loads == 0


@pytest.mark.parametrize("transfer", [0, 0.5])
def test_a_prefix_is_imitated_if_it_led_to_a_perfect_answer(new_run, transfer):
    run = new_run()
    train(
        run, 6, guidance={"solution_column": "worked", "transfer": transfer}, algorithm={"spo": {"rehearsal_steps": 0}}
    )
    outcomes = set()
    for report, (frames, _, _) in zip(run.log.steps, run.model.updates, strict=True):
        guided = [each.scored for each in report.credit if each.scored.rollout.draw.prefix]
        outcomes |= {each.grade.reward for each in guided}
        contexts = [each.rollout.context_ids for each in guided if each.grade.reward == 1 and transfer]
        imitated = [frame for frame in frames if frame.sampler_logprobs is None]
        assert [(*frame.input_ids, frame.targets[-1]) for frame in imitated] == contexts
        assert all(set(frame.targets) == {RIGHT} and set(frame.advantages) == {transfer} for frame in imitated)
    assert outcomes == {0, 1}
