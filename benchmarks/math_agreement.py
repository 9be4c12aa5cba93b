"""How often the `math` reward agrees with GSM8K's own labels on its example model solutions.

    python benchmarks/math_agreement.py solutions.jsonl

Each row has `solution`, `gold_answer` and `is_correct`. Exits 1 if more than one row in 200 disagrees.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

from qgre.adapters.tasks.math.reward import reward


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    rows = [json.loads(line) for line in parser.parse_args().file.read_text("utf-8").splitlines() if line.strip()]
    agreed, seconds = 0, []
    for number, row in enumerate(rows, start=1):
        start = time.perf_counter()
        result = reward(row["solution"], {"answer": row["gold_answer"]})
        seconds.append(time.perf_counter() - start)
        if bool(result.reward) == row["is_correct"]:
            agreed += 1
        else:
            print(f"row {number}: labelled {row['is_correct']}, gold {row['gold_answer']}: {row['solution'][-80:]!r}")
    median, slowest = 1000 * statistics.median(seconds), 1000 * max(seconds)
    print(f"{agreed} of {len(rows)} agree; median {median:.1f} ms, slowest {slowest:.0f} ms")
    return int(200 * (len(rows) - agreed) > len(rows))


if __name__ == "__main__":
    sys.exit(main())
