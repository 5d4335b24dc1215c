"""Whether an engine is right, and where it is not."""
