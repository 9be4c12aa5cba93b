import pytest

from qgre.adapters.plugins.hints import load_hint_extractor
from qgre.adapters.plugins.segmenters import load_segmenter
from qgre.app.wiring.credit import compose_credit
from qgre.app.wiring.inert import inert_options
from tests.support.credit import MeanCritic, Reader, config_of, scored


def config_with(settings):
    sections = {}
    for key, value in settings.items():
        *path, name = key.split(".")
        section = sections
        for part in path:
            section = section.setdefault(part, {})
        section[name] = value
    return config_of(**sections)


def inert(settings):
    return {line.split()[0] for line in inert_options(config_with(settings))}


def test_the_products_own_defaults_are_reported():
    names = ("llds_coef", "clip_ratio_low", "clip_ratio_high", "frontier_amplification", "spo.var_aware")
    assert inert({}) == {f"algorithm.{name}" for name in (*names, "locked_credit")}
    needs = {"training.updates_per_batch": 2, "algorithm.step_qualities": {1: ["a"], 2: ["b"]}}
    assert inert(needs | {"algorithm.spo.baseline": "prompt"}) == set()


@pytest.mark.parametrize(
    ("key", "value", "needs"),
    [
        ("algorithm.llds_coef", 0.1, {"algorithm.llds_lag": 2}),
        ("algorithm.spo.var_lr", 0.5, {"algorithm.spo.baseline": "prompt"}),
        ("algorithm.grpo.n", 4, {"algorithm.mode": "grpo"}),
        ("algorithm.step_region_map", {1: 2}, {"algorithm.segmenter": "qwen3_xml"}),
        ("algorithm.kl_think_multiplier", 1, {"algorithm.kl_coef": 1, "algorithm.segmenter": "qwen3_xml"}),
        ("egrs.hint_extractor", "hamiltonian", {"egrs.enabled": True}),
        ("algorithm.scale_rewards", "batch", {"algorithm.mode": "grpo"}),
        ("algorithm.importance_sampling_level", "sequence", {"training.updates_per_batch": 2}),
        ("training.warmup_ratio", 0.1, {"training.warmup_steps": 0}),
        ("vprm.lr", 0.1, {"vprm.enabled": True}),
        ("lora_pro.beta1", 0.5, {"lora_pro.enabled": True}),
        ("tutorial.skill_tree", {"a": {}}, {"tutorial.enabled": True}),
        ("data.tier_order", ["a"], {"data.difficulty_column": "level"}),
        ("generation.lora_dropout_anneal_steps", 9, {"generation.lora_dropout_rate": 0.1}),
        ("training.embedding_lr_ratio", 1, {"model.modules_to_save": ["lm_head"]}),
    ],
)
def test_an_option_is_reported_until_it_has_what_it_needs(key, value, needs):
    assert key in inert({key: value})
    assert key not in inert({key: value, **needs})


@pytest.mark.parametrize(
    ("key", "value", "obstacle"),
    [
        ("algorithm.reward_range", [0, 3], {"algorithm.mode": "grpo"}),
        ("algorithm.reward_aggregation", "sum_then_normalize", {"reward": "math"}),
        ("algorithm.spo.exploration_bonus", 2, {"algorithm.mode": "grpo"}),
        ("algorithm.spo.exploration_bonus", 2, {"algorithm.credit": "sequence"}),
        ("algorithm.spo.exploration_bonus", 2, {"algorithm.credit": "regions"}),
        ("algorithm.clip_ratio_high", 0.5, {"algorithm.loss_type": "cispo"}),
        ("algorithm.clip_ratio_low", 0.5, {"algorithm.loss_type": "cispo"}),
        ("algorithm.length_shaping", "gr3", {"algorithm.length_shaping_alpha": 0}),
        ("training.weight_decay", 0.1, {"training.lr": 0}),
        ("training.adam_betas", [0.5, 0.5], {"lora_pro.enabled": True, "lora_pro.beta1": 0, "lora_pro.beta2": 0}),
        ("reward", "math", {"generation.top_k": 1}),
    ],
)
def test_an_option_is_reported_once_something_stands_in_its_way(key, value, obstacle):
    settings = {key: value, "training.updates_per_batch": 2}
    assert key not in inert(settings)
    assert key in inert(settings | obstacle)


def training_signal(settings):
    """All that the learner would be handed over a few varied steps."""
    config = config_with(settings)
    credit = compose_credit(
        config,
        segmenter=load_segmenter(config.algorithm),
        hint_extractor=load_hint_extractor(config.egrs),
        logprobs=Reader(0.1, 2.0, 0.6),
        critic=MeanCritic(),
    )
    tokens = ["<think>", "x", "</think>", "<step1>", "a", "</step1>", "<step2>", "b", "b", "b", "b"]
    batch = [
        scored(
            {"a": a, "b": b}, tokens[:length], spans={"a": ((7, 8),)}, frontier=("a",), prompt=name, metadata={"k": a}
        )
        for a, b, length, name in [(1, 1, 9, "x"), (1, 1, 11, "x"), (0, 0.6, 8, "x"), (0.5, 0.52, 8, "y")]
    ]
    credits = [one for step in (1, 2, 9) for one in credit.assign(batch, step).credits]
    return [([round(a, 10) for a in c.advantages], c.entropy_bonus, c.kl_weights) for c in credits if c.trains]


CONTEXTS = [
    {},
    {"algorithm.mode": "grpo"},
    {"algorithm.credit": "sequence"},
    {"algorithm.credit": "regions"},
    {
        "algorithm.credit": "regions",
        "algorithm.segmenter": "qwen3_xml",
        "algorithm.step_qualities": {1: ["a"], 2: ["b"]},
    },
    {"algorithm.spo.baseline": "prompt", "algorithm.spo.aspiration_beta": 0.5},
    {"algorithm.segmenter": "qwen3_xml", "algorithm.kl_coef": 0.1, "egrs.enabled": True},
    {"algorithm.length_shaping": "gr3", "algorithm.attention_constrained_advantage": True},
    {"algorithm.length_shaping": "brevity_bonus", "algorithm.kl_coef": 0.1, "algorithm.length_penalty_coef": 0.1},
]
OPTIONS = {
    "algorithm.spo.aspiration_beta": 0.1,
    "algorithm.spo.aspiration_target": 1,
    "algorithm.spo.rarity_boost": 3,
    "algorithm.spo.lr": 0.9,
    "algorithm.spo.var_lr": 0.9,
    "algorithm.spo.staleness_window": 3,
    "algorithm.spo.family_column": "k",
    "algorithm.segmenter": "qwen3_xml",
    "algorithm.step_region_map": {1: 2},
    "algorithm.sequence_credit": 0.6,
    "algorithm.advantage_scale": 2,
    "algorithm.scale_rewards": "batch",
    "algorithm.mask_truncated": True,
    "algorithm.lambda_return": 0.5,
    "algorithm.min_completion_tokens": 9,
    "algorithm.spo_filter_threshold": 0.9,
    "algorithm.kl_think_multiplier": 1,
    "algorithm.kl_step_multiplier": 3,
    "algorithm.length_penalty_coef": 0.3,
    "algorithm.length_penalty_threshold": 0.9,
    "algorithm.length_shaping_alpha": 1,
    "algorithm.length_shaping_floor": 0.9,
    "algorithm.eric_mode": "position",
    "algorithm.attention_position_decay": 2,
    "egrs.exploration_weight": 0.5,
    "egrs.gate_temperature": 1,
    "vprm.enabled": True,
}


@pytest.mark.parametrize("context", CONTEXTS, ids=str)
def test_an_option_changes_the_credit_exactly_when_it_is_not_reported(context):
    plain = training_signal(context)
    options = {key: {**context, key: value} for key, value in OPTIONS.items() if context.get(key) != value}
    idle = {key for key, settings in options.items() if training_signal(settings) == plain}
    assert idle == {key for key, settings in options.items() if key in inert(settings)}


def test_beside_prompt_baselines_only_hints_read_the_family_column():
    key = "algorithm.spo.family_column"
    gating = {"algorithm.spo.baseline": "prompt", key: "kind", "egrs.enabled": True}
    assert key in inert(gating)
    assert key not in inert(gating | {"egrs.hint_extractor": "hamiltonian"})


def test_cispo_differs_from_the_default_loss_only_once_the_policy_has_moved():
    cispo = {"algorithm.loss_type": "cispo"}
    assert "algorithm.loss_type" in inert(cispo) - inert(cispo | {"training.updates_per_batch": 2})
