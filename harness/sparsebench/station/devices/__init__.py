"""The sensors of the machines that we know."""
