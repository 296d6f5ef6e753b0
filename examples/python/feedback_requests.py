"""Fetch URLs by rotating exits, with feedback: feedback_requests.py URL..."""

import sys

import requests
from exitvane_slot import Slot

TRIES = 8

slot, client = Slot(), requests.Session()
for url in sys.argv[1:]:
    for _ in range(TRIES):
        if slot.spent:
            # A session would keep the tunnels of every slot open.
            client.close()
            slot, client = Slot(), requests.Session()
        response = client.get(url, proxies={"http": slot.proxy, "https": slot.proxy}, timeout=30)
        if not slot.report(response.url, response.status_code, response.headers):
            break
    print(response.status_code, url)
client.close()
