package sim

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"
)

const (
	itemPath    = "/item/"
	searchPath  = "/search/"
	privatePath = "/private/"
	missingPath = "/item/gone-"
	movedPath   = "/item/old-"
)

const (
	pageHead, pageTail, filler = "<html><body>", "</body></html>", "<p>Some more words.</p>\n"

	challengePage = `<!DOCTYPE html><html><head><title>Just a moment...</title></head><body>
<script>window._cf_chl_opt={cType:'managed'};</script>
<noscript>Enable JavaScript and cookies to continue</noscript></body></html>`

	missingBytes = 700
	// blockJitter is how many sizes a site's blocks come in.
	blockJitter = 8
)

// ContentType is that of every response.
const ContentType = "text/html"

// Response is what a site sends. Its body is only made when it is asked for.
type Response struct {
	Status int
	// Header is nil if there is none but ContentType.
	Header http.Header
	// Latency is the time from the request to the response.
	Latency time.Duration

	text string
	// padTo is set for a whole HTML page, and is its minimum size.
	padTo int
}

// Size is the length of the body.
func (a *Response) Size() int {
	if a.padTo == 0 {
		return len(a.text)
	}
	return max(a.padTo, len(pageHead)+len(a.text)+len(pageTail))
}

// Body makes the body.
func (a *Response) Body() string {
	if a.padTo == 0 {
		return a.text
	}
	room := a.Size() - len(pageHead) - len(a.text) - len(pageTail)
	return pageHead + a.text + strings.Repeat(filler, room/len(filler)) + strings.Repeat(" ", room%len(filler)) + pageTail
}

// ServeHTTP sends the response, after its Latency.
func (a *Response) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	time.Sleep(a.Latency)
	w.Header().Set("Content-Type", ContentType)
	maps.Copy(w.Header(), a.Header)
	w.WriteHeader(a.Status)
	_, _ = io.WriteString(w, a.Body())
}

// IsChallenge reports whether the response is a challenge page with a vendor's marks.
func (a *Response) IsChallenge() bool { return a.text == challengePage }

// NewResponse makes a Response of what a client has read from a socket.
func NewResponse(status int, header http.Header, body string) *Response {
	return &Response{Status: status, Header: header, text: body}
}

// equals compares what a client would: the status, a redirect's target and the body.
func (a *Response) equals(b *Response) bool {
	if a.Status != b.Status || a.Header.Get("Location") != b.Header.Get("Location") {
		return false
	}
	return a.text == b.text && a.padTo == b.padTo || a.Size() == b.Size() && a.Body() == b.Body()
}

func (a *Response) setHeader(name, value string) {
	if a.Header == nil {
		a.Header = http.Header{}
	}
	a.Header.Set(name, value)
}

func (a *Response) setText(status int, text string) { a.Status, a.text = status, text }

func (a *Response) setHTML(status int, text string, size int) {
	a.Status, a.text, a.padTo = status, text, max(size, 1)
}

func (a *Response) setRedirect(target string) {
	a.Status = http.StatusFound
	a.setHeader("Location", target)
}

func (a *Response) setThrottled(text string) {
	a.setText(http.StatusTooManyRequests, text)
	a.setHeader("Retry-After", "1")
}

// buildPage is the true response for a path.
func (p *OriginConfig) buildPage(a *Response, path string) {
	switch lower, upper := p.PageBytes[0], p.PageBytes[1]; {
	case strings.HasPrefix(path, missingPath):
		a.setHTML(http.StatusNotFound, "no such page", missingBytes)
	case strings.HasPrefix(path, movedPath):
		a.setRedirect("/")
	case lower == upper:
		a.setHTML(http.StatusOK, "page "+path, lower)
	default:
		a.setHTML(http.StatusOK, "page "+path, lower+int(hashString(path))%(upper-lower+1))
	}
}

// buildBlock returns what a banned exit gets.
func (p *OriginConfig) buildBlock(a *Response, path string, rng *rand.Rand) {
	size := p.BlockBytes + rng.IntN(blockJitter)
	switch p.BanAs {
	case Challenge:
		a.setText(http.StatusOK, challengePage)
	case Decoy:
		a.setHTML(http.StatusOK, fmt.Sprintf("Please come back later. Reference %08x", rng.Uint32()), size)
	case Redirect:
		a.setRedirect("/hold?next=" + url.QueryEscape(path))
	default:
		status, _ := strconv.Atoi(string(p.BanAs))
		a.setHTML(cmp.Or(status, http.StatusForbidden), "forbidden", size)
	}
	if p.BanRetryAfter > 0 {
		a.setHeader("Retry-After", strconv.Itoa(p.BanRetryAfter))
	}
}
