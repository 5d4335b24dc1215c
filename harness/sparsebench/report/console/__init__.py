"""Tables and verdicts for the terminal."""
