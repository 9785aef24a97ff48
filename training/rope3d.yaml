# The fast model on the full Rope3D, for `mode: roadside`.
extends: finetune.yaml
init: full
options:
  cached_views: 0
  terms: They were fine-tuned on Rope3D, so its terms apply (research use only).
data:
  - {path: datasets/rope3d/training}
evaluate: {data: [{path: datasets/rope3d/validation}], every: 5000, limit: 500}
steps: 30000
batch: 32
learning_rate: 6.0e-4
workers: 12
checkpoint_every: 1000
