from rooms.spans import overlap


class Clash(Exception):
    pass


class Diary:
    def __init__(self):
        self.bookings = {}

    def book(self, room, start, end):
        if end <= start:
            raise ValueError("a meeting must end after it starts")
        taken = self.bookings.setdefault(room, [])
        if any(overlap((start, end), span) for span in taken):
            raise Clash(f"{room} is taken")
        taken.append((start, end))
