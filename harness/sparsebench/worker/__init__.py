"""The side that runs inside an engine's environment: Python 3.8, torch 1.12 and numpy suffice."""
