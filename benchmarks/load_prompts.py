"""Time and memory of loading many prompts: python benchmarks/load_prompts.py [ROWS] [jsonl|csv|parquet]"""

import csv
import json
import platform
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import psutil

from qgre.adapters.datasets import load_prompts
from qgre.app.config import DataConfig
from qgre.domain.records import Message, TokenIds

SYSTEM = "Work step by step, and end with the answer. " * 20


class ByteTokenizer:
    """Short prompts are never tokenized, so a real tokenizer would only add its own start-up."""

    def encode(self, conversations: Sequence[Sequence[Message]]) -> list[TokenIds]:
        return [tuple("".join(message.content for message in messages).encode()) for messages in conversations]


def rows(count: int) -> Iterator[dict[str, str]]:
    for number in range(count):
        question = f"A crate holds {number} apples, and 7 more are put in. How many apples does it hold then?"
        yield {"prompt": question, "answer": str(number + 7), "level": f"tier {number % 5}"}


def write(path: Path, count: int) -> None:
    source = rows(count)
    if path.suffix == ".parquet":
        import pyarrow
        import pyarrow.parquet

        with pyarrow.parquet.ParquetWriter(path, pyarrow.Table.from_pylist(list(rows(1))).schema) as writer:
            while batch := list(islice(source, 10_000)):
                writer.write_table(pyarrow.Table.from_pylist(batch))
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            table = csv.DictWriter(file, list(next(rows(1))))
            table.writeheader()
            table.writerows(source)
        else:
            file.writelines(json.dumps(row) + "\n" for row in source)


def main(count: str = "1000000", kind: str = "jsonl") -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / f"prompts.{kind}"
        write(path, int(count))
        before, start = psutil.Process().memory_info().rss, time.process_time()
        dataset = load_prompts(DataConfig(train_files=[str(path)], system_prompt=SYSTEM), ByteTokenizer())
        seconds, grown = time.process_time() - start, psutil.Process().memory_info().rss - before
    print(f"{len(dataset.train):,} prompts from {kind}: {seconds:.1f} s of CPU, {grown / 2**20:.0f} MiB kept")
    print(f"{platform.machine()}, {psutil.cpu_count()} cores, Python {platform.python_version()}")


if __name__ == "__main__":
    main(*sys.argv[1:])
