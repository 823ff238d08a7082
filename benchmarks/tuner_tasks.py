"""Tasks for tuner.py: programs whose constants start far from their best values."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Constant:
    start: float
    low: float
    high: float
    log: bool = False


@dataclass(frozen=True)
class Task:
    """The ranges are used only where a run declares them. `scoring` sets `cost`."""

    constants: dict[str, Constant]
    scoring: str

    def files(self, *, declared: bool) -> dict[str, str]:
        lines = [
            f"{name} = {each.start}"
            + (f"  # kapso: {each.low}..{each.high}{' log' * each.log}" if declared else "")
            for name, each in self.constants.items()
        ]
        return {
            "settings.py": "\n".join(lines) + "\n",
            "evaluate.py": f"from settings import *\n{self.scoring}\nprint('cost:', cost)\n",
        }

    def cost(self, values: dict[str, float]) -> float:
        names = dict(values)
        exec(self.scoring, names)
        return names["cost"]


# A PID controller moves a mass on a spring to a set point, with a noisy sensor and a late, limited
# force. A load arrives halfway. The cost is the time-weighted error, plus a charge for the force.
CONTROLLER = """
import random
draw, tick = random.Random(0), 0.025
position = speed = integral = cost = 0.0
before, forces = 1.0, [0.0, 0.0]
for step in range(400):
    error = 1 - position + draw.gauss(0, 0.002)
    integral += error * tick
    forces.append(max(-20, min(20, KP * error + KI * integral + KD * (error - before) / tick)))
    before = error
    speed += (forces[step] - 0.2 * speed - position - (0.5 if step > 200 else 0)) * tick
    position += speed * tick
    cost += (step * tick * abs(1 - position) + 0.001 * forces[-1] ** 2) * tick
"""
# A Kalman filter follows a turning vehicle, and ignores readings that are far from its forecast.
TRACKING = """
import math, random
draw = random.Random(1)
true_place, true_speed = 0.0, 30.0
place, speed, pp, ps, ss, squares = 0.0, 0.0, 1e4, 0.0, 1e4, 0.0
for step in range(500):
    true_speed = 0.97 * true_speed + draw.gauss(0, 4)
    true_place += true_speed
    reading = true_place + draw.gauss(0, 400 if draw.random() < 0.05 else 25)
    place, speed = place + speed, DRAG * speed
    pp, ps, ss = pp + 2 * ps + ss, DRAG * (ps + ss), DRAG * DRAG * ss + abs(PROCESS_NOISE)
    spread = pp + abs(SENSOR_NOISE) + 1e-9
    surprise = reading - place
    if abs(surprise) < GATE * math.sqrt(abs(spread)):
        place, speed = place + pp / spread * surprise, speed + ps / spread * surprise
        pp, ps, ss = pp - pp * pp / spread, ps - pp * ps / spread, ss - ps * ps / spread
    miss = min(1e4, abs(place - true_place))
    squares += miss * miss
cost = math.sqrt(squares / 500)
"""
# A logistic curve is fitted to noisy counts. The noise alone costs about 10.
GROWTH = """
import math, random
draw = random.Random(2)
squares = 0.0
for day in range(120):
    seen = 40 + 900 / (1 + math.exp(-0.12 * (day - 55))) + draw.gauss(0, 10)
    fitted = FLOOR + CAPACITY / (1 + math.exp(max(-50, min(50, -STEEPNESS * (day - MIDPOINT)))))
    squares += (fitted - seen) ** 2
cost = math.sqrt(squares / 120)
"""

TASKS = {
    "controller": Task(
        {"KP": Constant(0.5, 0, 100), "KI": Constant(0.005, 0, 100), "KD": Constant(0.001, 0, 30)},
        CONTROLLER,
    ),
    "tracking": Task(
        {
            "PROCESS_NOISE": Constant(0.1, 0.01, 1000, log=True),
            "SENSOR_NOISE": Constant(1.0, 0.1, 10000, log=True),
            "GATE": Constant(3.0, 1, 100, log=True),
            "DRAG": Constant(1.0, 0.5, 1),
        },
        TRACKING,
    ),
    "growth": Task(
        {
            "FLOOR": Constant(0.0, 0, 200),
            "CAPACITY": Constant(1.0, 0, 2000),
            "STEEPNESS": Constant(1.0, 0.01, 2, log=True),
            "MIDPOINT": Constant(1.0, 0, 120),
        },
        GROWTH,
    ),
}
