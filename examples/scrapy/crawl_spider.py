"""Follow every link of one site, and list its pages.

It sets no proxy: that comes from the feedback middleware, or from the environment.

export http_proxy=http://127.0.0.1:8080 https_proxy=http://127.0.0.1:8080
scrapy runspider crawl_spider.py -a url=URL -o pages.jsonl
"""

from collections.abc import Iterator
from urllib.parse import urlparse

from scrapy import Request, Spider
from scrapy.http import Response


class CrawlSpider(Spider):
    name = "crawl"

    def __init__(self, url: str) -> None:
        super().__init__(start_urls=[url], allowed_domains=[urlparse(url).hostname])

    def parse(self, response: Response) -> Iterator[Request | dict[str, str]]:
        yield {"url": response.url}
        for link in response.css("a::attr(href)").getall():
            yield response.follow(link)
