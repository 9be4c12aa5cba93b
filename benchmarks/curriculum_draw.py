"""The time to draw a batch from sets of growing size: `python benchmarks/curriculum_draw.py`.

Every prompt is solved, which is the worst case: rejection sampling then accepts one candidate in eleven.
"""

import time
from random import Random
from statistics import median

from qgre.app.compose import compose_curriculum
from qgre.app.config import Config, DataConfig, ModelConfig
from qgre.domain.records import Prompt

BATCH = 64


def measure(size: int) -> tuple[float, float]:
    """Seconds to sort the prompts at start-up, and for one draw."""
    config = Config(model=ModelConfig(path="-"), data=DataConfig(difficulty_column="level"))
    prompts = [Prompt(str(number), (), {"level": number % 5}) for number in range(size)]
    values = dict.fromkeys((prompt.id for prompt in prompts), 1.0)
    started = time.process_time()
    curriculum = compose_curriculum(config, prompts)
    setup, draws = time.process_time() - started, []
    for step in range(100):
        started = time.process_time()
        curriculum.draw(BATCH, 1, lambda prompt, _: values[prompt.id], Random(step))
        draws.append(time.process_time() - started)
    return setup, median(draws)


if __name__ == "__main__":
    for size in (10**4, 10**5, 10**6):
        setup, draw = measure(size)
        print(f"{size:>9,} prompts: start-up {setup:.2f} s, a draw of {BATCH} {draw * 1000:.2f} ms")
