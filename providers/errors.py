"""How a verb fails. The text goes to the user, so it names the cause and the fix."""


class ProviderError(Exception):
    """The verb failed, and another kind of sandbox would not be the answer."""

    exit_code = 1


class GoneError(ProviderError):
    """The box does not exist, or has stopped for good."""

    exit_code = 69


class DownError(ProviderError):
    """The provider is absent or out of reach, so the broker may try the next kind."""

    exit_code = 75
