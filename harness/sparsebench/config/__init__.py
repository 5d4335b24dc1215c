"""The files and flags that say what to run."""
