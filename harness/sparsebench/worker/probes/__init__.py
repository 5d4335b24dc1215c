"""Measurements that disturb timing, and so have passes of their own."""
