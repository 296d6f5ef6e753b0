package upstream

import (
	"cmp"
	"context"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
)

// MaxFetch is how much of a body Fetch reads.
const MaxFetch = 64 << 10

// Page is the origin's response to a fetch.
type Page struct {
	h1.Response
	// Body is cut at the fetch's limit.
	Body []byte
	// Latency runs from the dial to the start of the response.
	Latency time.Duration
}

// Fetch gets an http or https URL through x, on a connection of its own, within the context's
// deadline. It follows no redirect. Its error is an *Error, also if the response was the exit's own.
func (d Dialer) Fetch(ctx context.Context, x *exit.Exit, rawURL string) (*Page, error) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, &Error{Kind: outcome.Abandoned, Detail: "the URL must begin with http:// or https:// and name a host"}
	}
	route := Route{Exit: x, TLS: u.Scheme == "https", Roots: d.Roots}
	route.Target = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), DefaultPort(route.TLS)))
	var fields h1.Header
	if password, _ := u.User.Password(); u.User != nil {
		fields.Add("Authorization", h1.FormatBasicAuth(u.User.Username(), password))
	}
	began := time.Now()
	c, err := Dial(ctx, route, d.Deadline)
	if err != nil {
		return nil, err
	}
	defer c.Close()
	dialTime := time.Since(began)
	page, err := c.FetchPage(ctx, u.Host, u.RequestURI(), fields, MaxFetch)
	if err != nil {
		return nil, err
	}
	page.Latency += dialTime
	return page, nil
}

// FetchPage sends a GET of the proxy's own, with further fields, and reads up to maxSize bytes of the body.
// It aborts c when ctx ends. Its error is an *Error; if only the body failed, it comes with the page.
func (c *Conn) FetchPage(ctx context.Context, host, path string, fields h1.Header, maxSize int64) (*Page, error) {
	defer context.AfterFunc(ctx, c.Abort)()
	began, header := time.Now(), append(h1.Header{{Name: "User-Agent", Value: "exitvane"}, {Name: "Accept", Value: "*/*"}}, fields...)
	var response *h1.Response
	err := c.Send(h1.Request{Method: http.MethodGet, Host: host, Target: path, Header: header})
	if err == nil {
		response, err = c.Receive(time.Time{})
	}
	if err != nil && ctx.Err() != nil {
		err = c.wrapExchangeError("waiting for the response", ctx.Err())
	}
	if err != nil {
		return nil, err
	}
	if exitErr := c.FindExitError(response); exitErr != nil {
		return nil, exitErr
	}
	page := &Page{Response: *response, Latency: time.Since(began)}
	if page.Body, err = io.ReadAll(io.LimitReader(bodyReader{c}, maxSize)); err != nil {
		return page, c.wrapExchangeError("reading the response", cmp.Or(ctx.Err(), err))
	}
	return page, nil
}

type bodyReader struct{ conn *Conn }

func (r bodyReader) Read(p []byte) (int, error) { return r.conn.ReadBody(p, time.Time{}) }

// DefaultPort is the port of an https or an http URL that names none.
func DefaultPort(secure bool) string {
	if secure {
		return "443"
	}
	return "80"
}
