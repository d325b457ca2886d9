"""The atomic step."""

from collections.abc import Iterable
from typing import Any

from agentlink._errors import InvalidError
from agentlink._frames import Frame, encode_attachment, id_of, present
from agentlink._records import Attachment, Message

Stored = Attachment | Iterable[Attachment]


class Step:
    """What `client.step` does together or not at all. Attachments come from `client.put`."""

    def __init__(self) -> None:
        self.fields: dict[str, list[Any]] = {}
        self.settles: list[str] = []

    def ack(self, message: Message | str) -> "Step":
        self.fields.setdefault("ack", []).append(self._settle(message))
        return self

    def nack(self, message: Message | str, error: str | None = None) -> "Step":
        return self._add("nack", {"message": self._settle(message), "error": error})

    def reply(
        self,
        message: Message | str,
        body: Any = "",
        *,
        attach: Stored = (),
        error: str | None = None,
    ) -> "Step":
        fields = {"message": self._settle(message), "body": body, "error": error}
        return self._add("reply", fields, attach)

    def send(
        self,
        to: str,
        body: Any = "",
        *,
        attach: Stored = (),
        key: str | None = None,
        cause: Message | str | None = None,
        template: str | None = None,
        request: bool = False,
        mail: bool = False,
        forwards: Message | str | None = None,
    ) -> "Step":
        """`forwards` settles a held message. If that is a request, `to` answers it."""
        fields = {
            "to": to,
            "body": body,
            "key": key,
            "cause": cause and id_of(cause),
            "template": template,
            "request": request or None,
            "mail": mail or None,
            "forwards": forwards and self._settle(forwards),
        }
        return self._add("send", fields, attach)

    def board_set(
        self,
        board: str,
        key: str,
        value: Any = "",
        *,
        attach: Stored = (),
        if_version: int | None = None,
    ) -> "Step":
        fields = {"board": board, "key": key, "value": value, "if_version": if_version}
        return self._add("board_set", fields, attach)

    def board_delete(self, board: str, key: str, *, if_version: int | None = None) -> "Step":
        fields = {"board": board, "key": key, "deleted": True, "if_version": if_version}
        return self._add("board_set", fields)

    def _settle(self, message: Message | str) -> str:
        self.settles.append(id_of(message))
        return self.settles[-1]

    def _add(self, kind: str, fields: Frame, attach: Stored = ()) -> "Step":
        items = list(attach) if isinstance(attach, Iterable) else [attach]
        if not all(isinstance(item, Attachment) for item in items):
            raise InvalidError("a step attaches only what is stored; call `put` on a path first")
        fields["artifacts"] = [encode_attachment(item) for item in items] or None
        self.fields.setdefault(kind, []).append(present(fields))
        return self
