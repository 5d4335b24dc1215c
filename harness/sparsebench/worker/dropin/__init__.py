"""Running a user's unchanged model on any engine, with look-alikes standing in for the engine that it imports.

api.py         what a look-alike declares               imports.py    the user's imports, kept apart from the process's
layers.py      what its layers call                     model.py      the user's module as a Backbone
rows.py        sites, in the order that the model sees  running.py    one pass
features.py    the feature matrix that the model sees   casting.py    precisions and devices that its code does not expect
pending.py     work that waits, so that it can be fused outputs.py    naming what it returns
fused.py       the units that this work turns into      errors.py     errors, told from the user's side
"""
