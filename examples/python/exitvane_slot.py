"""Tell exitvane a site's response inside a tunnel. For any HTTP client."""

import json
import logging
import os
import re
from base64 import b64encode
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import quote
from uuid import uuid4

EXITVANE = os.environ.get("EXITVANE", "127.0.0.1:8080")
USER, _, PASSWORD = os.environ.get("EXITVANE_AUTH", "anyone:x").partition(":")
# A slot stays on one exit, so a small number keeps the traffic rotating.
REQUESTS_PER_SLOT = 10
REFUSALS = frozenset({403, 429, 502, 503, 504})
ON_LIMITS = re.compile(r"rate-?limit|^(retry-after|date|age|x-cache)$|cache-status$", re.IGNORECASE)
logger = logging.getLogger(__name__)


class Slot:
    """A name for one exit. Use it from one thread, and take a new one when it is spent."""

    def __init__(self) -> None:
        self.name = uuid4().hex
        login = f"{quote(USER, safe='')}-slot-{self.name}:{quote(PASSWORD, safe='')}"
        self.proxy = f"http://{login}@{EXITVANE}"
        self.left = REQUESTS_PER_SLOT

    @property
    def spent(self) -> bool:
        return self.left <= 0

    def report(
        self, url: str, status: int, headers: Mapping[str, str], blocked: bool = False
    ) -> bool:
        """Report a response, and return whether to retry on another exit.

        Report successes too: they tell a blocked exit from a forbidden URL.
        Pass blocked for a challenge page, whatever its status.
        """
        refused = blocked or status in REFUSALS
        self.left = 0 if refused else self.left - 1
        # exitvane classifies plain and inspected responses; a report would count them twice.
        if "Exitvane-Attempts" not in headers or (blocked and status not in REFUSALS):
            result = {"slot": self.name, "url": url, "status": status, "blocked": blocked}
            limits = {name: headers[name] for name in headers if ON_LIMITS.search(name)}
            post(json.dumps(result | {"headers": limits}))
        return refused


def post(report: str) -> None:
    """A lost report costs no page, so it is only logged."""
    login = b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    headers = {"Content-Type": "application/json", "Proxy-Authorization": f"Basic {login}"}
    try:
        with closing(HTTPConnection(EXITVANE, timeout=10)) as proxy:
            proxy.request("POST", "http://exitvane.internal/feedback", report, headers)
            response = proxy.getresponse()
            if response.status != 200:
                logger.warning("feedback refused: %s", response.read().decode().strip())
    except (OSError, HTTPException) as error:
        logger.warning("feedback lost: %s", error)
