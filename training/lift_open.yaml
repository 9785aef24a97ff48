# The first step to the shipped `open` weights, from openly licensed synthetic data alone.
extends: lift.yaml
options:
  layers: 6
  terms: They were trained on openly licensed synthetic data alone, and may be used commercially (Apache-2.0).
data:
  - {path: datasets/synthetic/train.json}
steps: 6700
batch: 28
