# Adds the head that tells front from back to weights that lack it. A CPU does it in minutes.
model: crop
init: open
hold_out: 0
options:
  fronts: only
  cached_views: 2
  detected_frames: 0
  terms: They were trained on openly licensed synthetic data alone, and may be used commercially (Apache-2.0).
only: [car, van, truck, bus, person, cyclist, motorcyclist, bicycle, motorcycle, forklift, chair]
data:
  - {path: datasets/streets/train.json}
  - {path: datasets/others/train.json}
steps: 600
batch: 8
learning_rate: 3.0e-3
warmup: 50
weight_decay: 0.05
workers: 0
