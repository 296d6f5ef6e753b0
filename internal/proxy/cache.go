package proxy

import (
	"encoding/hex"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/asset"
	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/upstream"
)

// serveWithCache applies the asset rules, and then serves a request from the cache or forwards it.
func (a *admission) serveWithCache(w h1.ResponseWriter, r *h1.Request) {
	var assetType asset.Type
	if r.Method == http.MethodGet || r.Method == http.MethodHead {
		assetType = asset.ClassifyRequest(r.Header.Get("Sec-Fetch-Dest"), a.target.path)
	}
	config, store := &a.proxy.config, a.proxy.findCache()
	if store == nil && assetType == "" {
		a.forwardRequest(w, r, nil)
		return
	}
	a.describeOrigin()
	a.target.assetRule = a.settings.Assets[assetType]
	routed := a.newEngineRequest()
	if a.target.assetRule.Deny {
		config.Engine.RecordSaving(routed.Pool, routed.Origin, routed.User, api.Usage{AssetsDenied: 1})
		denyAsset(w, assetType)
		return
	}
	request := cache.Request{
		Request: r, URL: a.target.hashURL(), Origin: routed.Origin, AssetType: assetType, StoreAll: config.Cache.StoreAll,
		MaxWait: routed.Policy.RequestTimeout / 2, WriteTimeout: routed.Policy.IdleTimeout,
		// A pool can stand for a location, as a country does. Under other block rules a stored response may be a block.
		Partition: cache.HashParts(routed.User, routed.Country, routed.Pool, a.settings.blockRulesID),
	}
	// The copy keeps a on the stack for the requests that bypass the cache.
	if backend := new(*a); store != nil {
		store.Serve(w, request, backend)
	} else {
		config.CacheManager.Estimator.Forward(w, request, backend)
	}
}

// findCache returns nil if this handler has no cache.
func (p *Proxy) findCache() *cache.Cache {
	if p.config.Cache.MaxSize == 0 {
		return nil
	}
	return p.config.CacheManager.Cache()
}

func denyAsset(w h1.ResponseWriter, assetType asset.Type) {
	w.WriteHead(&h1.Response{Status: http.StatusNoContent, Header: h1.Header{
		{Name: "Date", Value: time.Now().UTC().Format(http.TimeFormat)},
		{Name: "Cache-Control", Value: "no-store"},
		{Name: "Proxy-Status", Value: `exitvane; error=proxy_internal_response; details="assets deny ` + string(assetType) + `"`},
		{Name: "Exitvane-Attempts", Value: "0"},
	}})
	_ = w.Finish(nil)
}

// hashURL covers the Host and the server name where they differ from the host that is dialled.
func (t target) hashURL() cache.Digest {
	var authority, serverName string
	if t.fronted {
		authority = strings.ToLower(t.authority)
	}
	if t.serverName != t.host {
		serverName = t.serverName
	}
	return cache.HashParts(upstream.DefaultPort(t.secure), t.host, strconv.Itoa(int(t.port)), authority, serverName, t.path)
}

// encodeAttemptID returns the id of a response through exitID, which is empty for a cache hit.
func (a *admission) encodeAttemptID(exitID exit.ID) string {
	ref := attemptRef{exit: exitID, host: a.target.host, session: a.client.Session}
	if a.proxy.findCache() != nil && a.target.path != "" {
		digest := a.target.hashURL()
		ref.cacheKey = hex.EncodeToString(digest[:])
	}
	return a.proxy.shared.ids.encodeID(a.client.User, ref)
}

// Forward implements cache.Backend, as do the next three methods.
func (a admission) Forward(w h1.ResponseWriter, r *h1.Request, fetch *cache.Fetch) {
	if fetch.IsBackground {
		a.served = nil
	}
	a.forwardRequest(w, r, fetch)
}

// AddHitHeaders gives a hit an attempt id without an exit, so that feedback can purge it.
func (a *admission) AddHitHeaders(header *h1.Header) {
	header.Add("Exitvane-Attempts", "0")
	header.Add("Exitvane-Attempt-Id", a.encodeAttemptID(""))
	if a.client.Session != "" {
		header.Add("Exitvane-Action", string(api.Keep))
	}
}

// RecordHit values the saving at the price of the original fetch.
func (a *admission) RecordHit(source cache.Source, savedBytes int64) {
	saving := api.Usage{CacheHits: 1, BytesSaved: uint64(savedBytes), CostSaved: source.PricePerGB * float64(savedBytes) / humanize.GByte}
	a.proxy.config.Engine.RecordSaving(source.Pool, a.originName(), a.client.User, saving)
}

// ResolveReference hashes the URL that reference leads to from the request's.
func (a *admission) ResolveReference(reference *url.URL) (digest cache.Digest, isSameOrigin bool) {
	t, scheme := a.target, "http://"
	if t.secure {
		scheme = "https://"
	}
	base, err := url.Parse(scheme + t.authority + t.path)
	if err != nil {
		return digest, false
	}
	resolved := base.ResolveReference(reference)
	t.path = resolved.RequestURI()
	return t.hashURL(), resolved.Scheme == base.Scheme && strings.EqualFold(resolved.Host, base.Host)
}

// http2HeadOverhead approximates the frames and HPACK-indexed fields of one request and its response.
const http2HeadOverhead = 100

// describeFetch tells the cache about the attempt whose response is about to be sent. a is nil for an error of the proxy's.
func (f *forwardedRequest) describeFetch(fetch *cache.Fetch, a *upstreamAttempt) {
	if fetch == nil {
		return
	}
	if fetch.IsProxyError = a == nil; fetch.IsProxyError {
		return
	}
	head := a.response.Response
	fetch.Origin, fetch.Exit = f.Origin, string(a.lease.ExitID())
	fetch.Pool, fetch.PricePerGB = a.lease.Pricing()
	fetch.IsFailure = a.next.Withheld || a.outcome.Blocked || a.outcome.Verdict(f.Policy).IsFailure()
	if a.conn.IsHTTP2() {
		fetch.Overhead = int64(len(f.request.Target) + http2HeadOverhead)
		return
	}
	fetch.IsCloseDelimited = head.HasBody(f.request.Method) && !head.Header.Has("Content-Length") && !head.Header.HasToken("Transfer-Encoding", "chunked")
	fetch.Overhead = int64(len("GET  HTTP/1.1\r\n\r\nHTTP/1.1 200 OK\r\n\r\n") + len(f.request.Target))
	for _, header := range []h1.Header{f.request.Header, head.Header} {
		for _, field := range header {
			fetch.Overhead += int64(len(field.Name) + len(": \r\n") + len(field.Value))
		}
	}
}

// purgeBlock removes from the cache a response that a client reports as a failure, by its attempt and by its URL.
func (a *admission) purgeBlock(ref attemptRef) {
	if key, _ := hex.DecodeString(ref.cacheKey); len(key) > 0 {
		a.proxy.config.CacheManager.Cache().PurgeBlock(cache.Digest(key))
	}
	if a.target.path != "" {
		a.proxy.config.CacheManager.Cache().PurgeBlock(a.target.hashURL())
	}
}
