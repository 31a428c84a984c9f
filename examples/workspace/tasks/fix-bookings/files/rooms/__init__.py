from rooms.diary import Clash, Diary
from rooms.spans import free_slots

__all__ = ["Clash", "Diary", "free_slots"]
