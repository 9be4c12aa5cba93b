"""`generation.max_staleness: auto`, on an engine that suggests carrying."""

import pytest
from msgspec.structs import replace

from qgre.app.wiring.carrying import describe_carrying
from qgre.domain.episodes import RequestSeed
from qgre.domain.records import Completion
from tests.app.test_carry import rollouts_of
from tests.app.test_resume import Killed, at_step, kill, without_warnings
from tests.support.credit import config_of
from tests.support.fake_scheduler import Rambler
from tests.support.fakes import STOP, FakeRun

LONG_TAIL, BRIEF = 0.005, 0.3


class OnAGpu(Rambler):
    decoding_rows = None

    def engine(self):
        return replace(super().engine(), suggested_staleness=3, decoding_rows=self.decoding_rows)

    def generate(self, contexts, sampling, seed):
        assert not self.rows
        return [self._whole(RequestSeed(seed, row), each, sampling.max_tokens) for row, each in enumerate(contexts)]

    def _whole(self, seed, context, most):
        tokens = ()
        while len(tokens) < most and STOP not in tokens:
            tokens += (self._next(seed, context + tokens, self.served),)
        return Completion(tokens, self._logprobs(self.served, context, tokens), "stop" if STOP in tokens else "length")


def train(run, hazard, steps=4, staleness="auto", rows=None, **keys):
    generation, training = {"max_staleness": staleness, "max_tokens": 400}, {"total_steps": steps, "save_freq": 2}
    fake = OnAGpu(hazard=hazard, pace=0.02)
    fake.decoding_rows = rows
    run.train(fake=fake, generation=generation, training=training, data={"train_batch_size": 8}, **keys)
    return [report.metrics.get("carried_completions", 0) for report in run.log.steps]


@pytest.mark.parametrize(
    ("hazard", "staleness", "carried"),
    [(LONG_TAIL, "auto", [0, 12, 12, 12]), (BRIEF, "auto", [0] * 4), (LONG_TAIL, 0, [0] * 4), (BRIEF, 3, [12] * 4)],
)
def test_rows_are_carried_only_after_a_long_tail_unless_the_config_decides(tmp_path, hazard, staleness, carried):
    assert train(FakeRun(tmp_path), hazard, staleness=staleness) == carried


@pytest.mark.parametrize(
    ("rows", "staleness", "carried"), [(20, "auto", 12), (13, "auto", 5), (8, "auto", 0), (4, "auto", 0), (8, 3, 12)]
)
def test_no_more_rows_are_in_flight_than_the_decoder_takes_unless_the_config_decides(
    tmp_path, rows, staleness, carried
):
    assert train(FakeRun(tmp_path), LONG_TAIL, staleness=staleness, rows=rows)[1:] == [carried] * 3


@pytest.mark.parametrize(("samples", "told"), [(2, "96 completions"), (5, "95 completions"), (8, "nothing is carried")])
def test_start_up_says_how_many_are_carried_in_whole_groups(samples, told):
    config = config_of(data={"train_batch_size": 32}, algorithm={"mode": "grpo", "grpo": {"n": samples}})
    [line] = describe_carrying(config, replace(OnAGpu().engine(), decoding_rows=256))
    assert told in line


def test_a_checkpoints_rows_are_trained_on_though_the_decoder_has_no_room_to_carry_more(tmp_path):
    run = FakeRun(tmp_path)
    train(run, LONG_TAIL)
    assert train(run, LONG_TAIL, steps=7, rows=8)[3:] == [12, 5, 0, 0]
    assert [report.metrics.get("stale_fraction", 0) > 0 for report in run.log.steps[4:]] == [True, True, False]


def test_when_the_tail_goes_the_carried_rows_are_still_trained_on(tmp_path):
    run = FakeRun(tmp_path)
    train(run, LONG_TAIL)
    carried = train(run, BRIEF, steps=14)
    assert carried[3] == 12 and carried[-2:] == [0, 0] and "stale_fraction" not in run.log.steps[-1].metrics
    assert {len(rollouts_of(report)) for report in run.log.steps} == {8}
    assert max(report.metrics.get("staleness", 0) for report in run.log.steps) <= 3


@pytest.mark.parametrize("step", [1, 3])
def test_a_resume_is_exact(tmp_path, step):
    whole, split = FakeRun(tmp_path / "whole"), FakeRun(tmp_path / "split")
    train(whole, LONG_TAIL)
    with pytest.raises(Killed):
        train(split, LONG_TAIL, on_step=at_step(step, kill))
    train(split, LONG_TAIL)
    assert without_warnings(split.log) == without_warnings(whole.log)


@pytest.mark.parametrize(
    ("engine", "graphs", "bound"), [("auto", True, 3), ("torch", True, 3), ("auto", False, 0), ("mine:build", True, 0)]
)
def test_the_torch_engine_suggests_it_on_a_gpu_unless_a_plug_in_wraps_it(engine, graphs, bound):
    from qgre.adapters.engines.embedded import suggest_staleness

    assert suggest_staleness(config_of(model={"engine": engine}), graphs) == bound
