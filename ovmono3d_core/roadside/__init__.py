"""All that `mode: roadside` means: tiles, the road and calibration."""
