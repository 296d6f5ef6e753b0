//go:build linux

package main

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/sim"
)

const feedbackURL = "http://exitvane.internal/feedback"

// sendTraffic runs the world's clients against the proxy at addr.
func sendTraffic(world *sim.World, clock *clock, addr string) {
	world.SetStartTime(clock.markStart())
	var clients sync.WaitGroup
	for number := range max(world.WorkerCount(), 1) {
		c := newClient(world, clock, addr, number)
		clients.Go(func() {
			defer c.http.CloseIdleConnections()
			defer c.reports.CloseIdleConnections()
			if world.WorkerCount() == 0 {
				c.sendOpenLoop()
			} else {
				c.sendClosedLoop()
			}
		})
	}
	clients.Wait()
}

// A client is one of the scenario's workers, or the source of all its open traffic.
type client struct {
	world  *sim.World
	clock  *clock
	number int
	// reports has connections of its own, which outlive the tunnels.
	http, reports *http.Client
	// attempts holds the id of the last tunnel to each host:port.
	attempts sync.Map
}

// newClient opens a connection per request, unless the scenario keeps them alive,
// so that a proxy which only picks an exit per connection is at no disadvantage.
func newClient(world *sim.World, clock *clock, addr string, number int) *client {
	c := &client{world: world, clock: clock, number: number}
	proxy := &url.URL{Scheme: "http", Host: addr}
	c.reports = &http.Client{Timeout: world.Timeout(), Transport: &http.Transport{Proxy: http.ProxyURL(&url.URL{Scheme: "http", Host: addr})}}
	if session := world.GetSessionName(number); session != "" {
		proxy.User = url.UserPassword(cmp.Or(os.Getenv("ARENA_SESSION_PREFIX"), "session-")+session, "x")
	} else if slot := world.GetSlotName(number); slot != "" {
		proxy.User = url.UserPassword("slot-"+slot, "x")
	}
	stay := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	c.http = &http.Client{Timeout: world.Timeout(), CheckRedirect: stay, Transport: &http.Transport{
		Proxy:             http.ProxyURL(proxy),
		TLSClientConfig:   &tls.Config{InsecureSkipVerify: true, CurvePreferences: []tls.CurveID{tls.X25519}},
		DisableKeepAlives: !world.KeepAlive,
		OnProxyConnectResponse: func(_ context.Context, _ *url.URL, connect *http.Request, reply *http.Response) error {
			c.attempts.Store(connect.Host, reply.Header.Get("Exitvane-Attempt-Id"))
			return nil
		},
	}}
	return c
}

func (c *client) sleepUntil(at float64) { time.Sleep(sim.Duration(at - c.clock.getSeconds())) }

func (c *client) sendOpenLoop() {
	var fetches sync.WaitGroup
	defer fetches.Wait()
	for n := 0; ; n++ {
		at, ok := c.world.GetArrivalTime(n)
		if !ok {
			return
		}
		c.sleepUntil(at)
		r := c.world.NextRequest(c.number)
		fetches.Go(func() { c.fetchPage(r) })
	}
}

func (c *client) sendClosedLoop() {
	at, _ := c.world.GetArrivalTime(c.number)
	c.sleepUntil(at)
	for c.clock.getSeconds() < c.world.Seconds {
		delivered := c.fetchPage(c.world.NextRequest(c.number))
		time.Sleep(c.world.GetThinkTime(delivered))
	}
}

func (c *client) fetchPage(r sim.Request) (delivered bool) {
	target, method := "http://"+r.Host+r.Path, http.MethodGet
	if c.world.HTTPS {
		target = "https://" + r.Host + r.Path
	}
	if r.Post {
		method = http.MethodPost
	}
	request, _ := http.NewRequest(method, target, nil) // The world makes only valid URLs.
	if r.Account > 0 {
		request.Header.Set(accountHeader, strconv.Itoa(r.Account))
	}
	sent := c.clock.getSeconds()
	var actual *sim.Response
	if response, err := c.http.Do(request); err == nil {
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		actual = sim.NewResponse(response.StatusCode, response.Header, string(body))
	}
	delivered = c.world.RecordResponse(r, actual, sent, c.clock.getSeconds())
	if report, sends := c.world.BuildReport(r, actual); sends {
		c.sendFeedback(feedback{URL: target, Status: actual.Status, Blocked: report.Blocked, RetryAfter: actual.Header.Get("Retry-After")}, r.Host)
		if report.Refused {
			c.http.CloseIdleConnections()
		}
	}
	return delivered
}

type feedback struct {
	Attempt    string `json:"attempt,omitempty"`
	Slot       string `json:"slot,omitempty"`
	Session    string `json:"session,omitempty"`
	URL        string `json:"url"`
	Status     int    `json:"status"`
	Blocked    bool   `json:"blocked,omitempty"`
	RetryAfter string `json:"retry_after,omitempty"`
}

// sendFeedback sends feedback. A proxy that takes none shows that in its metrics.
func (c *client) sendFeedback(f feedback, host string) {
	f.Session, f.Slot = c.world.GetSessionName(c.number), c.world.GetSlotName(c.number)
	if id, ok := c.attempts.Load(host + ":443"); ok && f.Session == "" && f.Slot == "" {
		f.Attempt = id.(string)
	}
	body, _ := json.Marshal(f) // It holds nothing that JSON cannot.
	if response, err := c.reports.Post(feedbackURL, "application/json", bytes.NewReader(body)); err == nil {
		_, _ = io.Copy(io.Discard, response.Body)
		response.Body.Close()
	}
}
