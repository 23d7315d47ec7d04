"""The plan of a training: the recipe, with everything that it leaves open chosen for the data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from torch import Tensor

from defectflow.config.effects import without_effect
from defectflow.config.recipes import BASELINES
from defectflow.config.train import TRAINING_GROUPS, TrainParams
from defectflow.config.train_groups import InputSettings, NmsSettings
from defectflow.data.dataset import Dataset
from defectflow.data.examples import Example
from defectflow.data.sizing import input_size, scaled_sides
from defectflow.models.build import TrainableNetwork, build_network
from defectflow.models.papers.anchors import Anchors, cluster
from defectflow.models.papers.balance import box_weights, class_weights
from defectflow.models.sizes import take_sizes
from defectflow.results import JsonObject
from defectflow.runtime import Card
from defectflow.training import choices
from defectflow.training.parent import Parent
from defectflow.training.sampler import Sampler
from defectflow.training.teacher import Teacher

_MOST_STEPS_IN_EPOCH = 200


@dataclass(frozen=True)
class Plan:
    """A recipe as it is fitted to some data, with the sizes and anchors that were chosen for it."""

    recipe: TrainParams
    """With its strides, turns and frozen stride, and `usual_epochs` if its learning-rate curve needs a set length."""
    card: Card
    crop: tuple[int, int]
    """Width and height of the largest crops, in input pixels, and of the canvases that smaller ones share."""
    crop_pixels: int
    """In an average crop."""
    frame: tuple[int, int]
    """Those of the larger whole images."""
    batch_size: int
    crops_per_image: int
    """In each epoch. Several share the cost of decoding a large image."""
    usual_epochs: int
    """The length for this data where it must be known beforehand, as in a search."""
    anchors: Anchors
    class_weights: tuple[float, ...] = ()
    """Of a box of each of the card's classes, with `train.balance_loss`."""

    def network(self, weights: str) -> TrainableNetwork:
        """Make the planned network, with its backbone started from `weights`: "pretrained", "random" or a file."""
        return build_network(self.recipe, len(self.card.classes), weights, self.card.input_size, self.anchors)

    def network_with(self, weights: Mapping[str, Tensor]) -> TrainableNetwork:
        """Make the planned network with all the weights of a trained one, which may have been pruned."""
        network = self.network("random")
        if self.recipe.prune:
            take_sizes(network, weights)
        network.load_state_dict(weights)
        return network

    def images_per_epoch(self, images: int) -> int:
        """Return how many images an epoch draws: as many as there are, or fewer of a large dataset.

        All is decided between epochs, so they must be short unless they are the budget's unit or show every image.
        """
        if self.recipe.epochs or not self.recipe.crops:
            return images
        return min(images, self.batch_size * (_MOST_STEPS_IN_EPOCH // self.crops_per_image))

    def steps_per_epoch(self, images: int) -> int:
        """Return the steps of an epoch, for so many training images."""
        return math.ceil(self.images_per_epoch(images) / self.batch_size) * self.crops_per_image

    def sampler(self, examples: Sequence[Example]) -> Sampler:
        """Make the source of crop requests for the training examples."""
        draws = self.images_per_epoch(len(examples))
        return Sampler(examples, draws, self.batch_size, self.crops_per_image, self.recipe.seed, self.recipe.crops)

    def training_card(self) -> Card:
        """Return the card for validation and mining. It has the recipe's own NMS, so the user's changes no weight."""
        return replace(self.card, **dict(TrainParams(recipe=self.recipe.recipe).only(NmsSettings)))

    def trained_settings(self) -> JsonObject:
        """Return the settings that decide the trained weights, as the plan has resolved them."""
        read = {name for group in TRAINING_GROUPS for name in group.model_fields}
        settings = self.recipe.model_dump(include=read - without_effect(self.recipe).keys())
        return settings | {"input_size": self.card.input_size, "batch_size": self.batch_size}


@dataclass(frozen=True)
class TrainingData:
    """The examples that a recipe learns from, and its plan for them. The test split is never among them."""

    training: list[Example]
    validation: list[Example]
    plan: Plan
    parent: Parent | None = None
    """The trained network that training goes on from."""
    has_more_to_learn: bool = False
    """Whether that network lacks a class or a layer. It is known also where a checkpoint has replaced `parent`."""
    teacher: Teacher | None = None
    """The trained network whose predictions are learned beside the labels."""

    @classmethod
    def of(cls, dataset: Dataset, recipe: TrainParams) -> Self:
        """Take a dataset's training and validation splits, and plan `recipe` for them."""
        dataset = dataset.as_one_class() if recipe.class_agnostic else dataset
        # An NG image without boxes is no background, and shows no place to learn from.
        training = [example for example in dataset.split("train") if not example.tags]
        return cls(training, dataset.split("val"), make_plan(training, dataset.good_classes, recipe))


def make_plan(examples: Sequence[Example], good_classes: tuple[str, ...], recipe: TrainParams) -> Plan:
    """Plan from the training examples alone. Whatever the recipe sets is kept."""
    size = input_size(examples, recipe.only(InputSettings))
    sides = scaled_sides(examples, size)
    large = choices.large_box(examples, size)
    frame = choices.frame(examples, size)
    crop = choices.crop(frame, sides, choices.crop_side(large) if recipe.crops else size)
    crop_pixels = choices.mean_crop(examples, sides, crop) if recipe.crops else math.prod(crop)
    crops_in_frame = max(1.0, frame.prod() / crop_pixels)
    batch_size = recipe.batch_size or choices.batch_size(len(examples), crop_pixels)
    strides = recipe.strides or choices.strides(sides, large)
    default_epochs = choices.epochs(len(examples), batch_size, crops_in_frame)
    has_anchors = recipe.assigner != "aligned" and recipe.recipe not in BASELINES
    weights = box_weights(examples) if recipe.balance_anchors else None
    return Plan(
        recipe=_completed(recipe, examples, strides, default_epochs),
        card=_card(examples, good_classes, recipe, size, crop),
        crop=crop,
        crop_pixels=round(crop_pixels),
        frame=(round(frame[0]), round(frame[1])),
        batch_size=batch_size,
        crops_per_image=choices.crops_per_image(crops_in_frame),
        usual_epochs=default_epochs,
        anchors=cluster(sides, recipe.anchors * len(strides), weights)[0] if has_anchors else [],
        class_weights=tuple(class_weights(examples).values()) if recipe.balance_loss else (),
    )


def _completed(recipe: TrainParams, examples: Sequence[Example], strides: tuple[int, ...], epochs: int) -> TrainParams:
    """The recipe with its unset strides, budget, turns and frozen stride filled in."""
    chosen: JsonObject = {"strides": strides}
    open_ended = recipe.schedule == "linear" and not recipe.frozen_share
    if recipe.epochs is None and recipe.minutes is None and not open_ended:
        chosen["epochs"] = epochs
    if recipe.turns is None:
        chosen["turns"] = recipe.flips and choices.without_direction(examples)
    if recipe.frozen_stride is None:
        chosen["frozen_stride"] = choices.frozen_stride(strides[-1])
    return recipe.model_copy(update=chosen)


def _card(
    examples: Sequence[Example], good_classes: tuple[str, ...], recipe: TrainParams, size: int, crop: tuple[int, int]
) -> Card:
    """The model's card as far as it is known before training."""
    return Card(
        classes=tuple(sorted({name for example in examples for name in example.classes.tolist()})),
        input_size=size,
        good_classes=good_classes,
        class_agnostic=recipe.class_agnostic,
        max_per_class=choices.max_per_class(examples),
        overlap=max(crop) // 2 if recipe.crops else None,
        bits=tuple(sorted({example.bits for example in examples})),
        window=choices.window([example for example in examples if example.bits > 8]),
        **dict(recipe.only(NmsSettings)),
    )
