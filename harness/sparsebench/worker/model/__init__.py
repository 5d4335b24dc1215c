"""A backbone with its weights, bound to an engine."""
