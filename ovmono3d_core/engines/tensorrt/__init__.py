"""The backend for Jetson and desktop GPUs."""
