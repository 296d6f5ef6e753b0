package integration_test

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/proxy"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// startSOCKS runs a proxy with SOCKS5 on its port. site has lines for the site block.
func startSOCKS(t *testing.T, exits []*mocknet.Exit, site, handler string) *harness.Caddy {
	return harness.Start(t, fmt.Sprintf(`{
	servers {
		listener_wrappers {
			exitvane_socks
		}
	}
}
:{$PORT} {
	bind 127.0.0.1
	%s
	exitvane {
		exits %q
		%s
	}
}
`, site, mocknettest.WriteListFile(t, exits...), handler))
}

// newSOCKSClient makes a new tunnel for each request. login is "USER:PASSWORD@" or empty.
func newSOCKSClient(w *mocknet.World, c *harness.Caddy, login string, alsoTrust ...[]byte) *http.Client {
	client := w.NewClient("socks5h://"+login+c.Addr, alsoTrust...)
	client.Transport.(*http.Transport).DisableKeepAlives = true
	client.Timeout = harness.Timeout
	return client
}

func TestCurlSpeaksSOCKS5AndHTTPToOnePort(t *testing.T) {
	program := need.FindProgram(t, "curl")
	w := mocknettest.New(t)
	w.AddSite("shop.test", nil)
	x := w.StartExits(1)
	c := startSOCKS(t, x, "", "basic_auth ann s3cret")
	curl := func(proxyURL, url string) string {
		out, _ := exec.CommandContext(t.Context(), program, "-q", "-sS", "-m", "30", "--noproxy", "", "--cacert", mocknettest.WriteCAFile(t, w), "-x", proxyURL+c.Addr, url).CombinedOutput()
		return string(out)
	}
	for _, scheme := range []string{"socks5h", "http"} {
		for _, url := range []string{"http://shop.test/", "https://shop.test/"} {
			if actual := curl(scheme+"://ann:s3cret@", url); actual != x[0].Egress.String() {
				t.Errorf("%s by %s: %s", url, scheme, actual)
			}
		}
	}
	if actual := curl("socks5h://ann:wrong@", "http://shop.test/"); !strings.Contains(actual, "User was rejected") {
		t.Errorf("with a wrong password: %s", actual)
	}
}

func TestSOCKSClientsMeetTheSameAccessRules(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("*.test", nil)
	x := w.StartExits(1)
	c := startSOCKS(t, x, "", "basic_auth ann s3cret\nports 80\nacl {\ndeny admin.test\n}")
	for _, r := range []struct{ login, url, expected string }{
		{"", "http://shop.test/", "not allowed"},
		{"ann:wrong@", "http://shop.test/", "authentication failed"},
		{"ann-country-zz:s3cret@", "http://shop.test/", "not allowed"},
		{"ann:s3cret@", "http://admin.test/", "not allowed"},
		{"ann:s3cret@", "http://shop.test:8080/", "not allowed"},
		{"ann:s3cret@", "http://" + w.AddSite("private.test", nil).Listen(), "not allowed"},
	} {
		if _, err := harness.Get(newSOCKSClient(w, c, r.login), r.url); err == nil || !strings.Contains(err.Error(), r.expected) {
			t.Errorf("%s%s: got %v, expected %q", r.login, r.url, err, r.expected)
		}
	}
	if actual := x[0].ReceivedRequests(); len(actual) > 0 {
		t.Errorf("the exit received %+v", actual)
	}
	if _, err := harness.Get(newSOCKSClient(w, c, "ann:s3cret@"), "http://nowhere.example/"); err == nil || !strings.Contains(err.Error(), "host unreachable") {
		t.Errorf("a host that the exit cannot find: %v", err)
	}
}

func TestASessionHasOnePinOverSOCKSAndHTTP(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("shop.test", nil)
	c := startSOCKS(t, w.StartExits(8), "", "basic_auth ann s3cret")
	const session = "ann-session-cart-1:s3cret"
	pin, rotating := c.Get(session, "http://shop.test/").Body, map[string]bool{}
	for range 20 {
		if _, actual := mocknettest.Get(t, newSOCKSClient(w, c, session+"@"), "https://shop.test/"); actual != pin {
			t.Fatalf("the session left by %s, not by %s", actual, pin)
		}
		_, actual := mocknettest.Get(t, newSOCKSClient(w, c, "ann:s3cret@"), "https://shop.test/")
		rotating[actual] = true
	}
	if len(rotating) < 2 {
		t.Errorf("traffic without a session left only by %v", rotating)
	}
}

func TestSOCKSTunnelsAreLearnedFrom(t *testing.T) {
	w := mocknettest.New(t)
	shop, exits := w.AddSite("shop.test", nil), w.StartExits(4)
	shop.Ban(mocknet.Reset, exits[0])
	c := startSOCKS(t, exits, "", "")
	client := newSOCKSClient(w, c, "")
	harness.WaitUntil(t, "the exit that is reset to rest", func() bool {
		mocknettest.Get(t, client, "https://shop.test/") // fails the test unless the hello is replayed
		var cells admin.Page[api.Cell]
		c.GetAdminJSON("/exitvane/matrix?origin=shop.test&exit="+string(exits[0].ID()), &cells)
		return len(cells.Items) == 1 && !cells.Items[0].Until.IsZero()
	})
}

func TestSOCKSTunnelsCanBeInspected(t *testing.T) {
	w := mocknettest.New(t)
	shop, exits := w.AddSite("shop.test", nil), w.StartExits(4)
	shop.Ban(mocknet.Challenge, exits[0])
	c := startSOCKS(t, exits, "", fmt.Sprintf("inspect\ntrust %q", mocknettest.WriteCAFile(t, w)))
	client := newSOCKSClient(w, c, "", []byte(c.Get("", "http://exitvane.internal/ca.pem").Body))
	harness.WaitUntil(t, "a challenge to be retried", func() bool {
		response, body := mocknettest.Get(t, client, "https://shop.test/")
		if net.ParseIP(body) == nil {
			t.Fatalf("the client got %q", body)
		}
		return response.Header.Get("Exitvane-Attempts") == "2"
	})
}

func TestSOCKSTunnelsLetTheServerSpeakFirstAndHalfClose(t *testing.T) {
	w := mocknettest.New(t)
	w.AddRawSite("mail.test", func(c net.Conn, _ mocknet.Visit) {
		fmt.Fprint(c, "220 ")
		n, _ := io.Copy(io.Discard, c)
		fmt.Fprint(c, n)
	})
	// An access log puts a wrapper of Caddy's around the connection.
	for _, site := range []string{"", "log"} {
		c := startSOCKS(t, w.StartExits(1), site, "")
		socket, err := net.Dial("tcp", c.Addr)
		if err != nil {
			t.Fatal(err)
		}
		defer socket.Close()
		dialer, _ := proxy.SOCKS5("tcp", c.Addr, &proxy.Auth{User: "slot-1", Password: "x"}, dialled{socket})
		_, err = dialer.Dial("tcp", "mail.test:25")
		err = errors.Join(err, socket.SetDeadline(time.Now().Add(harness.Timeout)))
		banner := make([]byte, 4)
		_, readErr := io.ReadFull(socket, banner)
		_, writeErr := socket.Write(make([]byte, 1<<20))
		err = errors.Join(err, readErr, writeErr, socket.(*net.TCPConn).CloseWrite())
		if rest, _ := io.ReadAll(socket); err != nil || string(banner)+string(rest) != "220 1048576" {
			t.Errorf("with %q: got %q and %q, %v", site, banner, rest, err)
		}
	}
}

// dialled is a dialer of one connection that is already open.
type dialled struct{ conn net.Conn }

func (d dialled) Dial(_, _ string) (net.Conn, error) { return d.conn, nil }
