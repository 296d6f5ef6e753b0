"""Fetch URLs by rotating exits, with feedback: feedback_httpx.py URL..."""

import sys

import httpx
from exitvane_slot import Slot

TRIES = 8


def connect() -> tuple[Slot, httpx.Client]:
    """A client has one proxy for life, so each slot gets its own."""
    slot = Slot()
    transport = httpx.HTTPTransport(proxy=httpx.Proxy(slot.proxy))
    return slot, httpx.Client(transport=transport, timeout=30)


slot, client = connect()
for url in sys.argv[1:]:
    for _ in range(TRIES):
        if slot.spent:
            client.close()
            slot, client = connect()
        response = client.get(url)
        if not slot.report(str(response.url), response.status_code, response.headers):
            break
    print(response.status_code, url)
client.close()
