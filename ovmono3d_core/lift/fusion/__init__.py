"""The cues, and the solver that fuses them into cuboids."""
