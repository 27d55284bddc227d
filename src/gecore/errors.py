"""The one exception that users' mistakes raise."""

from collections.abc import Mapping


class GeError(RuntimeError):
    """A fault in a model, a file, an option or an input. The message names the cause and what to do."""

    def __init__(
        self,
        message: str,
        error_message: str | None = None,
        api_name: str | None = None,
        context: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(message)
        self.error_message = error_message
        self.api_name = api_name
        self.context = dict(context or {})
