"""Reaching a machine, and the environments and workers on it."""
