"""A station: the machine that workers run on, and all that must happen there to measure a job.

Like the worker it needs only Python 3.8 and numpy, so the same code runs inside the driver, at the far end of ssh,
and from a pack. All that goes in and comes out is a dataclass of common/.
"""
