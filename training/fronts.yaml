# The last step to the shipped `open` weights: only the head that tells front from back learns.
extends: lift_head.yaml
init: runs/lift_head/weights.safetensors
options:
  fronts: only
  cached_views: [2, 3]
data:
  - {path: datasets/rooms/train.json, weight: 0.3}
  - {path: datasets/roads/train.json, weight: 0.7}
learning_rate: 3.0e-3
weight_decay: 0.3
