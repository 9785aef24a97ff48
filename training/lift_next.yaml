# A successor to `open`, from the same kind of data. It has been run for a few steps only.
extends: lift.yaml
options:
  layers: 8
  detected_frames: 0
  hidden_share: 0.2
  restyle: true
  fronts: true
  terms: They were trained on openly licensed synthetic data alone, and may be used commercially (Apache-2.0).
data:
  - {path: datasets/synthetic/train.json}
steps: 6700
batch: 32
