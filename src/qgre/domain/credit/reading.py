"""The passes without gradients. Each reads only the rollouts that need it, and none runs for an empty list."""

from collections.abc import Callable, Sequence

from msgspec import Struct

from qgre.domain.credit.sheet import Batch, Sheet
from qgre.domain.frame import AlignedLossFrame
from qgre.domain.ports import Logprobs, Policy, Reading


def read(
    logprobs: Logprobs, sheets: Sequence[Sheet], policy: Policy, probes: Sequence[Sequence[int]] = ()
) -> list[tuple[Sheet, Reading]]:
    if not sheets:
        return []
    frames = [AlignedLossFrame.around(sheet.rollout) for sheet in sheets]
    return list(zip(sheets, logprobs.read(frames, policy, probes), strict=True))


class ReadPolicy(Struct, frozen=True):
    """One pass of the current policy, shared by all that need its entropy or hidden states."""

    logprobs: Logprobs
    needs_entropy: Sequence[Callable[[Sheet], bool]]
    probes: Callable[[Sheet], dict[str, int]] | None = None

    def __call__(self, batch: Batch) -> None:
        asked = [(sheet, self.probes(sheet) if self.probes else {}) for sheet in batch.sheets]
        asked = [(sheet, probes) for sheet, probes in asked if probes or any(n(sheet) for n in self.needs_entropy)]
        targets = [list(probes.values()) for _, probes in asked]
        readings = read(self.logprobs, [sheet for sheet, _ in asked], "current", targets if any(targets) else ())
        for (sheet, reading), (_, probes) in zip(readings, asked, strict=True):
            sheet.entropy = reading.entropy
            sheet.features = dict(zip(probes, reading.features, strict=True))
