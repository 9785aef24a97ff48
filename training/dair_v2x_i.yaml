# The fast model on the full DAIR-V2X-I. The two lists name the frames of its split, one a line.
extends: rope3d.yaml
options:
  terms: They were fine-tuned on DAIR-V2X-I, so its terms apply (research use only).
data:
  - {path: datasets/dair_v2x_i/train.txt}
evaluate: {data: [{path: datasets/dair_v2x_i/val.txt}], every: 2000, limit: 500}
steps: 10000
