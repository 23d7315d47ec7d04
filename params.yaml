# This checkout is a project too. Its data/ is the synthetic weld sample, which 'make run' generates.
# Defectflow's settings. The values in comments are the defaults; null means not set.

model:
  name: weld-sample              # the name in the registry

data:
  # remote: null                 # a DVC remote, such as s3://bucket/path, that gets every version
  # annotations: null            # of rival labels, the format, file or folder to use
  # unlabelled: null             # good or skip: what an image without a label is; unset, it stops the run
  # good_classes: null           # classes that are learned but never make a part NG
  # group_by: null               # a regular expression that finds the part or lot in an image's path
  # split: [6.0, 2.0, 2.0]       # train, validation and test shares, where the data declares none
  # max_set_aside: 0.05          # stop if a larger share of the images is unusable
  # max_drop: 0.5                # stop if images or boxes fall by a larger share since the last version

train:
  # recipe: default              # the detector to train
  # epochs: null                 # the length of the schedule
  # minutes: null                # or its time; with both, the shorter; with neither, it fits the data
  # seed: 0                      # with train.epochs, one seed repeats a run
  # weights: pretrained          # the backbone's start: pretrained, random, or a local file
  # input_size: null             # pixels on the longer side; unset, it follows the boxes
  # batch_size: 16               # images in each step
  # learning_rate: 0.005         # at the start; it falls in a straight line
  # flips: true                  # turn off if a mirrored part would be a different case
  # device: auto                 # auto, cpu or cuda

gate:
  # min_map50: 0.5               # floor on the test mAP50
  # min_accuracy: 0.85           # floor on the share of test images judged right
  # max_escape_rate: 0.1         # cap on defective parts called OK; a placeholder for your plant's
  # max_overkill_rate: 0.1       # cap on good parts called NG; a placeholder too
  # cap_bounds: false            # hold each rate's 95% bound, not the rate, to its cap
  # escape_cost: 1.0             # the weight of the escape rate against the overkill rate
  # margin: 0.02                 # how far behind the champion a candidate may possibly be
  # min_defective_parts: 10      # with fewer in the test, the outcome is inconclusive
  # max_robustness_drop: null    # cap on the fall in mAP50 or accuracy on disturbed images
  # max_latency_ms: null         # cap on the p95 time from file to verdict, on this machine
