import unittest

from rooms import Clash, Diary, free_slots


class Rooms(unittest.TestCase):
    def test_a_clash_is_refused(self):
        diary = Diary()
        diary.book("north", 540, 600)
        with self.assertRaises(Clash):
            diary.book("north", 570, 630)

    def test_free_slots_lie_around_a_meeting(self):
        self.assertEqual(free_slots([(600, 660)], (540, 720)), [(540, 600), (660, 720)])
