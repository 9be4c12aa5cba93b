"""How an adapter tells the user of trouble that does not stop the command."""

import sys
from collections.abc import Callable

from qgre.domain.reports import Notice

Notify = Callable[[Notice], None]


def to_stderr(notice: Notice) -> None:
    print(f"Warning: {notice.text}" if notice.level == "warning" else notice.text, file=sys.stderr, flush=True)
