"""Handing a job to a station, here or in a pack, and storing its record."""
