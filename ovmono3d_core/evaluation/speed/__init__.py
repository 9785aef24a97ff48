"""Timing the detector beside its peers."""
