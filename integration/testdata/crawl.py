"""Fetch numbered pages with a stock client that has only https_proxy set, and never retries.

Usage: crawl.py CLIENT SITE REQUEST_COUNT POST_INTERVAL RECONNECT_INTERVAL
Prints the status of each request, or the name of its error. An interval of 0 means never.
"""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import urlsplit

client, site = sys.argv[1:3]
request_count, post_interval, reconnect_interval = map(int, sys.argv[3:6])


def list_requests() -> Iterator[tuple[str, str, bytes | None]]:
    for n in range(1, request_count + 1):
        if post_interval and n % post_interval == 0:
            yield "POST", f"{site}/order/{n}", b"item=%d" % n
        else:
            yield "GET", f"{site}/item/{n}", None


def send_sequentially(send: Callable[[str, str, bytes | None], int]) -> None:
    for method, url, body in list_requests():
        try:
            print(send(method, url, body))
        except Exception as error:
            print(type(error).__name__)


def crawl_with_http_client() -> None:
    import http.client

    connection = http.client.HTTPSConnection(urlsplit(os.environ["https_proxy"]).netloc)
    connection.set_tunnel(urlsplit(site).netloc)

    def send(method: str, url: str, body: bytes | None) -> int:
        try:
            connection.request(method, urlsplit(url).path, body)
            response = connection.getresponse()
            response.read()
        except Exception:
            connection.close()
            raise
        return response.status

    send_sequentially(send)


def crawl_with_requests() -> None:
    import requests

    session = requests.Session()
    send_sequentially(lambda method, url, body: session.request(method, url, data=body).status_code)


def crawl_with_httpx() -> None:
    import httpx

    context = httpx.create_ssl_context()
    session, sent_count = None, 0

    def send(method: str, url: str, body: bytes | None) -> int:
        nonlocal session, sent_count
        if session is None or (reconnect_interval and sent_count % reconnect_interval == 0):
            if session is not None:
                session.close()
            session = httpx.Client(http2=client == "httpx-h2", verify=context)
        sent_count += 1
        return session.request(method, url, content=body).status_code

    send_sequentially(send)


def crawl_with_aiohttp() -> None:
    import asyncio

    import aiohttp

    async def send_all() -> None:
        async with aiohttp.ClientSession(trust_env=True) as session:
            for method, url, body in list_requests():
                try:
                    async with session.request(method, url, data=body) as response:
                        await response.read()
                    print(response.status)
                except aiohttp.ClientError as error:
                    print(type(error).__name__)

    asyncio.run(send_all())


def crawl_with_scrapy() -> None:
    import scrapy
    from scrapy.crawler import CrawlerProcess
    from scrapy.http import Response

    class Spider(scrapy.Spider):
        name = "crawl"

        def start_requests(self) -> Iterator[scrapy.Request]:
            for method, url, body in list_requests():
                yield scrapy.Request(url, method=method, body=body, errback=self.print_failure)

        def parse(self, response: Response) -> None:
            print(response.status)

        def print_failure(self, failure: Any) -> None:  # noqa: ANN401 (Twisted has no types)
            print(failure.type.__name__)

    process = CrawlerProcess(
        {
            "RETRY_ENABLED": False,
            "HTTPERROR_ALLOW_ALL": True,
            "LOG_LEVEL": "ERROR",
            "TELNETCONSOLE_ENABLED": False,
        }
    )
    process.crawl(Spider)
    process.start()


{
    "http.client": crawl_with_http_client,
    "requests": crawl_with_requests,
    "aiohttp": crawl_with_aiohttp,
    "scrapy": crawl_with_scrapy,
}.get(client, crawl_with_httpx)()
