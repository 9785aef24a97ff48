# The second step to the shipped `open` weights: their head learns half hidden things. A CPU does it.
model: crop
init: runs/lift_open/weights.safetensors
hold_out: 0
options:
  fronts: true
  hidden_share: 0.3
  cached_views: [1, 2]
  detected_frames: 0
  terms: They were trained on openly licensed synthetic data alone, and may be used commercially (Apache-2.0).
data:
  - {path: datasets/rooms/train.json, weight: 0.65}
  - {path: datasets/roads/train.json, weight: 0.35}
steps: 1200
batch: 8
learning_rate: 3.0e-4
warmup: 50
weight_decay: 0.01
clip: 2
workers: 0
