"""What is kept between runs, and the hashes that name it."""
