"""`modal`, against the stand-in for Modal."""

from functools import partial

from harness.clouds import hosted_kind

MARKS = ["slow", "root"]
provide = partial(hosted_kind, "modal")
