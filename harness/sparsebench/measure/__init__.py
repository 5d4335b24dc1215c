"""Measuring a job: engines take turns in fresh processes, and the outcome becomes a record."""
