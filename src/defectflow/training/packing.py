"""Packing crops of different sizes onto canvases of one size, so that a small defect costs a step few pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Size = tuple[int, int]
"""Width and height."""


class Place(NamedTuple):
    """Where a crop lies. It is at least as large as was asked for."""

    canvas: int
    x: int
    y: int
    width: int
    height: int


def pack(sizes: Sequence[Size], canvas: Size, random: np.random.Generator) -> list[Place]:
    """Place each of `sizes`, none larger than `canvas`, on as few canvases as is easy. Crops grow to fill every gap."""
    waiting = dict(sorted(enumerate(sizes), key=lambda item: -item[1][0] * item[1][1]))
    places: dict[int, Place] = {}
    number = 0
    while waiting:
        places |= _fill(Place(number, 0, 0, *canvas), waiting, random)
        number += 1
    return [places[index] for index in range(len(sizes))]


def on_few_canvases(places: Sequence[Place], most: int) -> dict[int, Place]:
    """Keep the first crops' canvases, `most` of them, numbered anew. Return the places on those, by their index."""
    kept = sorted(list(dict.fromkeys(place.canvas for place in places))[:most])
    numbers = {old: new for new, old in enumerate(kept)}
    return {
        index: place._replace(canvas=numbers[place.canvas])
        for index, place in enumerate(places)
        if place.canvas in numbers
    }


def _fill(room: Place, waiting: dict[int, Size], random: np.random.Generator) -> dict[int, Place]:
    """Cover `room` with crops that are taken out of `waiting`, the largest in a random corner. None may fit."""
    fitting = (index for index, (width, height) in waiting.items() if width <= room.width and height <= room.height)
    index = next(fitting, None)
    if index is None:
        return {}
    width, height = waiting.pop(index)
    at_right, at_bottom = random.integers(2, size=2).tolist()

    other_rows = room._replace(y=room.y + (0 if at_bottom else height), height=room.height - height)
    in_other_rows = _fill(other_rows, waiting, random)
    if in_other_rows:
        room = room._replace(y=room.y + at_bottom * other_rows.height, height=height)

    rest_of_row = room._replace(x=room.x + (0 if at_right else width), width=room.width - width)
    in_rest_of_row = _fill(rest_of_row, waiting, random)
    if in_rest_of_row:
        room = room._replace(x=room.x + at_right * rest_of_row.width, width=width)
    return {index: room} | in_other_rows | in_rest_of_row
