"""Code that both the driver and the worker import: Python 3.8 and numpy only."""
