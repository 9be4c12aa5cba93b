"""What the reward workers cost: their start, and a batch of 64 samples that each sleep for no time or for 1 ms.

python benchmarks/reward_workers.py
"""

import os
import platform
import statistics
import time
from contextlib import closing

from qgre.adapters.rewards import open_reward
from qgre.domain.ports import Answer, Reward
from qgre.domain.records import Message, Prompt


def sleeper(completion: str, metadata: dict[str, float]) -> float:
    if metadata["seconds"]:
        time.sleep(metadata["seconds"])
    return 1.0


def batch_milliseconds(reward: Reward, seconds: float) -> float:
    prompt = Prompt("id", (Message("user", "word " * 200),), {"seconds": seconds})
    answers = [Answer(prompt, "word " * 256, tuple(range(256)))] * 64
    times = []
    for _ in range(100):
        start = time.perf_counter()
        reward.grade(answers)
        times.append(1000 * (time.perf_counter() - start))
    return statistics.median(times)


def main() -> None:
    print(f"{platform.machine()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    for workers in (1, 8, 16):
        start = time.perf_counter()
        with closing(open_reward(sleeper, workers=workers)) as reward:
            opened = time.perf_counter() - start
            time.sleep(3)  # The other workers load in the background, as they do while a run loads its weights.
            empty, working = batch_milliseconds(reward, 0), batch_milliseconds(reward, 0.001)
        print(f"{workers:2} workers: open {opened:.2f} s; batch {empty:.1f} ms empty, {working:.1f} ms at 1 ms each")


if __name__ == "__main__":
    main()
