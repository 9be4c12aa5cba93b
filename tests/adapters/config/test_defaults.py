"""Defaults have changed since format version 1, but not for its configs, nor for a run that is under way."""

from datetime import date

import pytest

from qgre.adapters.config_file import dump_config, load_config
from qgre.app.wiring.compose import batch_of, critic_prior
from qgre.app.wiring.settle import with_date

EARLIER, TODAY = ("prompt", 0.5, 1, 0, 0.1, 0), ("family", 0, 10, 8, 0.01, 1)


def changed_keys(config):
    spo, egrs = config.algorithm.spo, config.egrs
    baselines = spo.baseline, spo.aspiration_beta, spo.rarity_boost, spo.rehearsal_steps
    return *baselines, egrs.exploration_weight, egrs.hint_transfer


@pytest.fixture
def source(tmp_path):
    return {"model": {"path": "model"}, "logging": {"output_dir": str(tmp_path)}}


@pytest.mark.parametrize(("keys", "expected"), [({}, TODAY), ({"version": 2}, TODAY), ({"version": 1}, EARLIER)])
@pytest.mark.parametrize("blanks", [{}, {"egrs": None, "algorithm": {"spo": {"baseline": None}}}])
def test_a_version_stands_for_its_defaults(source, keys, expected, blanks):
    assert changed_keys(load_config(source | keys | blanks)[0]) == expected


def test_what_a_version_1_config_sets_is_kept(source):
    config, _ = load_config(source | {"version": 1, "egrs": {"hint_transfer": 2}}, ["algorithm.spo={baseline: family}"])
    assert changed_keys(config) == ("family", *EARLIER[1:-1], 2)


def test_a_run_keeps_its_defaults_over_any_number_of_resumes_until_a_key_is_set(source, tmp_path):
    (recorded := tmp_path / "config.resolved.yaml").write_text("version: 1\nmodel: {path: model}")
    for _ in range(2):
        config, [notice] = load_config(source, resuming=True)
        assert changed_keys(config) == EARLIER and "algorithm.spo.baseline prompt" in notice.text
        recorded.write_text(dump_config(config))
    assert load_config(source, ["algorithm.spo.rehearsal_steps=8"], resuming=True)[0].algorithm.spo.rehearsal_steps == 8
    assert changed_keys(load_config(source)[0]) == TODAY


@pytest.mark.parametrize(("recorded", "warnings"), [(None, 0), ("model: {path: model}", 0), ("]", 1)])
def test_any_other_run_gets_todays(source, tmp_path, recorded, warnings):
    if recorded:
        (tmp_path / "config.resolved.yaml").write_text(recorded)
    config, notices = load_config(source, resuming=True)
    assert changed_keys(config) == TODAY and len(notices) == warnings


def test_a_resumed_run_keeps_the_date_of_its_first_day(source, tmp_path):
    first_day = with_date(load_config(source, resuming=True)[0])
    assert first_day.data.template_date == str(date.today())
    (tmp_path / "config.resolved.yaml").write_text(dump_config(first_day).replace(str(date.today()), "2024-02-29"))
    resumed, notices = load_config(source, resuming=True)
    assert (with_date(resumed).data.template_date, notices) == ("2024-02-29", [])
    assert load_config(source)[0].data.template_date is None


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({}, (16, 32, "auto", "auto", 2, "constant")),
        *(({"version": version}, (8, 16, 16, 5e-6, 10, "cosine")) for version in (1, 2)),
    ],
)
def test_the_adapter_batch_rate_and_schedule_of_each_version(source, keys, expected):
    config, _ = load_config(source | keys)
    adapter, training = (config.model.lora_rank, config.model.lora_alpha), config.training
    schedule = training.lr, training.warmup_steps, training.lr_scheduler
    assert (*adapter, config.data.train_batch_size, *schedule) == expected


@pytest.mark.parametrize(
    ("algorithm", "batch"), [({}, (64, 1)), ({"mode": "grpo"}, (8, 8)), ({"spo": {"n": 99}}, (1, 99))]
)
def test_an_auto_batch_is_about_64_completions_in_any_mode(source, algorithm, batch):
    size = batch_of(load_config(source | {"algorithm": algorithm})[0])
    assert (size.prompts, size.samples) == batch


@pytest.mark.parametrize(
    ("prior", "declared", "share"),
    [("auto", "auto", 0.5), (0.1, "auto", 0.1), (7, "auto", 0.5), (7, [2, 12], 0.5), (3, [2, 12], 0.1)],
)
def test_the_critic_starts_from_the_prior_as_a_share_of_the_range(source, prior, declared, share):
    config, _ = load_config(source | {"algorithm": {"reward_range": declared, "spo": {"baseline_prior": prior}}})
    assert critic_prior(config) == pytest.approx(share)


@pytest.mark.parametrize(
    ("keys", "expected"), [({}, ("dapo", 2, 24)), *(({"version": version}, ("grpo", 0, 0)) for version in (1, 2, 3))]
)
def test_the_loss_penalty_and_rehearsal_of_each_version(source, keys, expected):
    algorithm = load_config(source | keys)[0].algorithm
    assert (algorithm.loss_type, algorithm.spo.confidence_penalty, algorithm.spo.rehearsal_max_surprisal) == expected


@pytest.mark.parametrize(
    ("version", "generation", "expected"),
    [
        (4, {}, "auto"),
        (3, {}, 0),
        (3, {"max_staleness": "auto"}, 0),
        (3, {"max_staleness": 2}, 2),
        (3, {"servers": ["http://localhost:8000"]}, "auto"),
    ],
)
def test_an_older_config_carries_only_what_it_did(source, version, generation, expected):
    config, _ = load_config(source | {"version": version, "generation": generation})
    assert config.generation.max_staleness == expected


@pytest.mark.parametrize(("version", "expected"), [(4, (2, 1)), (3, (0, 0))])
def test_locked_credit_and_the_transfer_of_prefixes_came_with_version_4(source, version, expected):
    config, _ = load_config(source | {"version": version})
    assert (config.algorithm.locked_credit, config.guidance.transfer) == expected
