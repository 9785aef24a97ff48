# From benchmarks/fit_noise.py.
version: 1
factors:
  network_shape: 1.7
  network_scale: 2.2
  table_shape: 2.0
  scene: 2.8
  scene_scale: 1.0
  result: 1.35
  center: 0.03
