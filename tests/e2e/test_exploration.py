"""Through the whole step, a tiny real model that is sure of a wrong answer finds the right one."""

import pytest

from qgre.app.wiring.container import open_container
from qgre.domain.records import Grade
from tests.support.fakes import FakeDataset, FakeReward, prompts
from tests.support.tiny import tiny_config, tiny_model

STEPS = 8


def solved(folder, bonus, seed):
    """The share right in each step. Any answer is right but the first that the untrained model gives."""
    config = tiny_config(
        folder,
        data={"train_batch_size": 1},
        generation={"max_tokens": 1, "temperature": 0.08},
        training={"lr": 1e-3, "warmup_steps": 0, "total_steps": STEPS, "seed": seed},
        algorithm={"spo": {"n": 8, "exploration_bonus": bonus}},
    )
    usual = []

    def judge(answer):
        usual.extend([] if usual else answer.token_ids)
        score = float(answer.token_ids[0] not in usual)
        return Grade(score / 2, {"answer": score, "other": 0.0}, {"answer": ((0, len(answer.text)),)})

    with open_container(config) as container:
        container.dataset.override(FakeDataset(prompts(1), []))
        container.reward.override(FakeReward(judge))
        reports = [container.trainer().step(step) for step in range(1, STEPS + 1)]
    return [sum(each.scored.grade.scores["answer"] for each in report.credit) / 8 for report in reports]


@pytest.mark.parametrize("seed", [0, 1])
def test_only_the_bonus_finds_an_answer_that_is_never_drawn(tmp_path, seed):
    folder = tiny_model(tmp_path / "model")
    plain, exploring = (solved(folder, bonus, seed) for bonus in (0, 2))
    assert max(plain) == 0 == exploring[0] and exploring[-1] == 1
