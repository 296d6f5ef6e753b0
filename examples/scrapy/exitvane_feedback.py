"""A downloader middleware that tells exitvane what happened inside its tunnels."""

import json
import logging
import os
import re
from base64 import b64encode
from collections import defaultdict
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from urllib.parse import quote
from uuid import uuid4

from scrapy import Request, Spider
from scrapy.http import Response
from scrapy.utils.defer import maybe_deferred_to_future
from scrapy.utils.httpobj import urlparse_cached
from twisted.internet.threads import deferToThread

EXITVANE = os.environ.get("EXITVANE", "127.0.0.1:8080")
USER, _, PASSWORD = os.environ.get("EXITVANE_AUTH", "anyone:x").partition(":")
REQUESTS_PER_SLOT = 10
ON_LIMITS = re.compile(
    rb"rate-?limit|^(retry-after|date|age|x-cache)$|cache-status$", re.IGNORECASE
)
logger = logging.getLogger(__name__)


class FeedbackMiddleware:
    """A slot carries one request at a time, so a report names exactly one tunnel."""

    def __init__(self) -> None:
        # For each host: the free slots, and how many requests each has carried.
        self.free: defaultdict[str, list[tuple[str, int]]] = defaultdict(list)

    def process_request(self, request: Request, spider: Spider | None = None) -> None:
        free = self.free[urlparse_cached(request).netloc]
        slot, used = free.pop() if free else (uuid4().hex, 0)
        login = f"{quote(USER, safe='')}-slot-{slot}:{quote(PASSWORD, safe='')}"
        request.meta.update(proxy=f"http://{login}@{EXITVANE}", exitvane=(slot, used + 1))
        # Scrapy would keep the tunnel of a spent slot open for minutes.
        request.headers["Connection"] = "keep-alive" if used + 1 < REQUESTS_PER_SLOT else "close"

    async def process_response(
        self, request: Request, response: Response, spider: Spider | None = None
    ) -> Response:
        slot, used = request.meta.pop("exitvane", (None, 0))
        if slot is None or "cached" in response.flags:
            return response
        refused = response.status >= 400 and response.status != 404
        unseen = request.url.startswith("https:") and "Exitvane-Attempts" not in response.headers
        # Without successes, exitvane cannot tell a bad URL from a blocked exit.
        if unseen and (refused or used == 1 or "retry_times" in request.meta):
            await maybe_deferred_to_future(deferToThread(report, slot, response))
        if not refused and used < REQUESTS_PER_SLOT:
            self.free[urlparse_cached(request).netloc].append((slot, used))
        return response


def report(slot: str, response: Response) -> None:
    """Post past Scrapy's delays, cache and filters. A lost report costs no page."""
    limits = {
        name.decode("latin-1"): [value.decode("latin-1") for value in values]
        for name, values in response.headers.items()
        if ON_LIMITS.search(name)
    }
    body = {"slot": slot, "url": response.url, "status": response.status, "headers": limits}
    login = b64encode(f"{USER}:{PASSWORD}".encode()).decode()
    headers = {"Content-Type": "application/json", "Proxy-Authorization": f"Basic {login}"}
    try:
        with closing(HTTPConnection(EXITVANE, timeout=10)) as proxy:
            proxy.request("POST", "http://exitvane.internal/feedback", json.dumps(body), headers)
            if (receipt := proxy.getresponse()).status != 200:
                logger.warning("feedback refused: %s", receipt.read().decode().strip())
    except (OSError, HTTPException) as error:
        logger.warning("feedback lost: %s", error)
