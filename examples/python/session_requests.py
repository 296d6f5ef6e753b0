"""Fetch a URL three times as each of two sessions: session_requests.py URL"""

import os
import sys

import requests

EXITVANE = os.environ.get("EXITVANE", "127.0.0.1:8080")

for name in ("alice", "bob"):
    proxy = f"http://session-{name}:x@{EXITVANE}"
    # One cookie jar for each session, so that a login stays with its exit.
    with requests.Session() as client:
        for _ in range(3):
            # Given here, the proxy wins over $HTTPS_PROXY; as client.proxies it would lose.
            response = client.get(sys.argv[1], proxies={"http": proxy, "https": proxy}, timeout=30)
            response.raise_for_status()
            print(name, response.text.strip())
