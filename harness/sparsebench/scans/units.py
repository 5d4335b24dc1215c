"""Units, as files state them beside a column's name."""

import re

from sparsebench.common.errors import InputError


def _by_spelling(units: dict[float, str]) -> dict[str, float]:
    return {spelling: size for size, spellings in units.items() for spelling in spellings.split()}


METRES = _by_spelling(
    {
        1.0: "m metre metres meter meters",
        1e3: "km kilometre kilometres kilometer kilometers",
        0.1: "dm",
        0.01: "cm centimetre centimetres centimeter centimeters",
        1e-3: "mm millimetre millimetres millimeter millimeters",
        1e-6: "um μm",
        0.3048: "ft foot feet ift",
        1200 / 3937: "ftus usft sft",
        0.0254: "in inch inches",
        0.9144: "yd yard yards",
    }
)
PER_SECOND = _by_spelling(
    {
        1.0: "s sec secs second seconds",
        1e3: "ms msec millis millisecond milliseconds",
        1e6: "us μs usec micros microsecond microseconds",
        1e9: "ns nsec nanos nanosecond nanoseconds",
    }
)
ANGLES = ("deg", "degree", "degrees", "°", "rad")
BRACKETS = re.compile(r"[(\[](.*)[)\]]")
SUFFIX = re.compile(r"(.+?)(?:[\s_]+in)?[\s_/-]+([^\s_/-]+)")


def is_unit(text: str) -> bool:
    return _spelling(text) in (*METRES, *PER_SECOND, *ANGLES)


def split_unit(name: str) -> tuple[str, str]:
    """`X (ft)`, `x_mm` and `t/ms` each give a name and a unit. Without one, the unit is empty."""
    if bracketed := BRACKETS.search(name):
        return BRACKETS.sub("", name), unit_among(bracketed[1])
    suffixed = SUFFIX.fullmatch(name.strip())
    return (suffixed[1], _spelling(suffixed[2])) if suffixed and is_unit(suffixed[2]) else (name, "")


def unit_among(text: str) -> str:
    """The unit in words such as `in US survey feet` or `NAVD88, m`."""
    words = re.findall(r"[^\W_]+|°", text.casefold())
    units = [word for word in words if is_unit(word) and (word != "in" or len(words) == 1)]
    if {"us", "survey"} & set(words) and any(METRES.get(unit) == METRES["ft"] for unit in units):
        return "ftus"
    return units[0] if units else ""


def metres_in(name: str, default: float = 1) -> float:
    """The length of the unit that a coordinate's name states."""
    unit = split_unit(name)[1]
    if unit in ANGLES:
        raise InputError(f"its column {name!r} holds angles. Project the points to metres first.")
    return METRES.get(unit, default)


def per_second(name: str) -> float | None:
    return PER_SECOND.get(split_unit(name)[1])


def _spelling(unit: str) -> str:
    return re.sub(r"[\s_.()\[\]-]", "", unit.casefold())
