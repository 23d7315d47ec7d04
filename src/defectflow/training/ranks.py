"""What the processes of one training do together. For a process that trains alone, each of these does nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar, cast

from torch import Tensor, distributed, nn

from defectflow.models.build import Objective
from defectflow.models.loss import Losses
from defectflow.training.sampler import CropRequest

Result = TypeVar("Result")


@dataclass(frozen=True)
class Ranks:
    """A process's place among those of its training. The first leads: it keeps the time, validates and saves."""

    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share_of(self, request: CropRequest) -> CropRequest:
        """Return this process's part of a batch."""
        if self.count == 1:
            return request
        return request._replace(seed=(*request.seed, self.rank), images=request.images[self.rank :: self.count])

    def by_leader(self, work: Callable[[], Result]) -> Result:
        """Do some work in the leader alone, and give every process its result."""
        if self.count == 1:
            return work()
        results = [work() if self.leads else None]
        distributed.broadcast_object_list(results)
        return cast(Result, results[0])

    def mean(self, values: Tensor) -> Tensor:
        """Average some values over the processes."""
        if self.count == 1:
            return values
        total = values.detach().clone()
        distributed.all_reduce(total)
        return total / self.count

    def joined(self, network: nn.Module, objective: Objective) -> Objective:
        """Give `network` the leader's weights, and return an objective whose gradients are the mean of all processes'.

        It holds for the weights that are being trained now, so it is made anew when others are frozen or freed.
        """
        if self.count == 1:
            return objective
        return nn.parallel.DistributedDataParallel(_WithObjective(network, objective), find_unused_parameters=True)


ALONE = Ranks()


class _WithObjective(nn.Module):
    """DistributedDataParallel follows only what `forward` computes."""

    def __init__(self, network: nn.Module, objective: Objective) -> None:
        super().__init__()
        self.network = network
        self._objective = objective

    def forward(self, images: Tensor, targets: Tensor) -> Losses:
        return self._objective(images, targets)
