"""The settings under `train`, as the one flat section that users see."""

import difflib
from typing import Self, TypeVar

from pydantic import model_validator

from defectflow.config import train_groups as groups
from defectflow.config.recipes import BASELINES, HOUGH, RECIPES
from defectflow.results import JsonObject

NMS_SETTINGS = tuple(groups.NmsSettings.model_fields)
_STRIDES = [(4, 8, 16, 32)[start:end] for start in range(4) for end in range(start + 1, 5)]
_PRUNABLE_BACKBONES = ("mobilenetv4", "mobilenetv2", "resnet18")

OneGroup = TypeVar("OneGroup", bound=groups.Group)


# Pydantic takes the fields of the last base first, so params.yaml shows these groups from the bottom up.
class TrainParams(
    groups.CurveSettings,
    groups.OptimiserSettings,
    groups.BatchSettings,
    groups.AugmentationSettings,
    groups.CropSettings,
    groups.ExportSettings,
    groups.NmsSettings,
    groups.LossSettings,
    groups.NetworkSettings,
    groups.InputSettings,
    groups.DeviceSettings,
    groups.ShrinkingSettings,
    groups.StartSettings,
    groups.BudgetSettings,
    groups.RecipeSettings,
):
    """The resolved recipe: the groups' defaults, then the row that `recipe` names, then the user's own settings."""

    def only(self, group: type[OneGroup]) -> OneGroup:
        """Return one group of these settings, for the code that reads it."""
        return group.model_construct(**{name: getattr(self, name) for name in group.model_fields})

    @model_validator(mode="before")
    @classmethod
    def _start_from_the_row(cls, values: JsonObject) -> JsonObject:
        name = str(values.get("recipe", "default")).strip().lower()
        if name not in RECIPES:
            nearest = difflib.get_close_matches(name, RECIPES, 1, 0)[0]
            raise ValueError(f"train.recipe {name:.60} does not exist. Did you mean {nearest}?")
        return {**RECIPES[name], **values, "recipe": name}

    @model_validator(mode="after")
    def _components_fit(self) -> Self:
        if self.strides is not None and self.strides not in _STRIDES:
            raise ValueError("train.strides must be a run of 4, 8, 16 and 32, such as [8, 16].")
        if self.neck in ("passthrough", "reduced", "three-level", "fused") and self.strides != (32,):
            raise ValueError(f"train.neck {self.neck} feeds one head, and needs train.strides [32].")
        is_prunable = self.backbone in _PRUNABLE_BACKBONES and self.neck == "light"
        if self.prune and (not is_prunable or self.recipe in (*BASELINES, HOUGH)):
            raise ValueError(
                f"train.prune needs train.neck light and one of the backbones {', '.join(_PRUNABLE_BACKBONES)}. "
                "Narrow another network with train.width."
            )
        if self.teacher and self.assigner != "aligned":
            raise ValueError("train.teacher needs a student with train.assigner aligned. The teacher may have any.")
        return self


_NOT_READ_BY_TRAINING = (groups.DeviceSettings, groups.NmsSettings, groups.ExportSettings)
TRAINING_GROUPS = tuple(
    group for group in TrainParams.__bases__ if issubclass(group, groups.Group) and group not in _NOT_READ_BY_TRAINING
)
"""The groups that decide the trained weights, and so name the checkpoint. A new group counts unless it is excepted."""
