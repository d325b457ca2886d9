import unittest

import stats


class Stats(unittest.TestCase):
    def test_mean(self) -> None:
        self.assertEqual(stats.mean([1, 2]), 1.5)

    def test_spread(self) -> None:
        self.assertEqual(stats.spread([4, 9, 2]), 7)

    def test_is_sorted(self) -> None:
        self.assertTrue(stats.is_sorted([1, 2, 2]))
        self.assertFalse(stats.is_sorted([2, 1]))
