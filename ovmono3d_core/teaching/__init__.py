"""Prompts by example: pictures of a thing in, its 2D boxes out."""
