package sim

import (
	"net/http"
	"strings"
	"time"
)

// A site is one host, with its counts of each address.
type site struct {
	*OriginConfig
	host         string
	waf          *waf
	clients      map[*Exit]*clientState
	rateCounters map[int]*rateCounter
	overall      tokenBucket
	isRequested  bool
	// maxBannedCount is the most rate counters that were under a ban at one time.
	maxBannedCount int
}

type clientState struct {
	servedCount, openCount int
	rate                   tokenBucket
}

func newSite(config *OriginConfig, host string, g *waf) *site {
	return &site{OriginConfig: config, host: host, waf: g, clients: map[*Exit]*clientState{}, rateCounters: map[int]*rateCounter{}}
}

func (s *site) clientState(via *Exit) *clientState {
	v := s.clients[via]
	if v == nil {
		v = &clientState{}
		s.clients[via] = v
	}
	return v
}

func (s *site) isDown(now float64) bool { return s.Outage.Recurs(s.OutagePeriod, now) }

// Hit is a request as it reaches a site.
type Hit struct {
	Host, Path string
	// Account counts from 1; 0 is none.
	Account int
}

// HasSite reports whether a host is one of the world's sites.
func (w *World) HasSite(host string) bool { return w.sites[host] != nil }

// ResetsConnection reports whether a site ends a connection from this exit at its first bytes.
func (w *World) ResetsConnection(host string, via *Exit, now float64) bool {
	s := w.sites[host]
	if s == nil || s.BanAs != Reset {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !s.waf.isBanned(via, now) {
		return false
	}
	w.counters.blocked++
	return true
}

// ServeHit returns a site's response to a hit. The driver delays it by its Latency, and then calls EndHit.
func (w *World) ServeHit(hit Hit, via *Exit, now float64) Response {
	w.mu.Lock()
	defer w.mu.Unlock()
	s := w.sites[hit.Host]
	s.clientState(via).openCount++
	w.counters.hits++
	if via.paid {
		w.counters.paid++
	}
	var a Response
	if s.SharedWAF && !s.Unmarked {
		a.setHeader("Server", s.Host)
	}
	w.buildResponse(&a, s, hit, via, now)
	a.Latency = w.drawLatency(s, hit.Path, via)
	return a
}

// EndHit ends a hit.
func (w *World) EndHit(hit Hit, via *Exit) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sites[hit.Host].clientState(via).openCount--
}

func (w *World) buildResponse(a *Response, s *site, hit Hit, via *Exit, now float64) {
	v, account := s.clientState(via), w.trackAccount(hit.Account, s, via, now)
	guarded := s.SearchShare == 0 || strings.HasPrefix(hit.Path, searchPath)
	switch {
	case s.isDown(now):
		w.counters.undeliverableHits++
		a.setText(http.StatusServiceUnavailable, "down")
	case strings.HasPrefix(hit.Path, privatePath) || w.isFlagged(hit.Account):
		w.counters.undeliverableHits++
		a.setText(http.StatusForbidden, "forbidden")
	case guarded && (s.waf.checkHit(via, now, w.rng) || !w.checkQuota(a, s, via, now)):
		w.counters.blocked++
		s.buildBlock(a, hit.Path, w.rng)
	case s.Parallel > 0 && v.openCount > s.Parallel:
		w.counters.blocked++
		a.setText(http.StatusServiceUnavailable, "too many at once")
	case !v.rate.takeToken(s.PerExit, now) || !s.overall.takeToken(s.Overall, now):
		w.counters.blocked++
		a.setThrottled("slow down")
	case s.Noise > 0 && w.rng.Float64() < s.Noise && account.allowsSpuriousError():
		account.buildSpuriousError(a)
	default:
		account.countPage()
		v.servedCount++
		s.buildPage(a, hit.Path)
	}
}

func (w *World) drawLatency(s *site, path string, via *Exit) time.Duration {
	ms := float64(s.LatencyMS) * drawFactor(s.Spread, w.rng)
	if via.Fault == Slow {
		ms += float64(w.rng.IntN(w.Exits.SlowMS + 1))
	}
	if s.Heavy > 0 && float64(hashString(path)) < s.Heavy*(1<<32) {
		ms += float64(s.HeavyMS)
	}
	return via.Latency + fromMilliseconds(ms)
}

// tokenBucket is a token bucket that starts full and holds one second's tokens, two at least.
type tokenBucket struct{ used, at float64 }

func (b *tokenBucket) takeToken(rate, now float64) bool {
	if rate == 0 {
		return true
	}
	b.used, b.at = max(0, b.used-(now-b.at)*rate), now
	if b.used+1 > max(rate, 2) {
		return false
	}
	b.used++
	return true
}
