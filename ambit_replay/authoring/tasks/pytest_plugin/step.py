"""What is recorded of one call."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Step:
    """One call or one class statement. Its texts refer to earlier steps by number, between NUL characters."""

    def __init__(self, number: int, test: str, is_hidden: bool) -> None:
        self.number, self.test = number, test
        # A hidden step is shown only if another needs its result.
        self.is_hidden = is_hidden
        self.code: Any = None
        self.closure: dict[str, int] = {}
        self.arguments: list[tuple[str, str]] = []
        # The object or the class that the function was called on.
        self.receiver = ""
        self.receiver_type: Any = None
        self.text = ""
        self.is_class = self.is_check = False
        self.facts: dict[str, str] = {}
        self.noun = ""
