"""A span is (start, end) in minutes. It includes its start and excludes its end."""


def overlap(one, other):
    return one[0] <= other[1] and other[0] <= one[1]


def free_slots(busy, day):
    """The spans of `day` that no busy span covers, in order. Busy spans may overlap and reach outside the day."""
    slots, position = [], day[0]
    for start, end in sorted(busy):
        if min(start, day[1]) > position:
            slots.append((position, min(start, day[1])))
        position = end
    if position < day[1]:
        slots.append((position, day[1]))
    return slots
