# The shipped scene model, from openly licensed synthetic data alone. A CPU trains it in half an hour.
model: scene
options:
  layers: 12
  cells: 11
  rank: 1
  cached_views: 1
  terms: They were trained on openly licensed synthetic data alone, and may be used commercially (Apache-2.0).
data:
  - {path: datasets/roads/train.json, weight: 0.25}
  - {path: datasets/rooms/train.json, weight: 0.75}
steps: 2000
batch: 16
learning_rate: 2.0e-3
warmup: 50
weight_decay: 0.3
clip: 2
workers: 0
