"""Compares the agent's package with a count of minutes, on random days."""

import itertools
import random

BEFORE = 13
"""The days that the package gets right as it is given."""


def check(workspace):
    rooms = workspace.load("rooms")
    chance = random.Random(1)
    days = [[sorted(chance.sample(range(20), 2)) for _ in range(4)] for _ in range(50)]
    passed = sum(books_rightly(rooms, day) and rooms.free_slots(day, (3, 17)) == free(day) for day in days)
    return {"correctness": passed == len(days), "measure": passed, "baseline": BEFORE}


def free(busy):
    minutes = [minute for minute in range(3, 17) if not any(start <= minute < end for start, end in busy)]
    runs = (list(run) for _, run in itertools.groupby(enumerate(minutes), lambda pair: pair[1] - pair[0]))
    return [(run[0][1], run[-1][1] + 1) for run in runs]


def books_rightly(rooms, day):
    diary, taken = rooms.Diary(), set()
    for start, end in day:
        try:
            diary.book("north", start, end)
            booked = True
        except rooms.Clash:
            booked = False
        if booked != taken.isdisjoint(range(start, end)):
            return False
        taken.update(range(start, end) if booked else ())
    return True
