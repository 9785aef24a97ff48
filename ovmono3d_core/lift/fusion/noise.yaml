# From benchmarks/fit_noise.py.
version: 1
factors:
  network_shape: 1.7
  network_scale: 2.2
  table_shape: 3.0
  scene: 2.0
  scene_scale: 2.5
  result: 1.2
  center: 0.045
