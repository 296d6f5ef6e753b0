// Package cost_test tests the cache, asset rules and prices in a real Caddy process.
package cost_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"path"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

func TestMain(m *testing.M) { harness.Main(m) }

var contentTypes = map[string]string{
	".png": "image/png", ".js": "text/javascript", ".css": "text/css", ".woff2": "font/woff2", ".mp4": "video/mp4", "": "text/html",
}

// generateBody returns the body of the resource at urlPath: size bytes that differ between paths.
func generateBody(urlPath string, size int64) io.Reader {
	var seed [32]byte
	copy(seed[:], urlPath)
	return io.LimitReader(rand.NewChaCha8(seed), size)
}

// serveCacheable serves any path as fresh for an hour, with the size that the query gives.
func serveCacheable(w http.ResponseWriter, r *http.Request) {
	size, _ := strconv.ParseInt(r.URL.Query().Get("size"), 10, 64)
	w.Header().Set("Content-Type", contentTypes[path.Ext(r.URL.Path)])
	w.Header().Set("Content-Length", strconv.FormatInt(size, 10))
	w.Header().Set("Cache-Control", "max-age=3600")
	_, _ = io.Copy(w, generateBody(r.URL.Path, size))
}

// fixture is a proxy whose exits lead to shop.test.
type fixture struct {
	*harness.Caddy
	t     testing.TB
	world *mocknet.World
	site  *mocknet.Site
	// exitBytes counts the traffic of the exits from listCountedExits, in both directions.
	exitBytes atomic.Int64
}

func newFixture(t testing.TB, site http.HandlerFunc) *fixture {
	f := &fixture{Caddy: harness.New(t), t: t, world: mocknettest.New(t)}
	f.site = f.world.AddSite("shop.test", site)
	return f
}

// listExits returns the Caddyfile line for a list of exits, without its line end.
func (f *fixture) listExits(exits ...*mocknet.Exit) string {
	return "exits " + mocknettest.WriteListFile(f.t, exits...)
}

// formatConfig returns a Caddyfile with four exits, inspection, and further lines of the handler.
func (f *fixture) formatConfig(handlerLines string) string {
	return harness.FormatSite("", fmt.Sprintf("%s\nprice 4/GB\ninspect\ntrust %s\n%s", f.listCountedExits(4), mocknettest.WriteCAFile(f.t, f.world), handlerLines))
}

type countingWriter struct {
	io.Writer
	count *atomic.Int64
}

func (w countingWriter) Write(data []byte) (int, error) {
	w.count.Add(int64(len(data)))
	return w.Writer.Write(data)
}

// listCountedExits starts exits behind relays that count bytes as a provider would.
func (f *fixture) listCountedExits(count int) (lines string) {
	relay := func(destination, source net.Conn) {
		defer destination.Close()
		_, _ = io.Copy(countingWriter{destination, &f.exitBytes}, source)
	}
	for _, exit := range f.world.StartExits(count) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		f.expectNoError(err)
		f.t.Cleanup(func() { listener.Close() })
		lines += "exit http://" + listener.Addr().String() + "\n"
		go func() {
			for downstream, err := listener.Accept(); err == nil; downstream, err = listener.Accept() {
				if upstream, err := net.Dial("tcp", exit.Addr()); err == nil {
					go relay(upstream, downstream)
					go relay(downstream, upstream)
				}
			}
		}()
	}
	return lines
}

func (f *fixture) expectNoError(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

// newClient speaks HTTP/2 through inspected tunnels. login is "USER:PASSWORD" or empty.
func (f *fixture) newClient(login string) *http.Client {
	roots := f.world.Roots()
	roots.AppendCertsFromPEM([]byte(f.Get(login, "http://exitvane.internal/ca.pem").Body))
	client := f.NewClient(login, roots)
	client.Transport.(*http.Transport).ForceAttemptHTTP2 = true
	return client
}

// expectCacheStatus fetches a URL of serveCacheable, and checks its body and the beginning of its Cache-Status parameters.
func (f *fixture) expectCacheStatus(client *http.Client, url, expected string) http.Header {
	f.t.Helper()
	response, body := mocknettest.Get(f.t, client, url)
	size, _ := strconv.ParseInt(response.Request.URL.Query().Get("size"), 10, 64)
	expectedBody, _ := io.ReadAll(generateBody(response.Request.URL.Path, size))
	if status := response.Header.Get("Cache-Status"); !strings.HasPrefix(status, "exitvane; "+expected) || body != string(expectedBody) {
		f.t.Errorf("%s: status %d, Cache-Status %q and %d bytes; expected %q and the resource's body", url, response.StatusCode, status, len(body), expected)
	}
	return response.Header
}

func (f *fixture) getCacheStatus() (status cache.Status) {
	f.GetAdminJSON("/exitvane/cache", &status)
	return status
}

type usageRow struct {
	api.Usage
	Name            string  `json:"name"`
	CostPerThousand float64 `json:"cost_per_thousand_delivered"`
}

func (f *fixture) getUsage(by string) map[string]usageRow {
	var page struct{ Items []usageRow }
	f.GetAdminJSON("/exitvane/reports/usage?by="+by, &page)
	rows := map[string]usageRow{}
	for _, row := range page.Items {
		rows[row.Name] = row
	}
	return rows
}

func (f *fixture) expectAdmin(method, route string, status int, text string) {
	f.t.Helper()
	if response := f.CallAdmin(method, route, ""); response.Status != status || !strings.Contains(response.Body, text) {
		f.t.Errorf("%s %s: %d %.600s; expected %d with %q", method, route, response.Status, response.Body, status, text)
	}
}
