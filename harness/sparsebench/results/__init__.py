"""Stored records, and what follows from them."""
