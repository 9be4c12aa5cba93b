"""Checkpoints as folders of JSON and safetensors files."""

from qgre.adapters.checkpoints.store import DiskCheckpoints

__all__ = ["DiskCheckpoints"]
