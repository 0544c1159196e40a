"""Turns the keywords of `Session.build` into the service's BuildOptions message.

An option that no keyword gives is taken from GraphEngine's environment variable for it, if there is
one. Options that the service takes as text, such as shapes, may also be given as Python lists.
"""

import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ged._errors import InvalidArgumentError
from ged.v1 import options_pb2

_SEPARATORS = {
    "batch_inputs": ";",
    "dynamic_batch_size": ",",
    "dynamic_image_size": ";,",
    "dynamic_dims": ";,",
    "keep_dtype": "\n",
}


def _from_environment() -> dict[str, Any]:
    mode = os.environ.get("PROFILING_MODE", "").strip()
    text = os.environ.get("PROFILING_OPTIONS", "").strip()
    if mode.lower() in ("false", "0") or not (mode or text):
        return {}
    if mode.lower() not in ("", "true", "1"):
        raise InvalidArgumentError(f'PROFILING_MODE is "{mode}", and may be true or false')
    try:
        given = json.loads(text or "{}")
    except ValueError as error:
        raise InvalidArgumentError(f"PROFILING_OPTIONS is not JSON: {error}") from None
    if not isinstance(given, dict):
        raise InvalidArgumentError("PROFILING_OPTIONS must be a JSON object")
    for key in ("training_trace", "fp_point", "bp_point"):
        if not isinstance(given.setdefault(key, ""), str):
            raise InvalidArgumentError(f"PROFILING_OPTIONS: {key} must be a string")
    if given["training_trace"] not in ("", "on", "off"):
        raise InvalidArgumentError('PROFILING_OPTIONS: training_trace may be "on" or "off"')
    if given["training_trace"] == "off":
        return {}
    return {"profiling": True, "fp_point": given["fp_point"], "bp_point": given["bp_point"]}


def _listed(value: Any, separators: str) -> str:
    """Nested lists as text, with a separator for each level, the outermost first."""
    if isinstance(value, str) or not isinstance(value, Iterable) or not separators:
        return str(value)
    return separators[0].join(_listed(item, separators[1:]) for item in value)


def _read_text(name: str, path: str | os.PathLike[str]) -> str:
    try:
        return Path(path).read_text(encoding="utf-8")
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(f"{name}: cannot read {path} as UTF-8: {error}") from None


def _target_text(value: Any) -> Any:
    """A target is given as a dict, as a file's path, or as the JSON itself."""
    if isinstance(value, Mapping):
        try:
            return json.dumps(dict(value))
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"target: it is not JSON: {error}") from None
    if not isinstance(value, str | os.PathLike) or str(value).lstrip()[:1] in ("", "{"):
        return value
    if not (text := _read_text("target", value)):
        raise InvalidArgumentError(f"target: {value} is empty")
    return text


def _with_target_moved(keywords: dict[str, Any]) -> dict[str, Any]:
    """soc_version may give a target too. No built-in target's name has a dot or a slash."""
    soc = keywords.get("soc_version")
    if not isinstance(soc, Mapping | os.PathLike) and not set(str(soc)) & set("./{"):
        return keywords
    if keywords.get("target"):
        raise InvalidArgumentError("target: soc_version names a target file too: give only one")
    return keywords | {"target": soc, "soc_version": None}


def _as_text(name: str, value: Any) -> Any:
    """The options that are lists may also be given as such."""
    if name == "input_shape" and isinstance(value, Mapping):
        return ";".join(f"{key}:{_listed(shape, ',')}" for key, shape in value.items())
    is_file = isinstance(value, os.PathLike) or (isinstance(value, str) and os.path.isfile(value))
    if name == "keep_dtype" and is_file:
        return _read_text(name, value)
    if name == "target":
        return _target_text(value)
    return _listed(value, _SEPARATORS[name]) if name in _SEPARATORS else value


def build_options(keywords: dict[str, Any]) -> options_pb2.BuildOptions:
    """A keyword that is not None or empty wins over the environment."""
    known = options_pb2.BuildOptions.DESCRIPTOR.fields_by_name
    for name in keywords:
        if name not in known:
            raise InvalidArgumentError(f"{name} is no build option; they are {', '.join(known)}")
    keywords = _with_target_moved(keywords)
    texts = {name: _as_text(name, value) for name, value in keywords.items() if value is not None}
    given = {name: value for name, value in texts.items() if value != ""}
    options = options_pb2.BuildOptions()
    defaults = _from_environment() if given.get("profiling", True) else {}
    for name, value in (defaults | given).items():
        try:
            setattr(options, name, value)
        except (TypeError, ValueError) as error:
            raise InvalidArgumentError(f"option {name} cannot be {value!r}: {error}") from None
    return options
