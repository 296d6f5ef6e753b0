package harness

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// Response is a response that has been read to its end.
type Response struct {
	Status int
	Header http.Header
	Body   string
}

// SendRequest sends a request and reads the response. It may be called from any goroutine.
func SendRequest(client *http.Client, request *http.Request) (Response, error) {
	response, err := client.Do(request)
	if err != nil {
		return Response{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return Response{response.StatusCode, response.Header, string(body)}, err
}

// Get is Do for a GET.
func Get(client *http.Client, target string) (Response, error) {
	request, err := http.NewRequest(http.MethodGet, target, nil)
	if err != nil {
		return Response{}, err
	}
	return SendRequest(client, request)
}

// NewClient goes through the proxy at Addr, and follows no redirect. login is
// "USER", "USER:PASSWORD" or empty. roots may be nil.
func (c *Caddy) NewClient(login string, roots *x509.CertPool) *http.Client {
	proxy := &url.URL{Scheme: "http", Host: c.Addr}
	if login != "" {
		user, password, _ := strings.Cut(login, ":")
		proxy.User = url.UserPassword(user, password)
	}
	transport := &http.Transport{Proxy: http.ProxyURL(proxy), TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 64}
	c.t.Cleanup(transport.CloseIdleConnections)
	return &http.Client{
		Transport: transport, Timeout: Timeout,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

// Get fetches a URL through the proxy on a new connection, and fails the test if no response comes.
func (c *Caddy) Get(login, target string) Response {
	c.t.Helper()
	client := c.NewClient(login, nil)
	defer client.CloseIdleConnections()
	response, err := Get(client, target)
	c.mustSucceed(err)
	return response
}

// OpenTunnel asks the proxy for a tunnel to host:port. The connection is of use
// if the status is 200, and only for protocols in which the client speaks first.
func (c *Caddy) OpenTunnel(target string) (net.Conn, Response) {
	c.t.Helper()
	conn, err := net.Dial("tcp", c.Addr)
	c.mustSucceed(err)
	c.t.Cleanup(func() { conn.Close() })
	c.mustSucceed(conn.SetDeadline(time.Now().Add(4 * Timeout)))
	_, err = fmt.Fprintf(conn, "CONNECT %[1]s HTTP/1.1\r\nHost: %[1]s\r\n\r\n", target)
	c.mustSucceed(err)
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
	c.mustSucceed(err)
	return conn, Response{Status: response.StatusCode, Header: response.Header}
}

// Direct uses no proxy and keeps no connection, as each reload replaces the admin server.
var Direct = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}, Timeout: Timeout}

// CallAdmin calls the admin endpoint, with a path such as /exitvane/status and a body of JSON or "".
func (c *Caddy) CallAdmin(method, path, body string) Response {
	c.t.Helper()
	return c.callAdmin(method, path, "application/json", body)
}

// GetAdminJSON decodes the response to a GET of the admin endpoint, which must be a 200.
func (c *Caddy) GetAdminJSON(path string, into any) {
	c.t.Helper()
	response := c.CallAdmin(http.MethodGet, path, "")
	if response.Status != http.StatusOK {
		c.t.Fatalf("GET %s: %d %s", path, response.Status, response.Body)
	}
	c.mustSucceed(json.Unmarshal([]byte(response.Body), into))
}

// Reload loads a Caddyfile or JSON config as `caddy reload --force` does. The error is Caddy's refusal.
func (c *Caddy) Reload(config string) error {
	c.t.Helper()
	kind := "text/caddyfile"
	if isJSON(config) {
		kind = "application/json"
	}
	// Caddy sends the adapter's warnings with a 200 before it knows whether the config loads.
	if response := c.callAdmin(http.MethodPost, "/load", kind, config); response.Status != http.StatusOK || strings.Contains(response.Body, `{"error":`) {
		return fmt.Errorf("reload refused: %s", response.Body)
	}
	c.writeConfig("", config)
	return nil
}

// Caddy replaces its admin server after each change of config, and the old one
// drops unread what reaches it. Any other dropped call is a fault.
const (
	// adminOverlap is how long after a change the old server may still be listening.
	adminOverlap = 3 * time.Second
	adminTries   = 3
)

func (c *Caddy) callAdmin(method, path, kind, body string) Response {
	c.t.Helper()
	justReloaded := time.Since(time.Unix(0, c.reloaded.Load())) < adminOverlap
	for try := 1; ; try++ {
		request, err := http.NewRequest(method, "http://"+c.AdminAddr+path, strings.NewReader(body))
		c.mustSucceed(err)
		request.Header.Set("Content-Type", kind)
		request.Header.Set("Cache-Control", "must-revalidate")
		response, err := SendRequest(Direct, request)
		if err != nil && justReloaded && try < adminTries {
			continue
		}
		c.mustSucceed(err)
		if method != http.MethodGet && !strings.HasPrefix(path, "/exitvane/") {
			c.reloaded.Store(time.Now().UnixNano())
		}
		return response
	}
}
