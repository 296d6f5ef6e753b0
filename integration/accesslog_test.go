package integration_test

import (
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

type accessLine struct {
	Status, Size int
	BytesRead    int `json:"bytes_read"`
	Request      struct{ Method, Host, URI string }
	Exitvane     struct{ Exit, Verdict, Session string }
}

// waitForAccessLog waits until a log in the server's directory has n lines.
func waitForAccessLog(t *testing.T, c *harness.Caddy, file string, n int) (lines []accessLine, text string) {
	t.Helper()
	harness.WaitUntil(t, fmt.Sprint(n, " lines in ", file), func() bool {
		content, _ := os.ReadFile(filepath.Join(c.Dir, file))
		text = string(content)
		return strings.Count(text, "\n") >= n
	})
	for row := range strings.Lines(text) {
		var line accessLine
		if err := json.Unmarshal([]byte(row), &line); err != nil {
			t.Fatal(err)
		}
		lines = append(lines, line)
	}
	return lines, text
}

// newInspectingClient trusts the CA of the server's inspected tunnels.
func newInspectingClient(c *harness.Caddy, login string) *http.Client {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM([]byte(c.Get(login, "http://exitvane.internal/ca.pem").Body))
	return c.NewClient(login, roots)
}

func TestEachInspectedRequestGetsItsLineInTheLogInForce(t *testing.T) {
	t.Parallel()
	w, c := mocknettest.New(t), harness.New(t)
	w.AddSite("shop.test", http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		mocknet.HTML(http.StatusOK, "a page").ServeHTTP(response, r)
	}))
	w.AddSite("quiet.test", nil)
	handler := fmt.Sprintf("exitvane {\nexits %s\ntrust %s\ninspect\n}", mocknettest.WriteListFile(t, w.StartExits(2)...), mocknettest.WriteCAFile(t, w))
	config := func(file string) string {
		return fmt.Sprintf(":{$PORT} {\nbind 127.0.0.1\nlog {\noutput file %s\n}\n@quiet not host shop.test\nlog_skip @quiet\n%s\n}\n", file, handler)
	}
	c.Start(config("first.log"))
	client := newInspectingClient(c, "session-cart")
	send := func(method, target, body string) harness.Response {
		request, _ := http.NewRequest(method, target, strings.NewReader(body))
		request.Header.Set("Authorization", "Bearer s3cret")
		request.Header.Set("Referer", "https://shop.test/?key=s3cret")
		response, err := harness.SendRequest(client, request)
		if err != nil {
			t.Fatal(err)
		}
		return response
	}
	send("GET", "https://quiet.test/", "")
	exit := send("GET", "https://shop.test/items?key=s3cret", "").Header.Get("Exitvane-Exit")
	send("POST", "https://shop.test/cart", "one")

	// Go's client closes a connection whose upload it is slow to confirm, which adds the tunnel's line.
	var lines []accessLine
	var text string
	harness.WaitUntil(t, "two requests in the log", func() bool {
		lines, text = waitForAccessLog(t, c, "first.log", 2)
		lines = slices.DeleteFunc(lines, func(line accessLine) bool { return line.Request.Method == http.MethodConnect })
		return len(lines) >= 2
	})
	expected := fmt.Sprintf("[{200 6 0 {GET shop.test /items?key=*} {%[1]s good cart}} {200 6 3 {POST shop.test /cart} {%[1]s good cart}}]", exit)
	if fmt.Sprint(lines) != expected || strings.Contains(text, "s3cret") {
		t.Errorf("the log has %v, expected %s, in:\n%s", lines, expected, text)
	}

	if err := c.Reload(config("second.log")); err != nil {
		t.Fatal(err)
	}
	send("GET", "https://shop.test/later", "")
	if lines, _ := waitForAccessLog(t, c, "second.log", 1); lines[0].Request.URI != "/later" {
		t.Errorf("after a reload the new log has %v", lines)
	}
}

func TestAccessLogKeepsTheTrailerOfAnInspectedRequest(t *testing.T) {
	t.Parallel()
	w := mocknettest.New(t)
	w.AddSite("shop.test", http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		fmt.Fprint(response, string(body), " ", r.Trailer.Get("Sum"))
	}))
	c := harness.Start(t, fmt.Sprintf(":{$PORT} {\nbind 127.0.0.1\nlog\nexitvane {\nexit %s\ntrust %s\ninspect\n}\n}\n", w.StartExits(1)[0].URL(), mocknettest.WriteCAFile(t, w)))
	request, _ := http.NewRequest(http.MethodPost, "https://shop.test/", io.NopCloser(strings.NewReader("body")))
	request.Trailer = http.Header{"Sum": {"7"}}
	if response, err := harness.SendRequest(newInspectingClient(c, ""), request); err != nil || response.Body != "body 7" {
		t.Errorf("the origin received %q, expected the body and its trailer; error: %v", response.Body, err)
	}
}
