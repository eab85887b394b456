import subprocess
import unittest


def slug(title):
    return subprocess.run(["./slug"], input=title, text=True, capture_output=True, check=True).stdout


class Slug(unittest.TestCase):
    def test_words_are_joined(self):
        self.assertEqual(slug("Hello World"), "hello-world")

    def test_punctuation_is_dropped(self):
        self.assertEqual(slug("  What's new?! "), "what-s-new")
