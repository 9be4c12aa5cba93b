"""Each technique with what it needs in order to act. The run is built from this, and `qgre check` explains by it."""

from qgre.app.config import Config, LoraProConfig
from qgre.app.wiring.needs import Need, either, every, on, one_of, other_than, so, such_that, when

TECHNIQUES: list[tuple[str, Need, Need | None]] = []
"""Each entry is (keys, need, switch). The switch says when the first key is on; any other is on once it is changed."""


def _keys(keys: str, *needs: Need, switch: Need | None = None) -> Need:
    """Records that these keys, separated by spaces, act only when all `needs` are met. Returns that condition."""
    TECHNIQUES.append((keys, every(switch, *needs) if switch else every(*needs), switch))
    return TECHNIQUES[-1][1]


def _switch(keys: str, *needs: Need) -> Need:
    """The first key turns the technique on, at any value but 0 or false."""
    return _keys(keys, *needs, switch=on(keys.split()[0]))


def _finds(region: str) -> Need:
    def need(config: Config) -> str | None:
        name, labels = config.algorithm.segmenter, config.algorithm.label_segmenter
        labelled = {labels.default_region, *(entry.region for entry in labels.patterns)}
        found = {"uniform": (), "hamiltonian": ("THINK",), "label": labelled}.get(name, (region,))
        return None if region in found else f"the {name} segmenter finds no {region} region"

    return need


def _several_qualities(config: Config) -> str | None:
    named = {name for names in config.algorithm.step_qualities.values() for name in names}
    return "there is only one quality" if config.reward == "math" or len(named) == 1 else None


def _several_regions(config: Config) -> str | None:
    algorithm = config.algorithm
    if algorithm.credit != "regions" or algorithm.segmenter == "hamiltonian":
        return None
    if algorithm.segmenter == "uniform":
        return "the uniform segmenter has one region"
    return "algorithm.step_qualities puts every quality in one region" if len(algorithm.step_qualities) < 2 else None


# Baselines
SPO = one_of("mode", "spo")
GRPO = _keys("grpo.* scale_rewards", one_of("mode", "grpo"))
GROUP_FILTER = every(GRPO, on("grpo.filter_groups"))
RARITY = _keys("spo.rarity_boost", SPO, switch=other_than("spo.rarity_boost", 1))
REHEARSAL = _switch("spo.rehearsal_steps spo.rehearsal_max_surprisal", SPO)
CONFIDENCE = _switch("spo.confidence_penalty", SPO)
QUIET_FILTER = _keys("spo_filter_threshold spo.n", SPO)
ASPIRATION = _switch("spo.aspiration_beta spo.aspiration_target", SPO)
_VARIANCE, _ONLY_DRAWS = "spo.var_threshold spo.var_lr spo.min_var_ratio", "it only steers which prompts are drawn"
_keys(
    f"spo.lr spo.baseline spo.baseline_prior spo.family_column spo.staleness_window {_VARIANCE}", so(SPO, _ONLY_DRAWS)
)
_SLOWS = every(one_of("spo.baseline", "prompt"), other_than("spo.min_var_ratio", 1))
_switch(f"spo.var_aware {_VARIANCE}", so(_SLOWS, "no baseline slows down"))
_AGES = when(lambda c: c.algorithm.spo.staleness_window < c.training.total_steps - 1, "the run is too short for it")
_keys("spo.staleness_window", _AGES)
_SEGMENTS, SPANS = other_than("segmenter", "uniform"), one_of("credit", "auto", "spans")
CRITIC = _switch("vprm.enabled vprm.*", SPO, either(_SEGMENTS, SPANS, one_of("vprm.spo_fallback_min_regions", 0, 1)))
_keys("vprm.polyak_tau", on("vprm.use_target_network"))

# Entropy and hints
ERIC = _switch(
    "attention_constrained_advantage eric_mode attention_position_decay", on("attention_constraint_strength")
)
_keys("attention_constraint_strength", on("attention_constrained_advantage"))
_keys("attention_position_decay", other_than("eric_mode", "entropy"))
EGRS = _switch("egrs.enabled egrs.*")
HINTS = _keys(
    "egrs.hint_enabled egrs.hint_extractor egrs.hint_extractor_mapping egrs.hint_transfer egrs.mastery_threshold",
    when(lambda config: config.egrs.hints, "egrs.hint_extractor is none"),
    switch=every(EGRS, on("egrs.hint_enabled")),
)
HINT_COLUMNS = _keys("egrs.hint_extractor_mapping", HINTS, one_of("egrs.hint_extractor", "generic"))
_GUIDANCE = _switch("guidance.solution_column guidance.*")
FAMILY_COLUMN = _switch("spo.family_column", either(one_of("spo.baseline", "family"), HINTS, _GUIDANCE))

# Staying near an earlier policy
KL = _switch("kl_coef reference_policy_kl_type kl_think_multiplier kl_format_multiplier kl_step_multiplier")
_keys("kl_think_multiplier", _finds("THINK"), switch=KL)
_keys("kl_format_multiplier", _finds("FORMAT"), switch=KL)
_OFF_POLICY, _CLIPS = other_than("training.updates_per_batch", 1), other_than("loss_type", "cispo")
_HAS_RATIO = _keys("importance_sampling_level", so(_OFF_POLICY, "the ratio is always 1"))
LLDS = _switch("llds_coef llds_lag", so(either(_OFF_POLICY, on("llds_lag")), "no likelihood can have fallen"))
_keys("loss_type", so(_OFF_POLICY, "cispo trains as dapo does"), switch=one_of("loss_type", "cispo"))
_keys("clip_ratio_low", _HAS_RATIO, so(_CLIPS, "the ratio has no floor"), switch=every())
_keys("clip_ratio_high", _HAS_RATIO, switch=every())
_keys("clip_ratio_high", so(either(_CLIPS, such_that("clip_ratio_high", lambda cap: cap >= 1)), "the cap is 5"))

# From qualities to tokens
_FLAT = "all of a completion's tokens get the same advantage"
_PLACES = _keys(
    "sequence_credit", so(every(other_than("credit", "sequence"), _several_qualities, _several_regions), _FLAT)
)
_TOKENS_DIFFER = every(_PLACES, so(other_than("sequence_credit", 1), _FLAT))
REGIONS = _keys("step_region_map", one_of("credit", "auto", "regions"), _SEGMENTS)
EXPLORATION = _switch("spo.exploration_bonus", SPO, so(either(SPANS, REGIONS), "no quality has a span of its own"))
_OWNERS_MATTER = either(_TOKENS_DIFFER, CRITIC, EGRS, EXPLORATION)  # those also ask which tokens a quality owns
_EPISODES = either(on("environment"), on("tools"))
_TURNS = _keys("turn_credit", _EPISODES, other_than("generation.max_turns", 1), other_than("credit", "sequence"))
TURN_CREDIT = every(_TURNS, on("turn_credit"))
TRACES = _switch("lambda_return", lambda config: TURN_CREDIT(config) and _TOKENS_DIFFER(config))
_keys("credit", _OWNERS_MATTER, switch=one_of("credit", "spans", "regions"))
_MAPS = when(
    lambda c: {*c.algorithm.step_region_map} & {*(c.algorithm.step_qualities or [1])}, "its steps have no qualities"
)
_keys("step_region_map", _OWNERS_MATTER, _MAPS)
SEGMENTER = _keys("segmenter", either(REGIONS, KL, CRITIC))
_keys("segmenter", either(_OWNERS_MATTER, KL))
_keys("label_segmenter.*", one_of("segmenter", "label"))
SUMS = other_than("reward_aggregation", "normalize_then_sum")
_keys("reward_aggregation", _several_qualities, switch=one_of("reward_aggregation", "sum_then_normalize"))
_PHASES = when(
    lambda c: sum(map(bool, c.algorithm.step_qualities.values())) > 1, "algorithm.step_qualities has one step"
)
FRONTIER = _switch("frontier_amplification", _keys("training.mastery_threshold", so(_PHASES, "there is no next phase")))
LOCKS_PARTS = every(so(_PHASES, "no quality is locked"), other_than("credit", "sequence"))
LOCKED_CREDIT = _switch("locked_credit", LOCKS_PARTS)

# Length
SHORT = _switch("min_completion_tokens", so(other_than("min_completion_tokens", 1), "no completion is too short"))
_GR3 = _keys("length_shaping_alpha", one_of("length_shaping", "gr3"))
_BREVITY = _keys("length_shaping_floor", one_of("length_shaping", "brevity_bonus"))
BREVITY = _keys("length_shaping", other_than("length_shaping_floor", 1), switch=_BREVITY)
SHAPING = either(BREVITY, _keys("length_shaping", on("length_shaping_alpha"), switch=_GR3))
_REACHABLE = so(such_that("length_penalty_threshold", lambda accuracy: accuracy < 1), "no batch's accuracy exceeds it")
LENGTH_PENALTY = _switch("length_penalty_coef", _REACHABLE)
_keys("length_penalty_threshold", on("length_penalty_coef"))
_keys(
    "reward_range", lambda config: either(EGRS, SHAPING, LENGTH_PENALTY, SHORT)(config) and so(SPO, _ONLY_DRAWS)(config)
)

# The curriculum, sampling and the optimizer
_ADVANCE = "data.tier_advance_threshold data.tier_advance_quality_phase"
_keys(f"data.tier_order data.initial_tiers {_ADVANCE}", on("data.difficulty_column"))
_TREE = _switch("tutorial.enabled tutorial.*")
_keys("training.curriculum", either(_TREE, on("data.difficulty_column")))
_keys(f"tutorial.sequential_mastery {_ADVANCE}", so(one_of("training.curriculum", "gated"), "nothing is locked"))
_keys("tutorial.sequential_mastery", when(lambda c: len(c.tutorial.skill_tree) != 1, "there is only one skill"))
_keys("reward", so(other_than("generation.top_k", 1), "every sampled token is certain, and has no gradient"))
_TOO_SHORT = "algorithm.min_completion_tokens exceeds generation.max_tokens, so every completion fails"
_keys("reward", when(lambda c: c.algorithm.min_completion_tokens <= c.generation.max_tokens, _TOO_SHORT))
_keys(
    "generation.max_turns generation.max_turn_tokens generation.max_observation_tokens",
    _EPISODES,
)
_switch("generation.lora_dropout_rate generation.lora_dropout_anneal_steps")
_keys("model.experimental_kernels", lambda config: "every family that has a fast path takes it anyway")
_keys("model.adapter_exchange generation.server_timeout", on("generation.servers"))
_keys(
    "model.weight_sync_strategy model.gpu_memory_utilization model.vllm_sleep",
    when(lambda config: not config.generation.servers, "generation.servers do the sampling"),
)
_keys("training.lr training.weight_decay training.adam_betas", so(on("training.lr"), "no weight moves"))
_keys("training.warmup_ratio", so(one_of("training.warmup_steps", 0), "that sets the warm-up, as in transformers"))
_switch("model.modules_to_save", on("training.embedding_lr_ratio"))
_keys("training.embedding_lr_ratio", on("model.modules_to_save"))
_switch("lora_pro.enabled lora_pro.*")
_UNSET_BETAS = (one_of(f"lora_pro.{name}", getattr(LoraProConfig(), name)) for name in ("beta1", "beta2"))
_keys("training.adam_betas", either(one_of("lora_pro.enabled", False), *_UNSET_BETAS, on("model.modules_to_save")))
