"""Chooses, once, the stages that turn scores into credit. One that cannot act is simply not among them."""

from collections.abc import Iterator, Mapping
from math import inf
from typing import Any, TypeVar

from qgre.app.config import Config
from qgre.app.wiring import techniques as t
from qgre.app.wiring.needs import Need
from qgre.domain.credit.aggregation import Aggregation, ObserveRanges, rank_by_total
from qgre.domain.credit.anchors import LaggedPolicy, RegionalKl
from qgre.domain.credit.assigner import CreditAssigner
from qgre.domain.credit.baselines import Baselines, ExpectedScores, SingleStream
from qgre.domain.credit.confidence import ConfidencePenalty
from qgre.domain.credit.critic import CriticBaselines
from qgre.domain.credit.egrs import Egrs
from qgre.domain.credit.eric import Eric
from qgre.domain.credit.exploration import Exploration
from qgre.domain.credit.family_baselines import FamilyBaselines
from qgre.domain.credit.filters import SkipQuietRollouts, mask_truncated, skip_quiet_groups
from qgre.domain.credit.frontier import Frontier
from qgre.domain.credit.grpo import GroupBaselines
from qgre.domain.credit.guidance import Beginning, Guidance, PrefixTransfer
from qgre.domain.credit.hints import HintExtractor, Hints
from qgre.domain.credit.idle import needs_column, needs_places, needs_probes, needs_spans, needs_turns
from qgre.domain.credit.length import AcrossVisits, BrevityBonus, Gr3, LengthPenalty, within_groups
from qgre.domain.credit.locked import LockedCredit
from qgre.domain.credit.ownership import OwnRegions, own_spans
from qgre.domain.credit.prompt_baselines import PromptBaselines
from qgre.domain.credit.ranges import Ranges
from qgre.domain.credit.rarity import Aspiration, Rarity
from qgre.domain.credit.reading import ReadPolicy
from qgre.domain.credit.replay import ReplayBuffer
from qgre.domain.credit.samples import Stage
from qgre.domain.credit.segments import FORMAT, THINK, Segmenter
from qgre.domain.credit.short import ShortCompletions
from qgre.domain.credit.spread import Spread
from qgre.domain.credit.traces import Traces
from qgre.domain.credit.transfer import HintTransfer
from qgre.domain.credit.turns import TurnCredit
from qgre.domain.ports import Critic, Logprobs, Stateful

AUTO_POSITION_DECAY = 0.5

Part = TypeVar("Part", bound=Stateful)


def compose_credit(
    config: Config,
    *,
    segmenter: Segmenter,
    hint_extractor: HintExtractor | None,
    logprobs: Logprobs,
    critic: Critic | None,
    beginning: Beginning | None = None,
) -> CreditAssigner:
    """`critic` is needed only with `vprm.enabled`; whoever builds it also saves its tensors."""
    recipe = _Recipe(config, segmenter, hint_extractor, logprobs, critic)
    stages, offers = list(recipe.stages()), [recipe.hints.offer] if recipe.hints else []
    if beginning:
        recipe.parts["guidance"] = guidance = Guidance(config.guidance, beginning, config.algorithm.spo.family_column)
        stages, offers = [*stages, guidance], [*offers, guidance.offer]
        if transfer := config.guidance.transfer:
            stages.append(PrefixTransfer(transfer * config.algorithm.advantage_scale))
    return CreditAssigner(stages, recipe.expected, offers, recipe.parts)


class _Recipe:
    def __init__(
        self,
        config: Config,
        segmenter: Segmenter,
        extractor: HintExtractor | None,
        logprobs: Logprobs,
        critic: Critic | None,
    ) -> None:
        self.config, self.segmenter, self.logprobs = config, segmenter, logprobs
        self.algorithm = algorithm = config.algorithm
        self.parts: dict[str, Stateful] = {}
        self.regions = OwnRegions(algorithm.step_qualities, algorithm.step_region_map, segmenter.ties)
        self.short = ShortCompletions(algorithm.min_completion_tokens, algorithm.advantage_scale)
        self.aggregation = Aggregation(algorithm.reward_aggregation)
        declared = None if algorithm.reward_range == "auto" else algorithm.reward_range
        self.ranges = Ranges(declared, config.training.perfect_reward)
        if declared != (0, 1):  # with that range for every score there is nothing to remember
            self._keep("ranges", self.ranges)
        baselines = self._baselines("baselines")
        self.expected = ExpectedScores(baselines, algorithm.spo, self.ranges, self.aggregation.decisive)
        self.critic = self._critic(critic)
        self.eric = self._eric()
        self.egrs = Egrs(config.egrs, algorithm.advantage_scale) if self._has(t.EGRS) else None
        self.hints = self._hints(extractor)

    def stages(self) -> Iterator[Stage]:
        yield from self._ownership()
        yield from self._scores()
        yield from self._quality_advantages()
        # The critic needs the policy's reading before any token has an advantage. Without one, the reading waits for
        # the filter, and passes over the rollouts that will not be trained on.
        if self.critic:
            yield from (*self._reading(), self.critic, *self._token_advantages())
        else:
            yield from (*self._token_advantages(), *self._reading())
        if self._has(t.TRACES):
            yield Traces(self.algorithm.lambda_return)
        yield from (stage for stage in (self.eric, self.egrs, self.hints) if stage)
        if self.hints and (egrs := self.config.egrs).hint_transfer:
            advantage = egrs.hint_transfer * self.algorithm.advantage_scale
            yield HintTransfer(advantage, egrs.reward_threshold, self._has(t.LOCKED_CREDIT))
        if self._has(t.EXPLORATION):
            yield Exploration(self.algorithm.spo.exploration_bonus * self.algorithm.advantage_scale)
        if self._has(t.REHEARSAL):
            spo = self.algorithm.spo
            yield self._keep("rehearsal", ReplayBuffer(spo.rehearsal_steps, spo.rehearsal_max_surprisal or inf))
        yield from self._anchors()
        yield from self._idle_warnings()

    def _ownership(self) -> Iterator[Stage]:
        if self._has(t.SEGMENTER):
            yield self.segmenter
        if self._has(t.SPANS):
            yield own_spans
        if self._has(t.REGIONS):
            yield self.regions

    def _scores(self) -> Iterator[Stage]:
        algorithm = self.algorithm
        if self._has(t.SUMS):
            yield self._keep("aggregation", self.aggregation)
        yield ObserveRanges(self.ranges)
        if self._has(t.SHORT):
            yield self.short.fail
        if not self._has(t.SHAPING):
            return
        references = within_groups if self._has(t.GRPO) else self._keep("lengths", AcrossVisits())
        if self._has(t.BREVITY):
            yield BrevityBonus(references, algorithm.length_shaping_floor)
        else:
            yield Gr3(references, algorithm.length_shaping_alpha)

    def _quality_advantages(self) -> Iterator[Stage]:
        algorithm = self.algorithm
        if self._has(t.GRPO):
            scale = algorithm.scale_rewards
            if scale == "auto":
                scale = "none" if algorithm.loss_type == "dr_grpo" else "group"
            yield from (GroupBaselines(scale), self.expected.record)
        elif self._has(t.SHAPING):
            # A baseline of shaped scores never reaches the top, and would make a solved prompt look worth drawing.
            yield from (SingleStream(self._baselines("shaped_baselines")), self.expected.record)
        else:
            yield SingleStream(self.expected.baselines)

    def _token_advantages(self) -> Iterator[Stage]:
        algorithm = self.algorithm
        if self._has(t.CONFIDENCE):
            yield ConfidencePenalty(algorithm.spo.confidence_penalty)
        if self._has(t.ASPIRATION):
            yield Aspiration(algorithm.spo.aspiration_beta, algorithm.spo.aspiration_target)
        if self._has(t.RARITY):
            yield Rarity(algorithm.spo.rarity_boost)
        if self._has(t.SUMS):
            yield rank_by_total
        if self._has(t.FRONTIER):
            yield Frontier(algorithm.frontier_amplification)
        if self._has(t.LENGTH_PENALTY):
            yield LengthPenalty(algorithm.length_penalty_coef, algorithm.length_penalty_threshold)
        yield Spread(algorithm.sequence_credit, algorithm.advantage_scale)
        if self._has(t.LOCKED_CREDIT):
            yield LockedCredit(algorithm.locked_credit * algorithm.advantage_scale)
        if self._has(t.TURN_CREDIT):
            yield TurnCredit(algorithm.turn_credit, algorithm.advantage_scale)
        if self._has(t.QUIET_FILTER):
            yield SkipQuietRollouts(algorithm.spo_filter_threshold)
        if self._has(t.SHORT):
            yield self.short.penalise
        if self._has(t.GROUP_FILTER):
            yield skip_quiet_groups
        if algorithm.mask_truncated:
            yield mask_truncated

    def _reading(self) -> Iterator[Stage]:
        needs = [reader.needs_entropy for reader in (self.eric, self.egrs, self.hints) if reader]
        if needs or self.critic:
            yield ReadPolicy(self.logprobs, needs, self.critic.probes if self.critic else None)

    def _anchors(self) -> Iterator[Stage]:
        algorithm = self.algorithm
        if self._has(t.KL):
            multipliers = {
                THINK: algorithm.kl_think_multiplier,
                FORMAT: algorithm.kl_format_multiplier,
                "STEP": algorithm.kl_step_multiplier,
            }
            yield RegionalKl(self.logprobs, algorithm.kl_coef, multipliers)
        if self._has(t.LLDS) and algorithm.llds_lag:
            yield LaggedPolicy(self.logprobs)

    def _idle_warnings(self) -> Iterator[Stage]:
        algorithm = self.algorithm
        if self._has(t.FAMILY_COLUMN):
            yield needs_column("algorithm.spo.family_column", str(algorithm.spo.family_column))
        if self._has(t.HINT_COLUMNS):
            for name in dict.fromkeys(self.config.egrs.hint_extractor_mapping.values()):
                yield needs_column("egrs.hint_extractor_mapping", name)
        if self.critic:
            yield needs_probes()
        if self._has(t.TURN_CREDIT):
            yield needs_turns()
        if self._has(t.EXPLORATION):
            yield needs_spans()
        if algorithm.credit == "spans":
            yield needs_places("algorithm.credit")
        elif self._has(t.REGIONS):
            yield needs_places("algorithm.segmenter")
        elif self._has(t.TRACES) and not self._has(t.TURN_CREDIT):
            yield needs_places("algorithm.lambda_return")

    def _baselines(self, name: str) -> Baselines:
        spo = self.algorithm.spo
        kind = FamilyBaselines if spo.baseline == "family" else PromptBaselines
        return self._keep(f"{spo.baseline}_{name}", kind(spo))

    def _critic(self, critic: Critic | None) -> CriticBaselines | None:
        if not self._has(t.CRITIC):
            return None
        if critic is None:
            raise ValueError("vprm.enabled needs a critic")
        return CriticBaselines(critic, self.config.vprm, self.algorithm.spo.family_column)

    def _eric(self) -> Eric | None:
        algorithm = self.algorithm
        if not self._has(t.ERIC):
            return None
        strength, decay = algorithm.attention_constraint_strength, algorithm.attention_position_decay
        if algorithm.eric_mode == "entropy":
            return Eric(strength, by_entropy=True, position_decay=0.0)
        return Eric(strength, algorithm.eric_mode != "position", AUTO_POSITION_DECAY if decay == "auto" else decay)

    def _hints(self, extractor: HintExtractor | None) -> Hints | None:
        egrs = self.config.egrs
        if not (self._has(t.HINTS) and extractor):
            return None

        def by_quality_or_region(quality: str, metadata: Mapping[str, Any]) -> str | None:
            regions = [label for label in self.regions.labels(quality) if label in egrs.hint_extractor_mapping]
            return next(filter(None, (extractor(key, metadata) for key in (quality, *regions))), None)

        chosen = by_quality_or_region if self._has(t.HINT_COLUMNS) else extractor
        window = self.config.training.quality_window_size
        return self._keep("hints", Hints(egrs, chosen, window, self.algorithm.spo.family_column))

    def _has(self, need: Need) -> bool:
        return need(self.config) is None

    def _keep(self, name: str, part: Part) -> Part:
        self.parts[name] = part
        return part
