"""The config sections that the domain reads. Their bounds are checked on loading; their descriptions are the manual."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct


class Section(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One mapping of the config file."""


def about(description: str, **bounds: Any) -> Meta:
    """A key's line in the reference, and its bounds in msgspec's terms."""
    return Meta(description=description, **bounds)


Share = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(gt=0, le=1)]
Decay = Annotated[float, Meta(ge=0, lt=1)]
Positive = Annotated[float, Meta(gt=0)]
NonNegative = Annotated[float, Meta(ge=0)]
Count = Annotated[int, Meta(ge=1)]
Natural = Annotated[int, Meta(ge=0)]
Name = Annotated[str, Meta(min_length=1)]
Auto = Literal["auto"]


class SpoConfig(Section, frozen=True, kw_only=True):
    """Running baselines, so that one completion a prompt is enough."""

    lr: Annotated[Rate, about("The least rate at which a baseline moves towards a new score.")] = 0.1
    n: Annotated[Count, about("Completions for each prompt drawn.")] = 1
    aspiration_beta: Annotated[NonNegative, about("Multiplies advantages by 1 + this × (target − baseline).")] = 0.0
    aspiration_target: Annotated[
        Auto | float, about("The score that aspiration measures against; `auto` is 0.8 of the way up its range.")
    ] = "auto"
    var_aware: Annotated[bool, about("Slow a baseline down while its scores hardly vary.")] = True
    var_threshold: Annotated[Positive, about("The variance below which a baseline slows.")] = 0.01
    var_lr: Annotated[Rate, about("The rate at which the variance is tracked.")] = 0.05
    min_var_ratio: Annotated[Share, about("The least share of its rate that a slowed baseline keeps.")] = 0.01
    staleness_window: Annotated[Natural, about("Steps unseen before a baseline fades to the prior; 0 is never.")] = 50
    baseline_prior: Annotated[
        Auto | float, about("The baseline before anything has been scored; `auto` is the middle of the score's range.")
    ] = "auto"
    baseline: Annotated[
        Literal["prompt", "family"], about("Each prompt's own average, or its family's recent mean plus an offset.")
    ] = "family"
    family_column: Annotated[Name | None, about("The column that names a family; else skill, tier or all.")] = None
    rarity_boost: Annotated[float, about("Multiplies advantages at the lowest baseline, less above.", ge=1)] = 10.0
    rehearsal_steps: Annotated[Natural, about("Further steps that an unexpected success is trained on.")] = 8
    rehearsal_max_surprisal: Annotated[
        NonNegative, about("A success is not rehearsed if it, or the usual one, costs more nats; 0 is no limit.")
    ] = 24.0
    confidence_penalty: Annotated[NonNegative, about("A wrong answer loses this × its own probability.")] = 2.0
    exploration_bonus: Annotated[
        NonNegative, about("Keeps a span uncertain while its quality hardly ever succeeds. Try 2.")
    ] = 0.0


class GrpoConfig(Section, frozen=True, kw_only=True):
    """Baselines from a group of completions of one prompt."""

    n: Annotated[int, about("Completions in a group.", ge=2)] = 8
    filter_groups: Annotated[bool, about("Skip the training pass for a group whose scores are all equal.")] = True


class LabelPattern(Section, frozen=True, kw_only=True):
    """Where a region of the `label` segmenter begins."""

    pattern: Annotated[Name, about("A regular expression; each match opens a region.")]
    region: Annotated[Name, about("The region it opens: `STEP_<n>`, `THINK`, `FORMAT` or `OTHER`.")]


class LabelSegmenterConfig(Section, frozen=True, kw_only=True):
    """Regions found by regular expressions, for `segmenter: label`."""

    patterns: Annotated[list[LabelPattern], about("The patterns, each with its region.")] = []
    default_region: Annotated[Name, about("The region of the text before the first match.")] = "STEP_1"
    ignore_case: Annotated[bool, about("Match without regard to case.")] = False


class VprmConfig(Section, frozen=True, kw_only=True):
    """A learned critic that supplies baselines from hidden states."""

    enabled: Annotated[bool, about("Use the critic.")] = False
    intermediate_dim: Annotated[Count, about("The width of each quality's network.")] = 128
    lr: Annotated[Positive, about("The critic's learning rate.")] = 1e-4
    clip_advantage: Annotated[Positive, about("The largest advantage, either way, that the critic may give.")] = 5.0
    spo_fallback_min_regions: Annotated[Natural, about("With fewer regions, the running baseline stays.")] = 2
    polyak_tau: Annotated[Rate, about("The rate at which the target network follows the critic.")] = 0.01
    use_target_network: Annotated[bool, about("Take baselines from the slow copy of the critic.")] = True


class EgrsConfig(Section, frozen=True, kw_only=True):
    """EGRS treats tokens by whether they are right and whether the model was sure, and offers hints."""

    enabled: Annotated[bool, about("Use entropy gating.")] = False
    reward_threshold: Annotated[
        Auto | float, about("The score from which a token counts as correct; `auto` is the middle of its range.")
    ] = "auto"
    entropy_threshold: Annotated[Share, about("The gate is half open where 1 − exp(−entropy) is this.")] = 0.5
    gate_temperature: Annotated[Positive, about("How soft the gate is.")] = 0.1
    exploration_weight: Annotated[NonNegative, about("The entropy bonus on confident, wrong tokens.")] = 0.01
    hint_enabled: Annotated[bool, about("Offer hints for qualities that keep failing.")] = True
    hint_extractor: Annotated[Name, about("`none`, `hamiltonian`, `generic` or `module:function`.")] = "none"
    hint_extractor_mapping: Annotated[dict[str, str], about("For `generic`: region or quality to data column.")] = {}
    hint_transfer: Annotated[NonNegative, about("The advantage of a hinted success, with its hint taken away.")] = 1.0
    mastery_threshold: Annotated[Rate, about("The mastery at which hints have faded out.")] = 0.8

    @property
    def hints(self) -> bool:
        return self.enabled and self.hint_enabled and self.hint_extractor != "none"


class GuidanceConfig(Section, frozen=True, kw_only=True):
    """Answers that start with a part of a worked solution, which shrinks as the model learns."""

    solution_column: Annotated[Name | None, about("The column of solutions, written as answers should be.")] = None
    target_success: Annotated[
        float, about("The prefix shrinks while more of the guided answers than this are perfect.", gt=0, lt=1)
    ] = 0.3
    unaided_share: Annotated[Decay, about("The share of prompts that get no prefix in any case.")] = 0.25
    transfer: Annotated[NonNegative, about("The advantage of a prefix that led to a perfect answer.")] = 1.0


class SkillConfig(Section, frozen=True, kw_only=True):
    """One node of the skill tree."""

    prompts: Annotated[list[str], about("The ids of the skill's prompts.")] = []
    match_metadata: Annotated[dict[str, Any], about("Prompts whose columns hold these values belong to it too.")] = {}
    prerequisites: Annotated[list[str], about("The skills to master before this one opens.")] = []
    mastery_threshold: Annotated[float, about("The mean score that counts as mastery.")] = 0.8
    regression_threshold: Annotated[float, about("The mean score under which mastery is lost.")] = 0.6
    mastery_window: Annotated[Count, about("How many recent scores the mean is taken over.")] = 20
    review_probability: Annotated[Share, about("The share of draws it keeps once mastered.")] = 0.15
    score_key: Annotated[Name | None, about("The quality that measures it; the reward if unset.")] = None
    learnability_threshold: Annotated[Positive, about("Mastery also needs mean × (1 − mean) under this.")] = 0.1


class TutorialConfig(Section, frozen=True, kw_only=True):
    """A tree of skills, each opened by mastering its prerequisites."""

    enabled: Annotated[bool, about("Use the skill tree.")] = False
    post_mastery_behavior: Annotated[
        Literal["review_only", "pause", "continue_all"], about("What follows once every skill is mastered.")
    ] = "review_only"
    untracked_always_active: Annotated[bool, about("Prompts that belong to no skill can always be drawn.")] = True
    sequential_mastery: Annotated[bool, about("Train one open skill at a time.")] = False
    skill_tree: Annotated[dict[str, SkillConfig], about("The skills, by name.")] = {}
