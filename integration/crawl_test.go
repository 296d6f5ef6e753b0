package integration_test

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// A crawl is a stock client that fetches numbered pages with nothing but a proxy setting, and never retries.
type crawl struct {
	client       string
	requestCount int
	// Every postInterval-th request is a POST, and every reconnectInterval-th gets a new connection; 0 is never.
	postInterval, reconnectInterval int
}

func (c crawl) String() string {
	return fmt.Sprintf("%s post %d reconnect %d", c.client, c.postInterval, c.reconnectInterval)
}

// runCrawl returns each request's status, or the name of its error.
func (s *fixture) runCrawl(c crawl, siteURL string) (statuses []string) {
	s.Helper()
	command := []string{"https_proxy=http://" + s.proxy, "PYTHONWARNINGS=ignore", "NODE_EXTRA_CA_CERTS=" + s.caFile}
	switch family, _, _ := strings.Cut(c.client, "-"); family {
	case "go":
		return s.runGoCrawl(c, siteURL)
	case "java":
		command = append(command, need.FindProgram(s, "java"), "-XX:TieredStopAtLevel=1", "testdata/Crawl.java")
	case "chromium":
		command = append(command, "CHROMIUM="+s.writeChromiumWrapper(), need.FindProgram(s, "node"), "testdata/crawl.mjs")
	case "node":
		command = append(command, need.FindProgram(s, "node"), "testdata/crawl.mjs")
	case "aiohttp":
		// Distributions ship an old aiohttp, which writes a request's head and body separately.
		if python := os.Getenv("EXITVANE_AIOHTTP_PYTHON"); python != "" {
			command = append(command, python, "testdata/crawl.py")
			break
		}
		fallthrough
	default:
		command = append(command, s.findPython(strings.TrimSuffix(family, ".client")), "testdata/crawl.py")
	}
	statuses = s.runProgram(append(command, c.client, siteURL, strconv.Itoa(c.requestCount), strconv.Itoa(c.postInterval), strconv.Itoa(c.reconnectInterval))...)
	if len(statuses) != c.requestCount {
		s.Fatalf("the client reported %d requests of %d", len(statuses), c.requestCount)
	}
	return statuses
}

// runGoCrawl serves the clients go, go-h2 and go-h2-parallel, which keeps five requests in flight on one connection.
func (s *fixture) runGoCrawl(c crawl, siteURL string) []string {
	rootPEM, err := os.ReadFile(s.caFile)
	s.expectNoError(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(rootPEM)
	client := &http.Client{Timeout: harness.Timeout, Transport: &http.Transport{
		Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: s.proxy}), TLSClientConfig: &tls.Config{RootCAs: roots},
		ForceAttemptHTTP2: c.client != "go", MaxConnsPerHost: 1,
	}}
	defer client.CloseIdleConnections()
	statuses, batchSize := make([]string, c.requestCount), cmp.Or(map[string]int{"go-h2-parallel": 5}[c.client], 1)
	var batch sync.WaitGroup
	for n := 1; n <= c.requestCount; n++ {
		request, err := http.NewRequest(http.MethodGet, fmt.Sprint(siteURL, "/item/", n), nil)
		if c.postInterval > 0 && n%c.postInterval == 0 {
			request, err = http.NewRequest(http.MethodPost, fmt.Sprint(siteURL, "/order/", n), strings.NewReader(fmt.Sprint("item=", n)))
		}
		s.expectNoError(err)
		batch.Go(func() {
			statuses[n-1] = "error"
			if response, err := harness.SendRequest(client, request); err == nil {
				statuses[n-1] = strconv.Itoa(response.Status)
			}
		})
		if n%batchSize == 0 {
			batch.Wait()
		}
		if c.reconnectInterval > 0 && n%c.reconnectInterval == 0 {
			client.CloseIdleConnections()
		}
	}
	batch.Wait()
	return statuses
}
