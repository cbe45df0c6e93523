"""Types, errors, limits and file utilities that every other package imports."""
