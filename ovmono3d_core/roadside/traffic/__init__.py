"""From a fixed camera's tracks to paths, counts and speeds."""
