"""Rooms of a house that exchange heat through walls, under thermostats and a weekly schedule."""

import datetime
import enum
import logging
from dataclasses import dataclass, field

import numpy as np

GROUP = "stepping"
WRT = 0

logger = logging.getLogger(__name__)


class Mode(enum.Enum):
    AWAY = 15.0
    HOME = 20.5


@dataclass
class Room:
    name: str
    capacity: float
    temperature: float = 17.0
    walls: list = field(default_factory=list)
    energy: float = 0.0


def mode_at(when):
    return Mode.AWAY if when.weekday() < 5 and 9 <= when.hour < 17 else Mode.HOME


def objective(conductances, outside):
    names = ["hall", "kitchen", "lounge", "study", "bedroom"]
    rooms = {name: Room(name, 30.0 + 5 * k) for k, name in enumerate(names)}
    for name, conductance in zip(names[1:], conductances[1:]):
        rooms["hall"].walls.append((rooms[name], conductance))
        rooms[name].walls.append((rooms["hall"], conductance))
    when, discomfort = datetime.datetime(2024, 1, 1), 0.0
    for ambient in outside:
        target = mode_at(when).value
        flows = {}
        for name, room in rooms.items():
            heating = 8.0 / (1.0 + np.exp(2.0 * (room.temperature - target)))
            room.energy += heating
            flows[name] = heating + conductances[0] * (ambient - room.temperature)
            for other, conductance in room.walls:
                flows[name] += conductance * (other.temperature - room.temperature)
        for name, flow in flows.items():
            rooms[name].temperature += flow / rooms[name].capacity
            discomfort += (rooms[name].temperature - target) ** 2
        when += datetime.timedelta(minutes=15)
        if when.hour == when.minute == 0:
            logger.info("finished %s", when.date())
    return discomfort / len(outside) + 1e-3 * sum(room.energy for room in rooms.values())


def make_args(scale=1):
    hours = np.arange(int(1000 * scale)) / 4
    return np.array([0.3, 1.0, 0.8, 0.5, 0.6]), 4.0 + 3.0 * np.sin(2 * np.pi * hours / 24)
