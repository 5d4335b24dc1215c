"""A station in this process, for tests that give it a made-up device."""

from dataclasses import replace

from sparsebench.config.target import load_target
from sparsebench.station.service import Station
from sparsebench.targets.connection import station_spec


def station(target, **changes):
    return Station(replace(station_spec(load_target(target)), **changes), print)
