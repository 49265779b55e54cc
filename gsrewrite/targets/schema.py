"""Turn parsed TOML into dataclasses by their annotations. A mistake names its key."""

import dataclasses
import difflib
from collections.abc import Collection, Iterable, Mapping, Set
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from gsrewrite.errors import InputError
from gsrewrite.targets.versions import Version, is_version

_WORDS = {bool: "true or false", int: "a whole number", float: "a number", str: "a quoted string"}


def unknown(kind: str, name: object, valid: Iterable[str]) -> InputError:
    """The error for a name that is not among the valid ones. It offers one that is near."""
    by_lower = {each.lower(): each for each in sorted(valid)}
    near = difflib.get_close_matches(str(name).lower(), by_lower, n=1, cutoff=0.52)
    offer = f" (the nearest is {by_lower[near[0]]!r})" if near else ""
    return InputError(f"unknown {kind} {name!r}{offer}")


def known(kind: str, name: str, valid: Collection[str]) -> str:
    """The valid name that equals this one but for letter case."""
    if name in valid:
        return name
    for each in valid:
        if each.lower() == name.lower():
            return each
    raise unknown(kind, name, valid)


def nested_key(table: Any, keys: Collection[str], depth: int = 0) -> str | None:
    """One of the keys, if it stands in an inner table. TOML puts an appended line there."""
    entries = table.items() if isinstance(table, dict) else [("", item) for item in table]
    for key, value in entries:
        if depth and key in keys:
            return str(key)
        if isinstance(value, dict | list) and (found := nested_key(value, keys, depth + 1)):
            return found
    return None


def convert(value: Any, hint: Any, key: str = "") -> Any:
    """The value as the annotated type. One item may stand for a list of one."""
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return value
    if origin in (Union, UnionType):
        kinds = [kind for kind in arguments if kind is not NoneType]
        return convert(value, type(value) if type(value) in kinds else kinds[0], key)
    if origin in (tuple, frozenset, Set):
        items = value if isinstance(value, list) else [value]
        converted = tuple(convert(item, arguments[0], key) for item in items)
        return converted if origin is tuple else frozenset(converted)
    if origin is Literal:
        if value not in arguments:
            raise unknown(f"name in `{key}`:", value, map(str, arguments))
        return value
    if origin in (dict, Mapping):
        return {
            convert(name, arguments[0], key): convert(item, arguments[1], f"{key}.{name}")
            for name, item in _table(value, key).items()
        }
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        return _record(hint, value, key)
    if hint is Version:
        if not (isinstance(value, str) and is_version(value)):
            raise InputError(f'`{key}` should be a version such as "10.13", not {value!r}')
    elif type(value) is not hint and (hint, type(value)) != (float, int):
        raise InputError(f"`{key}` should be {_WORDS[hint]}, not {value!r}")
    return value


def keywords(hints: Mapping[str, Any], table: Any, key: str) -> dict[str, Any]:
    """The entries of a table, each converted to the type that `hints` has for its name."""
    prefix = f"{key}." if key else ""
    for name in _table(table, key):
        if name not in hints:
            raise unknown("key", prefix + name, (prefix + each for each in hints))
    return {name: convert(value, hints[name], prefix + name) for name, value in table.items()}


def _record(record: type, table: Any, key: str) -> Any:
    values = keywords(get_type_hints(record), table, key)
    for field in dataclasses.fields(record):
        required = field.default is field.default_factory is dataclasses.MISSING
        if required and field.name not in values:
            raise InputError(f"`{key}` lacks the key `{field.name}`")
    return record(**values)


def _table(value: Any, key: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f"`{key}` should be a table, not {value!r}")
    return value
