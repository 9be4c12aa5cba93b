"""Gradients that are not finite, and memory that runs out, through `qgre train`."""

import pytest

from tests.support import failing_engines
from tests.support.commands import checkpoints, cli, query, training


def train_on(engine, toy, run, *settings):
    return cli(*training(toy, run, f"model.engine={failing_engines.__file__}:{engine}", *settings))


def weights_and_optimizer(checkpoint):
    return [(checkpoint / f"learner.{name}.safetensors").read_bytes() for name in ("adapter", "optimizer")]


def test_a_non_finite_gradient_leaves_weights_and_optimizer_untouched_and_the_run_goes_on(toy, halfway):
    ended = train_on("nan_in_step_6", toy, halfway, "training.total_steps=7")
    assert ended.status == 0 and "Step 6 had a non-finite gradient" in ended.output
    fifth, sixth, seventh = map(weights_and_optimizer, checkpoints(halfway))
    assert fifth == sixth != seventh


def test_several_in_a_row_stop_the_run(toy, halfway):
    before = weights_and_optimizer(checkpoints(halfway)[-1])
    ended = train_on("nan_from_step_6", toy, halfway)
    assert ended.status == 1 and "3 updates in a row" in ended.output
    assert weights_and_optimizer(checkpoints(halfway)[-1]) == before


def test_running_out_of_memory_is_retried_in_smaller_passes_with_the_same_gradient(toy, halfway, undisturbed):
    ended = train_on("out_of_memory_once_in_step_7", toy, halfway, "training.total_steps=7")
    assert ended.status == 0 and "Ran out of memory, and went on" in ended.output
    [retried], plain = query(halfway, "SELECT * FROM steps WHERE step = 7"), undisturbed["steps"][6]
    assert retried["micro_batches"] > plain["micro_batches"]
    assert (retried["loss"], retried["grad_norm"]) == pytest.approx((plain["loss"], plain["grad_norm"]), rel=1e-4)


def test_when_nothing_fits_the_run_ends_with_advice_and_resumes(toy, halfway):
    ended = train_on("out_of_memory_throughout_step_7", toy, halfway, "training.save_freq=0")
    assert ended.status == 1 and "max_tokens" in ended.output and "checkpoint of step 6" in ended.output
    assert "from step 6" in cli(*training(toy, halfway, "training.total_steps=7")).output
    assert [row["step"] for row in query(halfway, "SELECT step FROM steps ORDER BY step")] == list(range(1, 8))
