"""A pole on a cart, in gusts of wind."""

import math
import random

STEPS, TICK = 300, 0.02


def play(act, seed):
    """The return of one episode. An observation is (position, speed, angle, spin)."""
    chance = random.Random(seed)
    position, speed, angle, spin = (chance.uniform(-0.05, 0.05) for _ in range(4))
    for step in range(STEPS):
        push = 9.0 if act((position, speed, angle, spin)) == 1 else -9.0
        turning = 1.5 * (9.8 * math.sin(angle) - push * math.cos(angle)) + chance.gauss(0, 2)
        position, speed = position + TICK * speed, speed + TICK * push
        angle, spin = angle + TICK * spin, spin + TICK * turning
        if abs(position) > 2.4 or abs(angle) > 0.21:
            return step
    return STEPS
