"""Reading an OpenPCDet configuration so that no key goes unnoticed."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from sparsebench.common.errors import InputError
from sparsebench.config.yaml_files import Yaml, merged, read_yaml

REQUIRED: Any = object()


class Section:
    """Each key must be read, or passed over as having no effect. `refuse_unread` names one that was neither."""

    def __init__(self, values: Yaml, path: Path, name: str = "") -> None:
        self.values, self.path, self.name = values, path, name
        self.read: set[str] = set()
        self.inner: dict[str, list[Section]] = {}

    def refusal(self, key: str, reason: str) -> InputError:
        return InputError(f"{self.path}: {self.name}{key}: {reason}")

    def get(self, key: str, kind: Any, default: Any = REQUIRED) -> Any:
        """`default` is what OpenPCDet takes where the key is absent."""
        self.read.add(key)
        value = self.values.get(key)
        if value is None:
            if default is REQUIRED:
                raise self.refusal(key, "this key is missing")
            return default
        try:
            return TypeAdapter(kind, config=ConfigDict(allow_inf_nan=False)).validate_python(value)
        except ValidationError as error:
            raise self.refusal(key, f"{error.errors()[0]['msg']} (got {value!r:.60})") from None

    def expect(self, key: str, *supported: Any, default: Any = REQUIRED, advice: str = "") -> Any:
        value = self.get(key, Any, default)
        if value not in supported:
            choices = " or ".join(map(str, supported))
            raise self.refusal(key, f"{value} cannot be applied, only {choices}. {advice}".strip())
        return value

    def pass_over(self, *keys: str) -> None:
        self.read.update(keys)

    def section(self, key: str, default: Any = REQUIRED) -> Section:
        """The same one each time, so that what is read of it adds up."""
        if key not in self.inner:
            self.inner[key] = [Section(self.get(key, Yaml, default), self.path, f"{self.name}{key}.")]
        return self.inner[key][0]

    def sections(self, key: str) -> list[Section]:
        """Of a list, each under its NAME or else its place."""
        self.inner[key] = [
            Section(item, self.path, f"{self.name}{key}.{item.get('NAME', place)}.")
            for place, item in enumerate(self.get(key, list[Yaml]))
        ]
        return self.inner[key]

    def refuse_unread(self) -> None:
        for key in self.values:
            if key not in self.read:
                raise self.refusal(key, "this key is unknown here. If it has no effect on a forward pass, remove it")
        for inner in chain.from_iterable(self.inner.values()):
            inner.refuse_unread()


def read_config(path: Path) -> Section:
    return Section(_with_bases(read_yaml(path), path), path)


def _with_bases(section: Yaml, path: Path, seen: tuple[Path, ...] = ()) -> Yaml:
    """OpenPCDet resolves _BASE_CONFIG_ from its tools/ folder, which is some folder above the file."""
    own = {key: _with_bases(value, path, seen) if isinstance(value, dict) else value for key, value in section.items()}
    if "_BASE_CONFIG_" not in own:
        return own
    name = str(own.pop("_BASE_CONFIG_"))
    base = next((folder / name for folder in (*path.resolve().parents, Path()) if (folder / name).is_file()), None)
    if base is None or base in seen:
        cause = "includes itself" if base else "is in no folder above this file"
        raise InputError(f"{path}: _BASE_CONFIG_: {name} {cause}")
    return merged(_with_bases(read_yaml(base), base, (*seen, base)), own)
