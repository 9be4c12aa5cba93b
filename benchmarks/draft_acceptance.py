"""How much would speculative decoding gain, with drafts taken from the same prompt's earlier rollouts?

    python benchmarks/draft_acceptance.py RUN [--draft 8]

A draft is not sampled, so a draft token is accepted exactly when the model draws it anyway: replaying a log is exact,
but for re-encoding its text. The draft is what followed the longest matching suffix, in the latest rollout that has it.
"""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from itertools import takewhile
from pathlib import Path

from transformers import AutoTokenizer

from qgre.adapters.config_file import load_config

LONGEST_SUFFIX = 6
START, END = -1, -2
Tokens = tuple[int, ...]


def passes_needed(tokens: Tokens, earlier: dict[Tokens, Tokens]) -> int:
    """Each pass yields the accepted draft tokens, and one of the model's own."""
    position, passes = 1, 0
    while position < len(tokens):
        suffixes = (tokens[max(0, position - size) : position] for size in range(LONGEST_SUFFIX, 0, -1))
        draft = next((earlier[suffix] for suffix in suffixes if suffix in earlier), ())
        position += 1 + len(list(takewhile(bool, map(int.__eq__, draft, tokens[position:]))))
        passes += 1
    return passes


def remember(tokens: Tokens, earlier: dict[Tokens, Tokens], draft: int) -> None:
    for position in range(1, len(tokens)):
        for size in range(1, LONGEST_SUFFIX + 1):
            earlier[tokens[max(0, position - size) : position]] = tokens[position : position + draft]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--draft", type=int, default=8, help="tokens proposed at a time")
    arguments = parser.parse_args()
    config, _ = load_config(arguments.run / "config.resolved.yaml")
    tokenizer = AutoTokenizer.from_pretrained(config.model.path)
    sql = "select step, prompt_id, completion from rollouts order by step"
    query = [sys.executable, "-m", "qgre", "query", arguments.run, sql, "--format", "json"]
    history: dict[str, dict[Tokens, Tokens]] = defaultdict(dict)
    steps: dict[int, list[tuple[int, int, bool]]] = defaultdict(list)
    for row in json.loads(subprocess.check_output(query)):
        tokens = (START, *tokenizer.encode(row["completion"], add_special_tokens=False), END)
        earlier = history[row["prompt_id"]]
        steps[row["step"]].append((len(tokens) - 1, passes_needed(tokens, earlier), bool(earlier)))
        remember(tokens, earlier, arguments.draft)

    revisits = [(length, passes) for rows in steps.values() for length, passes, seen in rows if seen]
    tokens, passes = map(sum, zip(*revisits, strict=True))
    longest, slowest = (sum(max(row[column] for row in rows) for rows in steps.values()) for column in (0, 1))
    print(f"{len(revisits)} of {sum(map(len, steps.values()))} rollouts had an earlier one of the same prompt.")
    print(f"Of their tokens {1 - passes / tokens:.0%} would come from drafts: {tokens / passes:.1f} tokens a pass.")
    print(f"A batch waits for its slowest row, so the whole run would need {longest / slowest:.2f}× fewer passes.")


if __name__ == "__main__":
    main()
