"""A WSGI application whose work is to sleep for the milliseconds in its query."""

import time
from collections.abc import Callable


def application(environ: dict[str, str],
                start_response: Callable[[str, list[tuple[str, str]]], object]) -> list[bytes]:
    time.sleep(float(environ["QUERY_STRING"]) / 1000)
    start_response("200 OK", [("Content-Length", "0")])
    return []
