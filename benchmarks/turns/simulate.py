"""Turn credit against episode-level credit, on a log-linear policy that plays through the real credit stages.

    python -m benchmarks.turns.simulate

It needs no model, and takes about 80 seconds of one core. A turn is one token, and a step is 64 episodes.
"""

import argparse
import math
from itertools import pairwise, product

import msgspec
import numpy as np

from qgre.adapters.plugins.segmenters import load_segmenter
from qgre.app.config import Config
from qgre.app.wiring.credit import compose_credit
from qgre.domain.environments import PAY
from qgre.domain.frame import AlignedLossFrame, Normaliser
from qgre.domain.records import Completion, Decoded, Draw, Grade, Message, Prompt, Rollout, Scored, Turn

EPISODES, GROUP, RATE = 64, 8, 1.0
Features = list[tuple[tuple[object, ...], np.ndarray]]


class Guess:
    """Five guesses at a number from 0 to 29. Each is paid for how far it narrows the range, and a win makes 1."""

    actions, problems, turns, thinks = 30, 30, 5, False

    def __init__(self, problem: int) -> None:
        self.secret, self.low, self.high, self.won = problem, 0, 29, False

    @classmethod
    def features(cls, turn: int, last: int, heard: str) -> Features:
        """For each action: itself, its side of the last guess, and its distance from that in steps of three."""
        steps = np.arange(cls.actions) - last
        return [((turn,), np.arange(cls.actions)), ((heard,), np.sign(steps)), ((turn, heard), np.round(steps / 3))]

    def step(self, turn: int, guess: int) -> tuple[str, float, bool]:
        before, self.won = self.high - self.low + 1, guess == self.secret
        if guess < self.secret:
            self.low = max(self.low, guess + 1)
        else:
            self.high = min(self.high, guess - 1)
        after = 0.5 if self.won else self.high - self.low + 1
        heard = "correct" if self.won else "higher" if guess < self.secret else "lower"
        return heard, math.log(before / after) / math.log(2 * self.actions), self.won


class GuessForTheWin(Guess):
    """The same, but only a win is paid."""

    def step(self, turn: int, guess: int) -> tuple[str, float, bool]:
        heard, _, done = super().step(turn, guess)
        return heard, float(self.won), done


class Lock:
    """The worst case: four digits, each after thoughts that never recur. Nothing is heard, and the last is paid."""

    actions, problems, turns, thinks = 3, 30, 4, True

    def __init__(self, problem: int) -> None:
        self.won = True

    @classmethod
    def features(cls, turn: int, last: int, heard: str) -> Features:
        return [((turn,), np.arange(cls.actions))]

    def step(self, turn: int, digit: int) -> tuple[str, float, bool]:
        self.won &= digit == turn % self.actions
        return "click", float(self.won and turn == self.turns - 1), False


Game = type[Guess | Lock]
GAMES = {"paid each turn": Guess, "paid for a win": GuessForTheWin, "lock": Lock}


class Policy:
    """An action's logit is the sum of its features' weights. A token's id stands for a state and an action."""

    def __init__(self, game: Game) -> None:
        self.game, self.states, self.rows, self.names = game, {}, [], {}
        self.weights, self.first, self.second = np.zeros(1024), np.zeros(1024), 0.0
        self.cumulative = {}

    def act(self, state: tuple[int, int, str], rng: np.random.Generator) -> int:
        if state not in self.states:
            self.states[state] = len(self.rows)
            features = enumerate(self.game.features(*state))
            names = [[(kind, key, value) for value in values.tolist()] for kind, (key, values) in features]
            self.rows.append(np.array([[self.names.setdefault(n, len(self.names)) for n in row] for row in names]))
        index = self.states[state]
        if index not in self.cumulative:
            self.cumulative[index] = self.probabilities(self.rows[index]).cumsum()[:-1]
        return index * self.game.actions + int(self.cumulative[index].searchsorted(rng.random()))

    def probabilities(self, rows: np.ndarray) -> np.ndarray:
        odds = np.exp(self.weights[rows].sum(-2))
        return odds / odds.sum(-1, keepdims=True)

    def update(self, frames: list[AlignedLossFrame], step: int) -> None:
        """Adam with one second moment for all weights: in a language model too, every turn's noise reaches each."""
        tokens = np.array([token for frame in frames for token in frame.trained(frame.targets)])
        pushes = np.array([frame.weight * a for frame in frames for a in frame.trained(frame.advantages)])
        rows = np.stack([self.rows[index] for index in tokens // self.game.actions])
        slopes = (np.eye(self.game.actions)[tokens % self.game.actions] - self.probabilities(rows)) * pushes[:, None]
        gradient = np.bincount(rows.ravel(), np.broadcast_to(slopes[:, None], rows.shape).ravel(), len(self.weights))
        self.first += 0.1 * (gradient - self.first)
        self.second += 0.001 * (gradient @ gradient - self.second)
        self.weights += RATE * self.first / (1 - 0.9**step) / (np.sqrt(self.second / (1 - 0.999**step)) + 1e-8)
        self.cumulative = {}


def play(policy: Policy, problem: int, group: int, rng: np.random.Generator) -> tuple[Scored, bool]:
    game, action, heard, tokens, turns = policy.game(problem), policy.game.actions // 2, "", [], []
    for turn in range(game.turns):
        tokens += [policy.act((turn, action, heard), rng), 0]
        action = tokens[-2] % game.actions
        heard, reward, done = game.step(turn, action)
        said = f"{rng.random()} {action}" if game.thinks else str(action)
        turns.append(Turn("model", (0,), (Message("assistant", said),), reward))
        turns.append(Turn("environment", (0,), (Message("user", heard),)))
        if done:
            break
    completion = Completion(tuple(tokens), (0.0,) * len(tokens), "stop")
    decoded = Decoded("x" * len(tokens), tuple(pairwise(range(len(tokens) + 1))))
    rollout = Rollout(Draw(Prompt(str(problem), (), {}), group=group), (0,), completion, decoded, turns=tuple(turns))
    paid = sum(turn.reward or 0.0 for turn in turns)
    return Scored(rollout, Grade(paid, {PAY: paid}, weights={PAY: 1.0}, bare=(PAY,))), game.won


def win_rates(game: Game, algorithm: dict[str, object], seed: int, steps: int) -> list[float]:
    """Of each step's episodes, before they are trained on."""
    algorithm = algorithm | {"spo": {"confidence_penalty": 0}}  # the simulated turns have no log-probabilities
    config = msgspec.convert({"model": {"path": "none"}, "environment": "simulated", "algorithm": algorithm}, Config)
    segmenter = load_segmenter(config.algorithm)
    credit = compose_credit(config, segmenter=segmenter, hint_extractor=None, logprobs=None, critic=None)
    policy, rng, rates = Policy(game), np.random.default_rng(seed), []
    size = GROUP if config.algorithm.mode == "grpo" else 1
    for step in range(1, steps + 1):
        problems = rng.integers(game.problems, size=EPISODES // size).tolist()
        played = [play(policy, problem, group, rng) for group, problem in enumerate(problems) for _ in range(size)]
        rates.append(np.mean([won for _, won in played]))
        batch = credit.assign([scored for scored, _ in played], step)
        if frames := AlignedLossFrame.of(batch.credits, Normaliser("grpo", game.turns), batch.replays):
            policy.update(frames, step)
    return rates


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--steps", type=int, default=80, help="of the guessing games; the lock takes a fifth as many")
    options = parser.parse_args()
    print("Win rates over the 4 steps that end at each share of the episodes: mean ± standard error over the seeds.\n")
    print("| Game | Mode | Credit | 25% | 50% | 100% |\n|---|---|---|---|---|---|")
    for (name, game), mode, credit in product(GAMES.items(), ("grpo", "spo"), ("episode", "turn")):
        algorithm = {"mode": mode} | ({"turn_credit": 0} if credit == "episode" else {})
        steps = options.steps // 5 if game is Lock else options.steps
        rates = np.array([win_rates(game, algorithm, seed, steps) for seed in range(options.seeds)])
        means = [rates[:, :end][:, -4:].mean(1) for end in (steps // 4, steps // 2, steps)]
        cells = [f"{each.mean():.2f} ± {each.std(ddof=1) / math.sqrt(len(each)):.2f}" for each in means]
        print(f"| {name} | {mode} | {credit} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
