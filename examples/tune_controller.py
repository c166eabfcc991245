"""Tunes a controller that is written as classes with state, by the gradient of a simulation."""

import sys
from dataclasses import astuple, dataclass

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


def simulate(gains, target, steps=1000, dt=0.01):
    """Return the error at each step, and the mean squared torque."""
    plant, controller, errors, effort = Pendulum(), Controller(gains), [], 0.0
    for _ in range(steps):
        angle, speed = plant.state
        torque = controller.force(target - angle, speed, dt)
        plant.advance(torque, dt)
        errors.append(target - angle)
        effort += torque**2 / steps
    return np.array(errors), effort


@s2sad.differentiate
def cost(gains, target, steps=1000, dt=0.01):
    errors, effort = simulate(gains, target, steps, dt)
    return np.mean(errors**2) + 1e-3 * effort


def main(picture="tune_controller.png"):
    guess = Gains(1.0, 0.5, 0.5)
    x, unflatten = s2sad.flatten(guess)
    print(cost.explain(guess, 1.0))
    for step in range(201):
        value, gradient = cost.value_and_grad(unflatten(x), 1.0)  # the gradient is a Gains too
        slope = x * s2sad.flatten(gradient)[0]  # by the logarithms, which keeps gains positive
        x = x * np.exp(-0.3 * slope / value)
        if step % 40 == 0:
            print(f"step {step:3}  cost {value:.5f}")
    print(unflatten(x))
    draw(picture, guess, unflatten(x))
    return value


def draw(picture, guess, tuned, target=1.0, dt=0.01):
    try:
        import matplotlib.pyplot as plt
    except ImportError:
        return print("install matplotlib for a picture")
    figure, axes = plt.subplots(figsize=(7, 3.6), layout="constrained")
    axes.axhline(target, color="grey", linestyle=":", label="target")
    for gains, name in (guess, "first guess"), (tuned, "tuned"):
        errors, _ = simulate(gains, target, dt=dt)
        label = "{}: P {:.1f}, I {:.1f}, D {:.1f}".format(name, *astuple(gains))
        axes.plot(dt * np.arange(len(errors)), target - errors, label=label)
    axes.set(title="Lifting a pendulum and holding it", xlabel="time (s)", ylabel="angle (rad)")
    axes.legend(frameon=False)
    figure.savefig(picture)
    print("drew", picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
