"""Rows from files, built-in tasks and Hugging Face datasets, and the prompts that they make."""

from qgre.adapters.datasets.dataset import Dataset, load_prompts
from qgre.adapters.datasets.sources import read_rows

__all__ = ["Dataset", "load_prompts", "read_rows"]
