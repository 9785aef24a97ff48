"""Renders labelled rooms, tables and roads."""
