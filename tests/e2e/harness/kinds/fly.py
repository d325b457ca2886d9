"""`fly`, against the stand-in for Fly.io's Sprites."""

from functools import partial

from harness.clouds import hosted_kind

MARKS = ["slow", "root"]
provide = partial(hosted_kind, "fly")
