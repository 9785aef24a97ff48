# Fine-tunes the shipped model on your own dataset or labelled bag:
#   ovmono3d train training/finetune.yaml --set data.0.path=mine.json
#   ovmono3d train training/finetune.yaml --set data.0.path=run_07 --set data.0.bag.truth_topic=/mocap/boxes
# A quarter of the frames are held out, and the starting weights are kept unless training beats them there.
# Add synthetic frames as a second source if it must go on working on other things.
model: crop
init: open
options:
  cached_views: 4  # 0 trains the backbone too, which wants a GPU
data:
  - {path: datasets/mine/train.json}
steps: 300
batch: 8
learning_rate: 2.0e-4
warmup: 20
weight_decay: 0.02
clip: 2
checkpoint_every: 100
