package cli

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// demoWorkers is how many requests the crawler has in flight on one site.
const demoWorkers = 6

// demoAccounts are logged in to the shop, each as a session with these further selectors.
var demoAccounts = map[string]string{
	"alice": "", "bob": "-country-de", "carol": "-country-nl", "dave": "",
	"erin": "-pool-" + demoGatewayPool, "frank": "-pool-" + demoGatewayPool + "-country-se",
}

// demoTraffic is the demo's clients.
type demoTraffic struct {
	world *demoWorld
	proxy string
	// ca is the proxy's, which they trust for inspected sites.
	ca []byte
}

func (t *demoTraffic) newClient(user string) *http.Client {
	if user != "" {
		user += ":@"
	}
	return t.world.NewClient("http://"+user+t.proxy, t.ca)
}

// fetchPage returns a page, or "" for any failure.
func fetchPage(ctx context.Context, client *http.Client, url, cookie string) string {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return ""
	}
	if cookie != "" {
		request.Header.Set("Cookie", cookie)
	}
	response, err := client.Do(request)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK {
		return ""
	}
	return string(page)
}

// newCrawler fetches pages of a site and reports whether each was the real one. It retries nothing.
func (t *demoTraffic) newCrawler(ctx context.Context, site demoSite) func() bool {
	client := t.newClient(site.user)
	transport := client.Transport.(*http.Transport)
	transport.DisableKeepAlives = site.reconnects
	if site.opaque {
		// Like most crawlers, it speaks HTTP/1.1.
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP1(true)
	}
	return func() bool {
		page := fetchPage(ctx, client, fmt.Sprintf("https://%s/page/%d", site.Host, rand.IntN(100_000)), "")
		if site.hasAssets {
			// As a browser with a fresh context does.
			for path := range demoAssets {
				fetchPage(ctx, client, "https://"+demoAssetHost+path, "")
			}
		}
		return page != "" && !strings.Contains(page, "Just a moment")
	}
}

// crawlResult is what the crawler got from one site.
type crawlResult struct {
	site            demoSite
	sent, delivered atomic.Int64
}

// runFirstCrawl crawls all sites at once, as fast as they go. It starts no request after timeout.
func (t *demoTraffic) runFirstCrawl(ctx context.Context, timeout time.Duration) (results []*crawlResult) {
	end := time.Now().Add(timeout)
	var workers sync.WaitGroup
	for _, site := range demoSites {
		crawl, result := t.newCrawler(ctx, site), &crawlResult{site: site}
		results = append(results, result)
		var startedCount atomic.Int64
		for range demoWorkers {
			workers.Go(func() {
				for startedCount.Add(1) <= int64(site.pageCount) && time.Now().Before(end) && ctx.Err() == nil {
					if result.sent.Add(1); crawl() {
						result.delivered.Add(1)
					}
				}
			})
		}
	}
	workers.Wait()
	return results
}

// startCrawling crawls at a low rate until ctx ends.
func (t *demoTraffic) startCrawling(ctx context.Context, tasks *sync.WaitGroup) {
	for _, site := range demoSites {
		crawl := t.newCrawler(ctx, site)
		for range demoWorkers {
			tasks.Go(func() {
				for sleepUnlessCanceled(ctx, rand.N(2*demoWorkers*site.meanInterval)) {
					crawl()
				}
			})
		}
	}
}

// startShopping has each account fetch a page every second or two, until ctx ends.
func (t *demoTraffic) startShopping(ctx context.Context, tasks *sync.WaitGroup) {
	for name, selectors := range demoAccounts {
		client := t.newClient("session-" + name + selectors)
		tasks.Go(func() {
			for wait := time.Duration(0); sleepUnlessCanceled(ctx, wait); wait = time.Second + rand.N(time.Second) {
				fetchPage(ctx, client, fmt.Sprintf("https://shop.test/orders/%d", rand.IntN(100)), "account="+name)
			}
		})
	}
}
