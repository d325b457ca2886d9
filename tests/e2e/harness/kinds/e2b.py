"""`e2b`, against the stand-in for E2B."""

from functools import partial

from harness.clouds import hosted_kind

MARKS = ["root"]
provide = partial(hosted_kind, "e2b")
