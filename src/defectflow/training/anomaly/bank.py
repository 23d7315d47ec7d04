"""Choosing the patches of good parts that the bank keeps."""

from collections.abc import Collection

import torch
from torch import Tensor

from defectflow.models.patch_network import BANK_SIZE, CHANNELS, STAGE_CHANNELS, PatchNetwork

_PENDING = 40_000  # patches that are gathered before they compete with the kept ones
_SKETCH = 64  # random directions, along which distances are estimated
_AT_ONCE = 16  # patches that are chosen in each round, from as many slices of the candidates
_NEIGHBOURS = 16
_MIN_SPACING = 0.05  # in units of the patches' deviation, for a product whose good patches are all alike


class BankBuilder:
    """Keeps a coreset of all the patches that it is shown, in memory that does not grow with their number."""

    def __init__(self, network: PatchNetwork) -> None:
        self._network = network
        self._kept = network.mean.new_zeros(0, CHANNELS)
        self._owners = torch.zeros(0, dtype=torch.long)  # the part of each kept patch, then of each pending one
        self._parts: dict[str, int] = {}
        self._pending: list[Tensor] = []

    def add(self, features: Tensor, group: str) -> None:
        """Take in the features [1, C, h, w] of a good image, which shows the part `group`."""
        part = self._parts.setdefault(group, len(self._parts))
        self._owners = torch.cat([self._owners, torch.full((features[0, 0].numel(),), part)])
        self._pending.append(features)
        if len(self._pending) * features[0, 0].numel() >= _PENDING:
            self._reduce()

    def finish(self, without: Collection[str] = ()) -> None:
        """Fill the network's bank. It can be filled again, `without` the patches of some parts."""
        if self._pending:
            self._reduce()
        unwanted = [self._parts[group] for group in without if group in self._parts]
        self._keep(self._kept, ~torch.isin(self._owners, torch.tensor(unwanted, dtype=torch.long)))
        count = min(_NEIGHBOURS + 1, len(self._kept))
        nearest = torch.cdist(self._kept, self._kept).topk(count, largest=False).values
        self._network.bank.fill(self._kept, nearest[:, 1:].mean(1).clamp(min=_MIN_SPACING))

    def left_out_logits(self, patches: Tensor, group: str) -> Tensor:
        """Score the patches [1, N, C] of an image that was added as if its part were new, against the other parts'."""
        hidden = self._owners[torch.arange(BANK_SIZE) % len(self._owners)] == self._parts[group]
        logits: Tensor = self._network.bank(patches, hidden.to(patches.device))
        return logits

    def _keep(self, patches: Tensor, rows: Tensor) -> None:
        self._kept = patches[rows.to(patches.device)]
        self._owners = self._owners[rows.cpu()]

    def _reduce(self) -> None:
        features = torch.cat(self._pending)
        self._pending.clear()
        if not len(self._kept):
            self._standardise(features)
        patches = torch.cat([self._kept, self._network.patches(features).flatten(0, 1)])
        self._keep(patches, coreset(patches, BANK_SIZE))

    def _standardise(self, features: Tensor) -> None:
        variances, means = torch.var_mean(features, (0, 2, 3))
        stages = torch.split(variances, list(STAGE_CHANNELS))
        self._network.mean.copy_(means)
        self._network.scale.copy_(torch.cat([(stage.sum() + 1e-6).rsqrt().expand_as(stage) for stage in stages]))


def coreset(patches: Tensor, count: int) -> Tensor:
    """Return the numbers of up to `count` rows that leave no other far away: the farthest, again and again."""
    if len(patches) <= count:
        return torch.arange(len(patches))
    order = torch.randperm(len(patches)).to(patches.device)
    sketch = (patches @ torch.randn(patches.shape[1], _SKETCH).to(patches.device))[order]
    squares = sketch.square().sum(1)
    distances = torch.full_like(squares, torch.inf)
    chosen = [torch.zeros(1, dtype=torch.long, device=patches.device)]
    length = len(patches) // _AT_ONCE
    starts = length * torch.arange(_AT_ONCE, device=patches.device)
    for _ in range(-(-count // _AT_ONCE)):
        latest = chosen[-1]
        offsets = torch.addmm(squares[latest, None], sketch[latest], sketch.T, alpha=-2)
        distances = torch.minimum(distances, offsets.amin(0) + squares)
        chosen.append(distances[: length * _AT_ONCE].view(_AT_ONCE, length).argmax(1) + starts)
    return order[torch.unique(torch.cat(chosen)[:count])]
