"""A training set from a recording, with ranges that were measured and not guessed."""
