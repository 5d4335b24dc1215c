"""Point clouds from users' files: finding, reading, merging and describing them."""
