"""The right picture of the demo's stereo pair. Engines are calibrated on the others only."""
