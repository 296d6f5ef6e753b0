//go:build linux

package main

import (
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/exitvane/exitvane/internal/sim"
)

// accountHeader tells a site which account asks, as a cookie would.
const accountHeader = "X-Account"

// A clock returns the seconds since the first request, and 0 before it.
type clock struct{ start atomic.Pointer[time.Time] }

func (c *clock) markStart() time.Time {
	start := time.Now()
	c.start.Store(&start)
	return start
}

func (c *clock) getSeconds() float64 {
	if start := c.start.Load(); start != nil {
		return time.Since(*start).Seconds()
	}
	return 0
}

// sites is a world's sites on the wire.
type sites struct {
	world *sim.World
	clock *clock
}

func (s sites) resetsConnection(host string, via *sim.Exit) bool {
	return s.world.ResetsConnection(host, via, s.clock.getSeconds())
}

func (s sites) serveRequest(w http.ResponseWriter, r *http.Request, via *sim.Exit) {
	w.Header().Set("Content-Type", sim.ContentType)
	hit := sim.Hit{Host: getHostname(r.Host), Path: r.URL.Path}
	if !s.world.HasSite(hit.Host) {
		time.Sleep(via.Latency)
		writeEgressAddress(w, r, via)
		return
	}
	hit.Account, _ = strconv.Atoi(r.Header.Get(accountHeader))
	response := s.world.ServeHit(hit, via, s.clock.getSeconds())
	defer s.world.EndHit(hit, via)
	response.ServeHTTP(w, r)
}

// writeEgressAddress tells the exit's egress address, as "what is my address" services do.
func writeEgressAddress(w io.Writer, r *http.Request, via *sim.Exit) {
	text := via.Egress.String()
	if strings.HasSuffix(r.URL.Path, "/trace") {
		text = "ip=" + text + "\nloc=US\n"
	}
	_, _ = io.WriteString(w, text)
}
