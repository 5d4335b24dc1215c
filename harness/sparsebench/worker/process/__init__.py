"""The process that answers a station's requests."""
