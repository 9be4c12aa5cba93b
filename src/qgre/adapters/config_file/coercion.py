"""Reads each value as its key's type, in the spellings that people use, or says what the key takes."""

import re
from difflib import get_close_matches
from typing import Any

from msgspec import inspect

from qgre.adapters.config_file.document import KeyPath, Mistake
from qgre.adapters.config_file.keys import ONE_GPU, unknown_key
from qgre.adapters.config_file.scalars import as_bool, as_float, as_int, is_null, untyped
from qgre.adapters.config_file.schema import choices, describe

_NO_FIT = object()
_OFF = ("off", "false", "no", "none", "null", "~", "")
_SYNONYMS: dict[KeyPath, dict[str, Any]] = {
    ("model", "dtype"): {
        **dict.fromkeys(("bf16", "torch.bfloat16"), "bfloat16"),
        **dict.fromkeys(("fp16", "f16", "half", "torch.float16"), "float16"),
        **dict.fromkeys(("fp32", "f32", "float", "torch.float32"), "float32"),
    },
    ("model", "pad_token_id"): {"-1": "auto"},
    ("generation", "top_k"): dict.fromkeys((*_OFF, "-1"), 0),
    ("algorithm", "length_shaping"): dict.fromkeys(_OFF, "off"),
    ("training", "optimizer"): {"adamw_torch": "adamw", "adamw_bnb_8bit": "adamw8bit"},
}
_EMPTY_IS_AUTO = {("generation", "stop_token_ids"), ("model", "lora_target_modules")}
_REASONS: dict[KeyPath, str] = {
    ("generation", "temperature"): "Training learns from varied samples, so it cannot decode greedily.",
    ("algorithm", "grpo", "n"): "A group of one has no baseline; `mode: spo` needs only one completion.",
}


def coerce(value: Any, kind: inspect.Type, path: KeyPath) -> Any:
    if not isinstance(value, dict | list):
        value = _SYNONYMS.get(path, {}).get(str(value).lower(), value)
    if path == ("model", "device") and (isinstance(value, list) or "," in str(value)):
        raise Mistake(path, f"model.device names several devices. {ONE_GPU} Name one, such as cuda:0.")
    options = choices(kind)
    for option in options:
        if (result := _fit(value, option, path)) is not _NO_FIT:
            return result
    lists = [option for option in options if isinstance(option, inspect.ListType)]
    if lists and not is_null(value):
        return [coerce(value, lists[0].item_type, path)]
    raise Mistake(path, _wrong_value(value, kind, path))


def _fit(value: Any, kind: inspect.Type, path: KeyPath) -> Any:
    match kind:
        case inspect.StructType() if isinstance(value, dict):
            return _section(value, kind, path)
        case inspect.StructType() if is_null(value):
            return _section({}, kind, path)
        case inspect.DictType() if isinstance(value, dict):
            return _mapping(value, kind, path)
        case inspect.ListType() if isinstance(value, list):
            return [coerce(item, kind.item_type, (*path, str(index))) for index, item in enumerate(value)]
        case inspect.LiteralType() if isinstance(value, str):
            return next((word for word in kind.values if _letters(str(word)) == _letters(value)), _NO_FIT)
        case inspect.BoolType() if (flag := as_bool(value)) is not None:
            return flag
        case inspect.IntType():
            return _within(as_int(value), kind)
        case inspect.FloatType():
            return _within(as_float(value), kind)
        case inspect.StrType() if isinstance(value, str) or as_float(value) is not None:
            return str(value) if len(str(value)) >= (kind.min_length or 0) and "\0" not in str(value) else _NO_FIT
        case inspect.AnyType():
            return untyped(value)
        case _:
            return _NO_FIT


def _section(tree: dict[str, Any], kind: inspect.StructType, path: KeyPath) -> dict[str, Any]:
    fields = {field.name: field for field in kind.fields}
    if (unknown := next((key for key in tree if key not in fields), None)) is not None:
        raise Mistake((*path, unknown), unknown_key(path, unknown, list(fields)))
    section = {}
    for name, field in fields.items():
        key = (*path, name)
        if name in tree and not _left_unset(tree[name], field.type, key):
            section[name] = coerce(tree[name], field.type, key)
        elif field.required and isinstance(field.type, inspect.StructType):
            section[name] = _section({}, field.type, key)
        elif field.required:
            raise Mistake(key, f"{'.'.join(key)} is missing, and has no default. Set it.")
    return section


def _left_unset(value: Any, kind: inspect.Type, path: KeyPath) -> bool:
    """A blank stands for the default, except where a plain number or switch was surely meant to follow."""
    plain = all(isinstance(option, inspect.IntType | inspect.FloatType | inspect.BoolType) for option in choices(kind))
    return (is_null(value) and not plain) or (value == [] and path in _EMPTY_IS_AUTO)


def _mapping(tree: dict[str, Any], kind: inspect.DictType, path: KeyPath) -> dict[Any, Any]:
    mapping = {}
    for text, value in tree.items():
        key = _fit(text, choices(kind.key_type)[0], path)
        if key is _NO_FIT:
            raise Mistake((*path, text), f"a key of {'.'.join(path)} must be {describe(kind.key_type)}, not {text!r}.")
        if key in mapping:
            raise Mistake((*path, text), f"duplicate key {key} in {'.'.join(path)}. Keep one.")
        mapping[key] = coerce(value, kind.value_type, (*path, text))
    return mapping


def _within(number: float | None, kind: inspect.IntType | inspect.FloatType) -> Any:
    fits = (
        number is not None
        and (kind.ge is None or number >= kind.ge)
        and (kind.gt is None or number > kind.gt)
        and (kind.le is None or number <= kind.le)
        and (kind.lt is None or number < kind.lt)
    )
    return number if fits else _NO_FIT


def _letters(word: str) -> str:
    return re.sub(r"[-_\s]", "", word).lower()


def _wrong_value(value: Any, kind: inspect.Type, path: KeyPath) -> str:
    name = ".".join(path)
    found = {dict: "a mapping", list: "a list"}.get(type(value)) or ("blank" if value == "" else repr(value)[:60])
    message = f"{name} must be {describe(kind)}, but is {found}."
    words = [str(word) for option in choices(kind) if isinstance(option, inspect.LiteralType) for word in option.values]
    if isinstance(value, str) and (near := get_close_matches(value[:60].lower(), words, n=1)):
        return f"{message} Did you mean {near[0]}?"
    if isinstance(kind, inspect.StructType):
        return f"{message} Indent its keys under it, each as `key: value`, such as `{kind.fields[0].name}: ...`."
    if isinstance(value, dict) and describe(kind) == "text":
        return f"{message} Quote text that holds `: ` or braces."
    return f"{message} {_REASONS[path]}" if path in _REASONS and as_int(value) is not None else message
