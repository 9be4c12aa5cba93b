"""Real reward workers for tests."""

import time
from contextlib import closing

import psutil

from qgre.adapters.rewards import open_reward
from qgre.domain.ports import Answer
from qgre.domain.records import Message, Prompt


def answer(text, **metadata):
    return Answer(Prompt("id", (Message("system", "Be brief."), Message("user", "Why?")), metadata), text, (5, 6))


def graded(reward, answers, **limits):
    with closing(open_reward(reward, **{"workers": 1, **limits})) as opened:
        return opened.grade([answer(each) if isinstance(each, str) else each for each in answers])


def rewards_of(grades):
    return [grade.reward if grade.error is None else None for grade in grades]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
