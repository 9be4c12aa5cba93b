"""Rollouts written by hand, and credit composed from a few config keys."""

from itertools import accumulate, pairwise

import msgspec
from msgspec.structs import replace

from qgre.adapters.plugins.hints import load_hint_extractor
from qgre.adapters.plugins.segmenters import load_segmenter
from qgre.app.config import Config
from qgre.app.wiring.credit import compose_credit
from qgre.domain.environments import PAY
from qgre.domain.ports import Reading
from qgre.domain.records import Completion, Decoded, Draw, Grade, Message, Placement, Prompt, Rollout, Scored, Turn

AS_GIVEN = {"reward_range": [0, 1], "reward_aggregation": "normalize_then_sum"}
"""Each quality is measured on its own, in the units that it comes in."""
PLAIN_SPO = {"baseline": "prompt", "rarity_boost": 1, "rehearsal_steps": 0, "confidence_penalty": 0}


def rollout(tokens="abcd", *, stop=False, prompt="p", metadata=None, group=0, hints=None, **placement):
    """Each item of `tokens` is one token's text; ids are positions."""
    ranges = list(pairwise([0, *accumulate(map(len, tokens))]))
    text = "".join(tokens)
    ranges += [(len(text), len(text))] * stop
    completion = Completion(tuple(range(len(ranges))), (-1.0,) * len(ranges), "stop" if stop else "length")
    draw = Draw(Prompt(prompt, (), metadata or {}), Placement(**placement), group, hints or {})
    return Rollout(draw, (7, 8), completion, Decoded(text, tuple(ranges)))


def scored(scores, tokens="abcd", *, spans=None, weights=None, error=None, **how):
    """A bare number is the quality `q`."""
    scores = scores if isinstance(scores, dict) else {"q": scores}
    grade = Grade(sum(scores.values()) / len(scores), scores, spans or {}, weights or {}, error=error)
    return Scored(rollout(tokens, **how), grade)


class Reader:
    """A Logprobs port whose entropies repeat a pattern, and whose feature for a probe is the probe itself."""

    def __init__(self, *entropies):
        self.entropies = entropies or (0.0,)
        self.calls = []

    def read(self, frames, policy="current", probes=()):
        self.calls.append((policy, len(frames)))
        logprob = {"current": -1.0, "reference": -2.0, "lagged": -3.0}[policy]
        return [
            Reading(
                (logprob,) * len(frame.targets),
                (self.entropies * len(frame.targets))[: len(frame.targets)],
                tuple(probes[index]) if probes else (),
            )
            for index, frame in enumerate(frames)
        ]


class MeanCritic:
    """Predicts the mean of the scores it was last fitted to."""

    def __init__(self, value=0.25):
        self.value = value
        self.fitted = []

    def predict(self, qualities, features):
        return [self.value] * len(qualities)

    def fit(self, qualities, features, scores):
        self.fitted += zip(qualities, features, scores, strict=True)
        error = sum((score - self.value) ** 2 for score in scores) / len(scores)
        self.value = sum(scores) / len(scores)
        return error


def config_of(**sections):
    return msgspec.convert({**sections, "model": {"path": "model", **sections.get("model", {})}}, Config)


def assigner(*, reader=None, critic=None, spo=None, egrs=None, vprm=None, training=None, **algorithm):
    """Unless more is asked for, A is plainly r minus the prompt's own average."""
    config = config_of(
        algorithm={**AS_GIVEN, **algorithm, "spo": PLAIN_SPO | (spo or {})},
        egrs={"enabled": True, **egrs} if egrs is not None else {},
        vprm={"enabled": critic is not None, **(vprm or {})},
        training=training or {},
    )
    return compose_credit(
        config,
        segmenter=load_segmenter(config.algorithm),
        hint_extractor=load_hint_extractor(config.egrs),
        logprobs=reader or Reader(),
        critic=critic,
    )


def tokens_of(credit, one, step=1):
    """The per-token advantages of a batch of one."""
    return credit.assign([one], step).credits[0].advantages


def baselines(credit, batch, step):
    return [one.qualities["q"].baseline for one in credit.assign(batch, step).credits]


def advantages(credit, batch, step=1):
    return [one.qualities["q"].advantage for one in credit.assign(batch, step).credits]


def saved(credit):
    return {name: msgspec.json.encode(part.state) for name, part in credit.parts.items()}


def restore(credit, states):
    for name, part in credit.parts.items():
        part.state = msgspec.json.decode(states[name], type=type(part.state))


def episode(*turns, scores=None, spans=None, **how):
    """Model turns are (tokens, reward); the environment's are their tokens alone. The reward is what was paid."""
    made = [
        Turn("model", (0,) * len(turn[0]), (Message("assistant", "".join(turn[0])),), turn[1])
        if isinstance(turn, tuple)
        else Turn("environment", (0,) * len(turn), (Message("user", "".join(turn)),))
        for turn in turns
    ]
    tokens = [token for turn in turns for token in (turn[0] if isinstance(turn, tuple) else turn)]
    whole = replace(rollout(tokens, **how), turns=tuple(made))
    whole = replace(whole, completion=replace(whole.completion, finish_reason="stop"))
    if scores is not None:
        return Scored(whole, Grade(sum(scores.values()) / len(scores), scores, spans or {}))
    paid = sum(turn.reward or 0.0 for turn in made)
    return Scored(whole, Grade(paid, {PAY: paid}, weights={PAY: 1.0}, bare=(PAY,)))
