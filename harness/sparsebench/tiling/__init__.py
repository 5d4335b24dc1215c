"""Segmenting a cloud that is too large for one pass: source -> bins -> tiles -> merged labels."""
