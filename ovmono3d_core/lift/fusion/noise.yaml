# From benchmarks/fit_noise.py.
version: 1
factors:
  network_shape: 1.7
  network_scale: 2.2
  table_shape: 3.0
  result: 1.2
  center: 0.045
