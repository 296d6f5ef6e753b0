"""Fetch a URL three times as each of two sessions.

scrapy runspider session_spider.py -a url=URL
"""

import os
from collections.abc import AsyncIterator, Iterator

from scrapy import Request, Spider
from scrapy.http import Response

EXITVANE = os.environ.get("EXITVANE", "127.0.0.1:8080")


class SessionSpider(Spider):
    name = "sessions"
    url: str

    def start_requests(self) -> Iterator[Request]:
        for name in ("alice", "bob"):
            # Neither key is inherited: pass both on to each request that you follow.
            meta = {"proxy": f"http://session-{name}:x@{EXITVANE}", "cookiejar": name}
            for _ in range(3):
                yield Request(self.url, self.show, meta=meta, dont_filter=True)

    async def start(self) -> AsyncIterator[Request]:
        """Scrapy calls this in place of start_requests from 2.13 on."""
        for request in self.start_requests():
            yield request

    def show(self, response: Response) -> None:
        print(response.meta["cookiejar"], response.text.strip())
