"""The YAML config: read, overridden, validated and written back."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import yaml

from qgre.adapters.config_file.coercion import coerce, is_null, untyped
from qgre.adapters.config_file.defaults import earlier_defaults_in, fill, fill_earlier
from qgre.adapters.config_file.document import Bare, Mistake, from_file, from_python
from qgre.adapters.config_file.implied import expand_data, expand_override, imply_from_gym
from qgre.adapters.config_file.keys import drop_inactive_keys, rename_aliases
from qgre.adapters.config_file.moved import follow_move
from qgre.adapters.config_file.overrides import apply_override
from qgre.adapters.config_file.paths import resolve_paths
from qgre.adapters.storage.run_folder import RunFolder
from qgre.app.config import Config
from qgre.domain.errors import UserError
from qgre.domain.reports import Notice
from qgre.domain.settings import Count

__all__ = ["FORMAT_VERSION", "dump_config", "load_config"]

FORMAT_VERSION = 4


def load_config(
    source: str | Path | Mapping[str, Any], overrides: Sequence[str] = (), *, resuming: bool = False
) -> tuple[Config, list[Notice]]:
    """A config file's path, or its content as a mapping, with `key.path=value` overrides applied in order.

    With `resuming`, a run that is already in the output folder keeps the defaults and the date that it began with.
    """
    notices: list[Notice] = []
    # Path.expanduser would raise for an unknown user.
    path = None if isinstance(source, Mapping) else Path(os.path.expanduser(source))  # noqa: PTH111
    folder = path and path.absolute().parent
    try:
        tree = from_file(path, notices.append) if path else from_python(source)
        version = _pop_version(tree)
        rename_aliases(tree)
        expand_data(tree)
        if path:
            follow_move(tree, path)
        for override in overrides:
            apply_override(tree, expand_override(override))
        notices += drop_inactive_keys(tree)
        config = resolve_paths(coerce(tree, Config), folder)
    except Mistake as mistake:
        raise UserError(f"{mistake.place or path or 'The config'}: {mistake}") from None
    if config.training.warmup_ratio is not None:  # it stands in for the default number of steps
        fill(tree, {"training.warmup_steps": 0})
    imply_from_gym(tree, config)
    fill_earlier(tree, version, config)
    if resuming and (kept := _keep_defaults(tree, RunFolder.of(config.logging).config_path)):
        notices.append(kept)
    return resolve_paths(coerce(tree, Config), folder), notices


def _keep_defaults(tree: dict[str, Any], recorded: Path) -> Notice | None:
    if not recorded.is_file():
        return None
    try:
        begun, _ = load_config(recorded)
    except UserError as error:
        return Notice(f"The run's recorded config cannot be read, so today's defaults apply. {error}", "warning")
    fill(tree, {"data.template_date": begun.data.template_date})
    kept = fill(tree, earlier_defaults_in(begun))
    listed = ", ".join(f"{key} {value}" for key, value in kept.items())
    return Notice(f"The run keeps the defaults that it began with: {listed}.") if kept else None


def dump_config(config: Config) -> str:
    """Every key, as YAML that loads back to the same config."""
    tree = {"version": FORMAT_VERSION, **msgspec.to_builtins(config)}
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def _pop_version(tree: dict[str, Any]) -> int:
    path = (next((key for key in tree if key == "version"), "version"),)
    version = coerce(tree.pop("version", FORMAT_VERSION), Count, path)
    if version > FORMAT_VERSION:
        newer = f"format version {version}, newer than the {FORMAT_VERSION} that this QGRE reads"
        raise Mistake(path, f"this config has {newer}. Upgrade QGRE.")
    return version


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.Node:
        reads_back = untyped(Bare(text)) == text and not is_null(Bare(text)) and text.isprintable()
        return self.represent_scalar("tag:yaml.org,2002:str", text, style=None if reads_back else '"')

    def represent_items(self, items: list[Any]) -> yaml.Node:
        flat = not any(isinstance(item, dict | list) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)
