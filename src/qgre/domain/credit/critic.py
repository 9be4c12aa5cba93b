"""VPRM: a learnt baseline for each quality, from what the model had in mind just before it answered."""

from msgspec import Struct

from qgre.domain.credit.baselines import advantage
from qgre.domain.credit.ownership import tokens_of
from qgre.domain.credit.sheet import Batch, Sheet, clamp
from qgre.domain.ports import Critic
from qgre.domain.settings import SpoConfig, VprmConfig


class CriticBaselines(Struct, frozen=True):
    critic: Critic
    config: VprmConfig
    spo: SpoConfig

    def probes(self, sheet: Sheet) -> dict[str, int]:
        """Each quality's first token. A critic that saw the answer would learn its score and leave no advantage."""
        if sheet.draw.hints or _region_count(sheet) < self.config.spo_fallback_min_regions:
            return {}
        return {quality: tokens_of(sheet, quality)[0][0] for quality in sheet.scores}

    def __call__(self, batch: Batch) -> None:
        places = [(sheet, quality) for sheet in batch.sheets for quality in sheet.features]
        batch.metrics["critic_fraction"] = sum(bool(sheet.features) for sheet in batch.sheets) / len(batch.sheets)
        if not places:
            return
        qualities = [quality for _, quality in places]
        features = [sheet.features[quality] for sheet, quality in places]
        limit = self.config.clip_advantage
        for (sheet, quality), value in zip(places, self.critic.predict(qualities, features), strict=True):
            sheet.baselines[quality] = value
            sheet.advantages[quality] = clamp(advantage(sheet, quality, self.spo), -limit, limit)
        scores = [sheet.scores[quality] for sheet, quality in places]
        batch.metrics["critic_loss"] = self.critic.fit(qualities, features, scores)


def _region_count(sheet: Sheet) -> int:
    """The steps that the segmenter found, or the different places that the qualities own, whichever is more."""
    steps = {region.label for region in sheet.regions if region.label.startswith("STEP_")}
    return max(len(steps), len({tuple(tokens_of(sheet, quality)) for quality in sheet.scores}))
