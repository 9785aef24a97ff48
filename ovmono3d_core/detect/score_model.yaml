# From benchmarks/fit_scores.py, on 68 COCO photos (labels CC BY 4.0).
version: 1
weights:
  constant: 2.005
  logit: 0.775
  synonym: 0.958
  share: 0.706
  generality: 1.157
  votes: 0.487
  behind_best: -1.168
  nested: -0.686
