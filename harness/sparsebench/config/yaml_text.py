"""YAML text into plain values: mappings with text for keys, lists, text, finite numbers, booleans and None."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import yaml

# Each limit counts what aliases expand to.
MAX_BYTES = 1_000_000
MAX_VALUES = 50_000
MAX_DEPTH = 32
MAX_DIGITS = 20

TOO_DEEP = f"lists and sections may nest at most {MAX_DEPTH} deep"
CORE = "tag:yaml.org,2002:"
TAGS = (None, f"{CORE}str", f"{CORE}int", f"{CORE}float")


class TypedFloat(float):
    """A number that remembers how it was typed, because version 2.10 is not 2.1."""

    text: str


def parse_yaml(text: str | bytes) -> Any:
    """Raises yaml.YAMLError."""
    try:
        _check_extent(text)
    except yaml.MarkedYAMLError as error:
        if "nesting depth" in str(error.problem):  # the scanner reads ahead, and has a much higher limit of its own
            error.context, error.problem = None, TOO_DEEP
        raise
    return yaml.load(text, _Loader)


def _fault(problem: str, at: yaml.Node | yaml.Event) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=at.start_mark)  # type: ignore[arg-type]


@dataclass
class _Extent:
    values: int = 1
    characters: int = 0
    depth: int = 0

    def add(self, inner: _Extent) -> None:
        self.values += inner.values
        self.characters += inner.characters
        self.depth = max(self.depth, inner.depth + 1)


def _check_extent(text: str | bytes) -> None:
    """From the parser's events, so that nothing is built, expanded or recursed into before it is known to be small."""
    anchored: dict[str | None, _Extent] = {}
    unclosed: list[tuple[str | None, _Extent]] = [(None, _Extent(values=0))]
    total = _Extent(values=0)
    for event in yaml.parse(text, yaml.CSafeLoader):
        if isinstance(event, yaml.CollectionEndEvent):
            anchor, extent = unclosed.pop()
            anchored[anchor] = extent
            unclosed[-1][1].add(extent)
        elif isinstance(event, yaml.NodeEvent):
            extent = _extent_of(event, anchored)
            total.add(extent)
            if isinstance(event, yaml.CollectionStartEvent):
                unclosed.append((event.anchor, extent))
            else:
                anchored[event.anchor] = extent
                unclosed[-1][1].add(extent)
            if len(unclosed) - 1 + extent.depth > MAX_DEPTH:
                raise _fault(TOO_DEEP, event)
            if total.values > MAX_VALUES or total.characters > MAX_BYTES:
                limits = f"{MAX_VALUES:,} values and {MAX_BYTES:,} characters"
                raise _fault(f"with its aliases expanded, a file may hold at most {limits}", event)


def _extent_of(event: yaml.NodeEvent, anchored: dict[str | None, _Extent]) -> _Extent:
    if isinstance(event, yaml.AliasEvent):
        if event.anchor not in anchored:
            raise _fault(f"*{event.anchor} must come after the end of the value marked &{event.anchor}", event)
        return anchored[event.anchor]
    if (tag := getattr(event, "tag", None)) not in TAGS:
        raise _fault(f"the tag {str(tag).replace(CORE, '!!')} is not supported; write a plain value", event)
    value = getattr(event, "value", "")
    if "\0" in value:
        raise _fault("text may not hold the character \\0", event)
    return _Extent(characters=len(value))


class _Loader(yaml.CSafeLoader):
    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Keys stay as they were typed. One may override a key that `<<` merged in, but none is given twice."""
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault("a key must be a name, not a list or a section", key)
            if key.value in seen:
                raise _fault(f"the key {key.value} is given twice", key)
            seen.add(key.value)
        super().flatten_mapping(node)
        last = {key.value: (key, value) for key, value in node.value}
        node.value = [
            (yaml.ScalarNode(f"{CORE}str", name, key.start_mark), value) for name, (key, value) in last.items()
        ]

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, IndexError):  # PyYAML lets these out for a scalar that only looks like its kind
            kind = "date" if node.tag == f"{CORE}timestamp" else "number"
            raise _fault(f"{node.value[:40]} is not a valid {kind}; if it is text, put it in quotes", node) from None

    def construct_int(self, node: yaml.ScalarNode) -> int | str:
        """YAML 1.1 would read 010 as 8, and 12:30 as 750."""
        if re.match(r"[-+]?0[\d_]|.*:", node.value):
            return node.value
        if len(node.value) > MAX_DIGITS:
            raise _fault(f"a whole number may have at most {MAX_DIGITS} digits; if it is text, put it in quotes", node)
        return self.construct_yaml_int(node)

    def construct_float(self, node: yaml.ScalarNode) -> TypedFloat | str:
        if ":" in node.value:
            return node.value
        number = TypedFloat(self.construct_yaml_float(node))
        if not math.isfinite(number):
            raise _fault(f"{node.value[:40]} is not a finite number", node)
        number.text = node.value
        return number

    def construct_date(self, node: yaml.ScalarNode) -> str:
        """No setting is a date, so a valid one stays as it was typed."""
        self.construct_yaml_timestamp(node)
        return node.value


_Loader.add_constructor(f"{CORE}int", _Loader.construct_int)
_Loader.add_constructor(f"{CORE}float", _Loader.construct_float)
_Loader.add_constructor(f"{CORE}timestamp", _Loader.construct_date)
