# This checkout is a project too. Its data/ is the synthetic weld sample, which 'make run' generates.
# Defectflow's settings. The values in comments are the defaults; null means not set.

model:
  name: weld-sample              # the name in the registry
  # publish: null                # a folder or an s3://bucket/path that gets every champion

data:
  # source: null                 # an s3://bucket/path from which each run takes new files
  # remote: null                 # a DVC remote, such as s3://bucket/path, that gets every version
  # annotations: null            # of rival labels, the format, file or folder to use
  # unlabelled: null             # good or skip: what an image without a label is; unset, it stops the run
  # folder_labels: {}            # {folder: class, or good}: the verdict of the images in it that have no label file
  # classes: {}                  # {name: new name, or null}: renames, merges and ignores classes
  # good_classes: null           # classes that are learned but never make a part NG
  # group_by: null               # a regular expression that finds the part or lot in an image's path
  # split: [6.0, 2.0, 2.0]       # train, validation and test shares, where the data declares none
  # max_set_aside: 0.05          # stop if a larger share of the images is unusable
  # max_drop: 0.5                # stop if images or boxes fall by a larger share since the last version
  # confirm_labels: null         # the code with which a stopped run asks you to confirm changed labels

train:
  # recipe: default              # the detector; another recipe has other defaults for the settings below
  # epochs: null                 # the length of training
  # minutes: null                # or its time; with both, the shorter; with neither, until it levels off
  # seed: 0                      # without train.minutes, one seed repeats a run
  # weights: pretrained          # the start: pretrained, random, a local file, or champion to go on from it
  # prune: 0.0                   # the share of channels to remove early in training, for a faster model
  # teacher: null                # a registered version to learn from too: its number, or champion
  # device: auto                 # auto, cpu or cuda
  # processes: 1                 # that share each batch; on GPUs, each has its own
  # input_size: null             # pixels on the longer side; unset, it follows the boxes
  # input_scale: 1.0             # multiplies that, so that one search space suits any data
  # crops: true                  # train on crops where the boxes are small
  # class_agnostic: false        # learn every defect class as the one class 'defect'
  # backbone: mobilenetv4        # mobilenetv4, mobilenetv2, resnet18, darknet53, darknet19, tiny, tiny-dense, lite or csp
  # activation: null             # in the backbone: relu, leaky_relu, mish or silu
  # neck: light                  # light, yolov3, residual, pan, passthrough, reduced, three-level, fused or none
  # strides: null                # of the heads, such as [8, 16, 32]; unset, they follow the boxes
  # width: 1.0                   # multiplies the channels
  # depth: 1.0                   # multiplies the repeated blocks
  # assigner: aligned            # aligned (no anchors), best-anchor or neighbours
  # anchors: 3                   # for each stride
  # balance_anchors: false       # each class weighs the same in choosing them, however few its boxes
  # ignore_iou: 1.0              # an unassigned anchor that overlaps a box by more is not pushed down
  # iou_objectness: false        # an assigned anchor's objectness learns its IoU, not 1
  # box_loss: ciou               # squared, iou, giou, ciou or alpha-ciou
  # alpha: 3.0                   # the power in alpha-ciou
  # favour_small_boxes: false    # weight the box loss by 2 - w * h
  # box_weight: 4.0              # of the box loss
  # class_weight: 1.0            # of the class loss
  # object_weight: 1.0           # of the objectness loss, with anchors
  # balance_loss: false          # with anchors, each class weighs the same in the loss, however few its boxes
  # nms: hard                    # hard, linear or gaussian
  # nms_iou: 0.5                 # the overlap above which hard and linear NMS act
  # nms_sigma: 0.5               # the width of gaussian NMS
  # voting: true                 # average each box that NMS keeps with its close neighbours
  # int8: true                   # ship the network in int8 if validation shows no loss
  # unknown_defects: false       # ship a good-parts model beside the detector, for defects never shown
  # flips: true                  # turn off if a mirrored part would be a different case
  # turns: null                  # by 90 degrees; unset, only if no class has a direction of its own
  # zoom: 1.25                   # scales images from 1 / zoom to zoom; more in a long training
  # calm_share: 0.3              # the last share of training, with less zoom and shift
  # rotation: 0.0                # images are turned by up to this many degrees
  # vary_light: true             # vary brightness, contrast, gamma and focus
  # mosaic: 0.0                  # the share of samples that are four images joined
  # mixup: 0.0                   # the share that are two images blended
  # randaugment_n: 0             # RandAugment's operations on each sample
  # randaugment_m: 4.0           # their magnitude, up to 10
  # randaugment_ops: null        # those it draws from; unset, all
  # batch_size: null             # crops in each step; unset, it follows the data
  # optimiser: muon              # muon, sgd or adam
  # learning_rate: 0.0075        # at the start
  # backbone_rate: 0.3           # multiplies it for a backbone that does not start at random
  # momentum: 0.9                # of the optimiser
  # weight_decay: 0.05           # on the hidden convolutions
  # schedule: linear             # how the rate falls: linear, cosine or plateau
  # plateau_steps: 3000          # steps without a lower loss before the rate is cut
  # plateau_factor: 0.3          # what it is then multiplied by
  # stop_steps: null             # steps without a lower loss before training stops
  # frozen_stride: null          # stages down to it are never trained; unset, by the strides
  # frozen_share: 0.0            # of training, with a pretrained backbone frozen
  # unfrozen_rate: 0.1           # multiplies the rate after that

rules:
  # mm_per_pixel: null           # the scale of the photos; with it, sizes are in mm
  # min_size: {}                 # {class: longer side}; smaller defects do not make a part NG
  # region: null                 # a polygon, [[x, y], ...] in pixels; defects outside it do not count
  # thresholds: {}               # {class: score}, in place of the fitted threshold
  # required: []                 # good classes that must be seen for OK
  # review_share: 0.0            # the share of parts that may go to a person as REVIEW

gate:
  # min_map50: 0.5               # floor on the test mAP50
  # min_accuracy: 0.85           # floor on the share of test images judged right
  # max_escape_rate: 0.1         # cap on defective parts called OK; a placeholder for your plant's
  # max_overkill_rate: 0.1       # cap on good parts not called OK; a placeholder too
  # max_miss_rate: 0.5           # cap on each class's parts where it is not found; or {class: cap}
  # cap_bounds: false            # hold each rate's 95% bound, not the rate, to its cap
  # escape_cost: 1.0             # the weight of the escape rate against the overkill rate
  # margin: 0.02                 # how far behind the champion a candidate may possibly be
  # min_defective_parts: 10      # with fewer in the test, the outcome is inconclusive
  # max_robustness_drop: null    # cap on how much worse any figure is on disturbed images
  # max_latency_ms: null         # cap on the p95 time from file to verdict, on this machine

search:
  # trials: 0                    # above 0, run searches first; search itself takes 0 as 20
  # minutes: null                # no trial starts after this long
  # share: 0.33                  # of the full schedule, that a trial trains for
  # sampler: tpe                 # tpe, random or ppo
  # pruning: true                # stop trials that lag behind, by successive halving
  # max_latency_ms: null         # the winner's p95; unset, gate.max_latency_ms
  # space: null                  # such as {box_loss: [ciou, giou], zoom: {low: 1, high: 2}}

dask:
  # workers: 0                   # local processes for trials and ablations; 0 needs no cluster
  # scheduler: null              # or the address of a running scheduler, such as tcp://host:8786
