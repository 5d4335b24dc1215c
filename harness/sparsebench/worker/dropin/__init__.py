"""Running a user's unchanged model on any engine, with look-alikes standing in for the engine that it imports.

A look-alike declares an `Api` (api.py), and builds its tensors and layers on layers.py. model.py runs the result.
"""
