"""Fetch a URL three times as each of two sessions: session_httpx.py URL"""

import os
import sys

import httpx

EXITVANE = os.environ.get("EXITVANE", "127.0.0.1:8080")

for name in ("alice", "bob"):
    proxy = httpx.Proxy(f"http://session-{name}:x@{EXITVANE}")
    # httpx gives up after 5 s by default, before exitvane has finished its retries.
    with httpx.Client(transport=httpx.HTTPTransport(proxy=proxy), timeout=30) as client:
        for _ in range(3):
            response = client.get(sys.argv[1])
            response.raise_for_status()
            print(name, response.text.strip())
