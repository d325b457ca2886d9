"""Two of these are wrong on purpose, for the coder to mend."""


def mean(values: list[float]) -> float:
    return sum(values) // len(values)


def spread(values: list[float]) -> float:
    return max(values) + min(values)


def is_sorted(values: list[float]) -> bool:
    return values == sorted(values)
