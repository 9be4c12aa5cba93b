"""Rows that a library hands over: Parquet files, Hugging Face datasets and the built-in tasks' generators."""

import os
import pkgutil
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any, BinaryIO

from qgre.adapters import tasks
from qgre.adapters.datasets.rows import MAX_ROW_CHARACTERS, Numbered, Row, RowError, plain_row, too_large
from qgre.domain.errors import UserError


def read_parquet(stream: BinaryIO, name: str) -> Numbered:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(stream)
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        widest = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        if widest > 4 * MAX_ROW_CHARACTERS:  # a character takes at most four bytes
            raise too_large().at(name)
        # pandas stores its row numbers as a column, which would change a prompt's id whenever rows move.
        columns = [column for column in file.schema_arrow.names if not column.startswith("__index_level_")]
        batches = file.iter_batches(batch_size=max(1, min(256, MAX_ROW_CHARACTERS // (widest + 1))))
        yield from _numbered((row for batch in batches for row in batch.select(columns).to_pylist()), name)
    except (pyarrow.ArrowException, ValueError, KeyError, OverflowError) as error:
        raise UserError(f"{name} is not a readable Parquet file ({error}). Download or write it again.") from None


def read_task(source: str) -> Numbered:
    task, _, split = source.removeprefix("task:").partition("/")
    names = [module.name for module in pkgutil.iter_modules(tasks.__path__) if module.ispkg]
    names = [name for name in names if any(each.name == "problems" for each in _modules_of(name))]
    if task not in names:
        raise UserError(f"{source}: there is no built-in task {task!r}. The tasks are: {', '.join(names)}.")
    splits = import_module(f"{tasks.__name__}.{task}.problems").SPLITS
    if split not in splits:
        raise UserError(f"{source}: write task:{task}/<split>, where the splits are: {', '.join(splits)}.")
    return _numbered(splits[split](), source)


def _modules_of(task: str) -> Iterator[pkgutil.ModuleInfo]:
    return pkgutil.iter_modules([f"{folder}/{task}" for folder in tasks.__path__])


def read_hub(source: str) -> Numbered:
    # A slice such as train[:100] has a colon of its own.
    head, bracket, rest = source.removeprefix("hf:").partition("[")
    *names, split = head.split(":")
    if len(names) not in (1, 2) or not all([*names, split]):
        raise UserError(f"{source}: write hf:<name>:<split> or hf:<name>:<subset>:<split>.")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    try:
        load_dataset = import_module("datasets").load_dataset
    except (ImportError, AttributeError):  # a folder named `datasets` imports as an empty package
        raise UserError(f"{source} needs the datasets library: pip install 'qgre[datasets]'") from None
    try:
        dataset = load_dataset(*names, split=split + bracket + rest)
    except Exception as error:  # the library's errors share no base class
        raise UserError(f"{source} could not be loaded: {error} Check its name, subset and split.") from None
    # Through Arrow, an image stays a pair of bytes and path, and is refused without being decoded.
    tables: Iterable[Any] = dataset.with_format("arrow").iter(batch_size=256)
    return _numbered((row for table in tables for row in table.to_pylist()), source)


def _numbered(rows: Iterable[Row], name: str) -> Numbered:
    for number, row in enumerate(rows, start=1):
        try:
            yield number, plain_row(row)
        except RowError as error:
            raise error.at(f"{name}, row {number}") from None
