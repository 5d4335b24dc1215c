"""Checking configuration against its model, and naming the key that is wrong."""

from __future__ import annotations

import difflib
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from sparsebench.common.errors import InputError
from sparsebench.config.yaml_files import Yaml

Model = TypeVar("Model", bound=BaseModel)
Item = TypeVar("Item")


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def _as_typed(value: Any) -> Any:
    return getattr(value, "text", str(value)) if isinstance(value, int | float) else value


Text = Annotated[str, BeforeValidator(_as_typed)]
OneOrMore = Annotated[list[Item], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]


def from_flags(model: type[Model], /, **flags: object) -> Model:
    """A flag that was not given is None, and leaves the model's default."""
    return validated(model, {key: value for key, value in flags.items() if value is not None}, "the command line")


def validated(model: type[Model], data: Yaml, where: object) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = error.errors()
        # A misspelt key also shows as a missing one, and is the better thing to name.
        strays = [p for p in problems if p["type"] in ("extra_forbidden", "unexpected_keyword_argument")]
        problem = (strays or problems)[0]
        key = ".".join(map(str, problem["loc"]))
        if strays:
            schema = model.model_json_schema()
            keys = [name for part in (schema, *schema.get("$defs", {}).values()) for name in part.get("properties", ())]
            close = difflib.get_close_matches(str(problem["loc"][-1]), set(keys) - {problem["loc"][-1]}, n=1)
            guess = f"; did you mean {close[0]}?" if close else ""
            raise InputError(f"{where}: unknown key {key}{guess}") from None
        given = "" if isinstance(problem["input"], dict) else f" (got {repr(problem['input'])[:200]})"
        text = problem["msg"].removeprefix("Value error, ")
        place = f"{where}: {key}" if key else where
        raise InputError(f"{place}: {text}{given}") from None
