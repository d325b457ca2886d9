"""What every kind of sandbox implements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from .errors import ProviderError
from .messages import Abilities, Box, BoxSpec, Layout
from .options import Option, Options


class Provider(ABC):
    """One is made for each verb, in a process of its own. Verbs raise what errors.py has."""

    OPTIONS: ClassVar[Mapping[str, Option]] = {}
    ENV: ClassVar[tuple[str, ...]] = ()  # What it needs of the user's environment.
    CAN: ClassVar[Abilities] = Abilities()

    def __init__(self, kind: str, owner: str, options: Options) -> None:
        """Refuses bad options. `check` runs it, so it must touch nothing."""
        self.kind = kind
        self.owner = owner
        self.options = options

    def abilities(self) -> Abilities:
        """What the kind can do with the options that it was given."""
        return self.CAN

    def interpreter(self) -> str:
        """The Python that the verbs need, if it is not the one that started."""
        return ""

    @abstractmethod
    def create(self, box: Box, spec: BoxSpec) -> Layout:
        """Makes the box, or finds it, with its network closed and its supervisor started."""

    @abstractmethod
    def attach(self, box: Box, command: list[str]) -> None:
        """Runs `command` in the box, joined to descriptors 0 and 1, until either side ends."""

    @abstractmethod
    def renew(self, box: Box, lifetime_s: int) -> None:
        """Lets the box live that long from now."""

    def pause(self, box: Box) -> None:
        raise ProviderError(f"{self.kind} cannot pause a sandbox")

    def resume(self, box: Box) -> None:
        raise ProviderError(f"{self.kind} cannot pause a sandbox")

    @abstractmethod
    def destroy(self, box: Box) -> None:
        """Returns when the box is gone, also if it was half made or never made."""

    @abstractmethod
    def boxes(self) -> list[str]:
        """The names of this owner's boxes."""
