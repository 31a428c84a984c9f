"""Plays the agent's policy on held-out seeds, in the task's own copy of the simulator."""

from statistics import fmean

from files.balance import play

SEEDS = range(730_100, 730_120)


def check(workspace):
    measure, baseline = (fmean(play(act, seed) for seed in SEEDS) for act in (workspace.load("policy").act, controller))
    return {"correctness": measure >= 0.8 * baseline, "measure": measure, "baseline": baseline}


def controller(observation):
    position, speed, angle, spin = observation
    return int(0.1 * position + 0.3 * speed + 6 * angle + spin > 0)
