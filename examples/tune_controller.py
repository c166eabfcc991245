"""Tunes a controller that is written as classes with state, by the gradient of a simulation."""

from dataclasses import dataclass

import numpy as np

import s2sad


@dataclass
class Gains:
    proportional: float
    integral: float
    derivative: float


class Controller:
    def __init__(self, gains, limit=8.0):
        self.gains, self.limit = gains, limit
        self.accumulated = 0.0

    def force(self, error, speed, dt):
        self.accumulated += error * dt
        g = self.gains
        wanted = g.proportional * error + g.integral * self.accumulated - g.derivative * speed
        return self.limit * np.tanh(wanted / self.limit)


class Pendulum:
    def __init__(self):
        self.state = np.zeros(2)

    def advance(self, torque, dt):
        self.state[1] += dt * (torque - 4.0 * np.sin(self.state[0]) - 0.1 * self.state[1])
        self.state[0] += dt * self.state[1]


@s2sad.differentiate
def cost(gains, target, steps=1000, dt=0.01):
    plant, controller, errors, effort = Pendulum(), Controller(gains), [], 0.0
    for _ in range(steps):
        angle, speed = plant.state
        torque = controller.force(target - angle, speed, dt)
        plant.advance(torque, dt)
        errors.append(target - angle)
        effort += torque**2 / steps
    return np.mean(np.array(errors) ** 2) + 1e-3 * effort


def main():
    x, unflatten = s2sad.flatten(Gains(1.0, 0.5, 0.5))
    print(cost.explain(unflatten(x), 1.0))
    for step in range(201):
        value, gradient = cost.value_and_grad(unflatten(x), 1.0)  # the gradient is a Gains too
        slope = x * s2sad.flatten(gradient)[0]  # by the logarithms, which keeps gains positive
        x = x * np.exp(-0.3 * slope / value)
        if step % 40 == 0:
            print(f"step {step:3}  cost {value:.5f}")
    print(unflatten(x))
    return value


if __name__ == "__main__":
    main()
