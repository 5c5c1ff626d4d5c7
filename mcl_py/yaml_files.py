"""The YAML loader for all input files. It is safe, and avoids the silent misreadings of YAML 1.1.

PyYAML alone keeps only the last of two equal keys, reads 045 as the octal number 37, and reads 1:30 as 90.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mcl_py.errors import MclError
from mcl_py.files import format_error, register_input

MAX_YAML_BYTES = 1_000_000
MERGE_KEY = "<<"

KeyPath = tuple[str, ...]


class RepeatedKey(NamedTuple):
    """A key that occurs twice in one mapping, in any letter case, with different values."""

    path: KeyPath
    first_line: int
    second_line: int

    def format_message(self) -> str:
        return (
            f"the key {self.path[-1]!r} is repeated on lines {self.first_line} and {self.second_line};"
            " merge the two entries, or delete one"
        )


class _DecimalLoader(yaml.SafeLoader):
    def construct_number(self, node: yaml.ScalarNode) -> int | float | str:
        text = self.construct_scalar(node)
        if ":" in text:
            return text
        if node.tag.endswith("float"):
            return self.construct_yaml_float(node)
        return int(text) if re.fullmatch(r"[+-]?[0-9_]+", text) else self.construct_yaml_int(node)


for _tag in ("int", "float"):
    _DecimalLoader.add_constructor(f"tag:yaml.org,2002:{_tag}", _DecimalLoader.construct_number)


def read_yaml(path: Path, description: str, error_type: type[MclError]) -> dict[Any, Any]:
    """Return the mapping in a YAML file. Raises `error_type`, in whose message `description` names the file's kind."""
    content, repeated_keys = load_yaml_document(path, description, error_type)
    if repeated_keys:
        raise error_type(f"in the {description} {path}, {repeated_keys[0].format_message()}")
    return content


def load_yaml_document(
    path: Path, description: str, error_type: type[MclError]
) -> tuple[dict[Any, Any], list[RepeatedKey]]:
    """Like `read_yaml`, but return the repeated keys instead of rejecting them."""
    register_input(path)
    subject = f"the {description} {path}"
    try:
        with path.open("rb") as file:
            data = file.read(MAX_YAML_BYTES + 1)
        if len(data) > MAX_YAML_BYTES:
            raise error_type(f"{subject} is over {MAX_YAML_BYTES:,} bytes; give a YAML file")
        root, repeated_keys = _compose_document(data)
        content = _DecimalLoader("").construct_document(root) if root else None
    except OSError as error:
        raise error_type(f"cannot read {subject} ({format_error(error)}); check the path") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise error_type(f"{subject} is not valid YAML ({error.problem}); correct line {line}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:  # also from wrong tags
        raise error_type(f"{subject} is not valid YAML ({format_error(error)}); give a YAML file") from None
    if not isinstance(content, dict | None):
        raise error_type(f"{subject} does not hold 'name: value' lines; put a space after each colon")
    return content or {}, repeated_keys


@lru_cache(2)
def _compose_document(data: bytes) -> tuple[yaml.Node | None, list[RepeatedKey]]:
    """Return the node graph and its repeated keys. Cached, as parsing is slow and a map file is read repeatedly."""
    root = yaml.compose(data, _DecimalLoader)
    return root, list(_find_repeated_keys(root, (), set())) if root else []


def _find_repeated_keys(node: yaml.Node, path: KeyPath, visited: set[yaml.Node]) -> Iterator[RepeatedKey]:
    if isinstance(node, yaml.ScalarNode) or node in visited:  # an alias may refer to a node many times, or to itself
        return
    visited.add(node)
    if isinstance(node, yaml.SequenceNode):
        for item in node.value:
            yield from _find_repeated_keys(item, path, visited)
        return
    first_entries: dict[str, tuple[yaml.Node, yaml.Node]] = {}
    for key, value in node.value:
        if not isinstance(key, yaml.ScalarNode) or key.value == MERGE_KEY:
            continue
        first_key, first_value = first_entries.setdefault(key.value.lower(), (key, value))
        is_same_scalar = isinstance(value, yaml.ScalarNode) and value.value == first_value.value
        if key is not first_key and not is_same_scalar:
            yield RepeatedKey((*path, key.value), first_key.start_mark.line + 1, key.start_mark.line + 1)
        yield from _find_repeated_keys(value, (*path, key.value), visited)
