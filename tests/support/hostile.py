"""A reward that misbehaves as the column `fault` tells it to."""

import os
import signal
import time

from qgre import RewardResult


def spin():
    while True:
        pass


def eat_memory():
    meals = []
    while len(meals) < 100:
        meals.append(b"x" * 2**25)


def leave_a_child_and_die():
    if os.fork() == 0:
        os.setsid()
        time.sleep(120)
    os._exit(3)


FAULTS = {
    "none": lambda: None,
    "nan": lambda: {"a": float("nan"), "b": 1},
    "infinity": lambda: {"a": float("inf"), "b": 1},
    "text": lambda: "good",
    "missing": lambda: {"a": 1},
    "raises": lambda: 1 / 0,
    "spins": spin,
    "sleeps": lambda: time.sleep(120),
    "eats": eat_memory,
    "exits": leave_a_child_and_die,
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
}
BAD_SPANS = {"reversed": [(3, 1)], "outside": [(-5, 10**6)], "empty": [(1, 1)], "overlapping": [(0, 2), (1, 3)]}


def reward(completion, metadata):
    if metadata["fault"] in FAULTS:
        return FAULTS[metadata["fault"]]()
    scores = {"a": len(completion) % 2, "b": 0.75}
    return RewardResult(0.5, scores, {"a": BAD_SPANS[metadata["fault"]]} if metadata["fault"] in BAD_SPANS else {})


def declining(completion, metadata):
    """The same verdicts, with no drama."""
    return None if metadata["fault"] in FAULTS else reward(completion, metadata)


def nearly_always_raising(completion, metadata):
    return {"a": 1, "b": 1} if "42" in completion else {"a": 1, "b": int("no number " + completion[:0])}


def constant(completion, metadata):
    return {"a": 1, "b": 1}
