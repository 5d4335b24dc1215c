"""The Python environments that engines run in."""
