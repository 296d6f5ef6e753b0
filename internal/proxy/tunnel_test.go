package proxy

import (
	"context"
	"encoding/base64"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/netx"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/tunnel"
)

func TestConnectKeepsEarlyBytesAndHalfClosesBothWays(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddRawSite("2001:db8::1", mocknet.EchoBytes)
	received := make(chan string, 1)
	fx.AddRawSite("sink.test", func(c net.Conn, _ mocknet.Visit) {
		_, _ = io.WriteString(c, "220 ready")
		_ = c.(netx.HalfCloser).CloseWrite()
		all, _ := io.ReadAll(c)
		received <- string(all)
	})
	x := fx.StartExit(mocknet.ExitConfig{Latency: 50 * time.Millisecond})
	fx.startProxy(x)

	w := fx.dialProxy("CONNECT [2001:db8::1]:7 HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\nearly")
	fx.mustSucceed(w.CloseWrite())
	head, body, _ := strings.Cut(w.readUntilClose(), "\r\n\r\n")
	if body != "early" || !strings.Contains(head, "Exitvane-Exit: "+string(x.ID())) || strings.Contains(head, "Connection:") || strings.Contains(head, "Transfer-") {
		t.Errorf("head %q, body %q", head, body)
	}

	// Here the server speaks first, and stops first.
	w, _ = fx.openTunnel("sink.test:25")
	if got := w.readUntilClose(); got != "220 ready" {
		t.Errorf("received %q", got)
	}
	w.writeString("still here")
	w.Close()
	if got := <-received; got != "still here" {
		t.Errorf("the server received %q", got)
	}
	fx.waitUntilReleased()
	fx.expectNoFailures()
}

func TestBulkArrivesIntactAndIsCounted(t *testing.T) {
	data := make([]byte, 8<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, scheme := range []exit.Scheme{exit.HTTP, exit.HTTPS} {
		fx := newFixture(t)
		fx.AddRawSite("echo.test", mocknet.EchoBytes)
		fx.startProxy(fx.StartExit(mocknet.ExitConfig{Scheme: scheme}))
		w, _ := fx.openTunnel("echo.test:7")
		go func() {
			_, _ = w.Write(data)
			_ = w.CloseWrite()
		}()
		if got := w.readUntilClose(); got != string(data) {
			t.Fatalf("through %s: %d bytes of %d, or altered", scheme, len(got), len(data))
		}
		fx.waitUntilReleased()
		fx.expectUsage(2 * len(data))
	}
}

func TestHelloIsReplayedUnnoticed(t *testing.T) {
	for name, ban := range map[string]http.Handler{"reset": mocknet.Reset, "silence": mocknet.Silence} {
		t.Run(name, func(t *testing.T) {
			fx := newParallelFixture(t)
			fx.policy.ConnectTimeout = 2 * time.Second
			fx.config.HoldTunnels, fx.served = true, make(chan Served, 1)
			fx.AddSite("shop.test", mocknet.Page).BanIf(ban, matchFirstExit())
			fx.startProxy(fx.StartExits(2)...)
			w, head := fx.openTunnel("shop.test:443")
			r, err := fx.getInside(fragmentingConn{w}, "shop.test")
			fx.mustSucceed(err)
			fx.expectResponse(r, http.StatusOK, "Welcome")
			w.Close()
			served := <-fx.served
			if served.Attempts < 2 || served.Verdict != outcome.Good || string(served.Exit) == head.Get("Exitvane-Exit") || fx.countFailures() != 1 {
				t.Errorf("served %+v with %d failures", served, fx.countFailures())
			}
			report := `{"status": 200, "attempt": "` + head.Get("Exitvane-Attempt-Id") + `"}`
			fx.expectResponse(fx.postFeedback("", report), http.StatusOK, string(served.Exit))
		})
	}
}

// fragmentingConn writes everything in two parts.
type fragmentingConn struct{ net.Conn }

func (f fragmentingConn) Write(p []byte) (int, error) {
	n, _ := f.Conn.Write(p[:3])
	time.Sleep(20 * time.Millisecond)
	m, err := f.Conn.Write(p[3:])
	return n + m, err
}

func TestPreconnectUsedAfterRequestTimeoutIsStillReplayed(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.RequestTimeout = time.Second
	fx.AddSite("shop.test", mocknet.Page).BanIf(mocknet.Reset, matchFirstExit())
	fx.startProxy(fx.StartExits(2)...)
	w, _ := fx.openTunnel("shop.test:443")
	fx.waitUntil("the idle tunnel stops counting", func() bool { return fx.countActive() == 0 })
	time.Sleep(100 * time.Millisecond)
	_, err := fx.getInside(w, "shop.test")
	fx.mustSucceed(err)
}

// helloWithEarlyData is the smallest ClientHello with extension 42.
var helloWithEarlyData = "\x16\x03\x01\x00\x33\x01\x00\x00\x2f" + strings.Repeat("\x00", 34) + "\x00\x00\x02\x13\x01\x01\x00\x00\x04\x00\x2a\x00\x00"

func TestOtherBytesThanAHelloAreNeverReplayed(t *testing.T) {
	for name, first := range map[string][]byte{
		"cleartext":  []byte("POST /order HTTP/1.1\r\nHost: shop.test\r\n\r\n"),
		"early data": []byte(helloWithEarlyData),
	} {
		t.Run(name, func(t *testing.T) {
			fx := newParallelFixture(t)
			fx.AddSite("shop.test", nil).StartOutage(mocknet.Reset)
			exits := fx.StartExits(2)
			fx.startProxy(exits...)
			w, _ := fx.openTunnel("shop.test:443")
			w.writeString(string(first))
			w.readUntilClose()
			w.Close()
			fx.waitUntilReleased()
			if fx.engine.Status().Counts.Attempts != 1+fx.engine.Status().Hedges || fx.countFailures() != 1 {
				t.Errorf("%+v", fx.engine.Status())
			}
		})
	}
}

func TestSessionsHelloIsNotReplayedElsewhere(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", nil).BanIf(mocknet.Reset, matchFirstExit())
	exits := fx.StartExits(2)
	fx.startProxy(exits...)
	w, head := fx.openTunnel("shop.test:443", "Exitvane-Session: cart")
	if _, err := fx.getInside(w, "shop.test"); err == nil || min(exits[0].AcceptedCount(), exits[1].AcceptedCount()) > 0 || head.Get("Exitvane-Action") != "KEEP" {
		t.Errorf("error %v; connections %d and %d; %v", err, exits[0].AcceptedCount(), exits[1].AcceptedCount(), head)
	}
}

func TestUnusedPreconnectIsNoEvidence(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddRawSite("echo.test", mocknet.EchoBytes)
	fx.AddRawSite("closing.test", func(net.Conn, mocknet.Visit) {})
	fx.startProxy(fx.StartExits(1)...)
	w, _ := fx.openTunnel("echo.test:443")
	w.Close()
	w, _ = fx.openTunnel("closing.test:443")
	w.readUntilClose()
	w.Close()
	fx.waitUntilReleased()
	for cell := range fx.engine.Cells("", "") {
		if cell.Trials > 0 {
			t.Errorf("%+v", cell)
		}
	}
	fx.expectNoFailures()
}

func TestTunnelCountsOnlyWhileItCarriesBytes(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddRawSite("echo.test", mocknet.EchoBytes)
	fx.startProxy(fx.StartExits(1)...)
	w, _ := fx.openTunnel("echo.test:7")
	for range 2 {
		fx.waitUntil("it counts", func() bool {
			w.writeString("x")
			w.expectInput("x")
			return fx.countActive() == 1
		})
		fx.waitUntil("it stops counting", func() bool { return fx.countActive() == 0 })
	}
}

func TestIdleTimeoutClosesOnlyASilentTunnel(t *testing.T) {
	fx := newParallelFixture(t)
	fx.policy.IdleTimeout = time.Second
	fx.AddRawSite("echo.test", mocknet.EchoBytes)
	fx.startProxy(fx.StartExits(1)...)
	w, _ := fx.openTunnel("echo.test:7")
	for range 30 {
		time.Sleep(50 * time.Millisecond)
		w.writeString("x")
		w.expectInput("x")
	}
	w.readUntilClose()
}

func TestSessionMovingClosesItsSilentTunnelButNotUnderAPendingResponse(t *testing.T) {
	for name, outdate := range map[string]func(*fixture){
		"the session moves": func(fx *fixture) { fx.mustSucceed(fx.engine.RepinSession(api.SessionKey{Name: "cart"})) },
		"the pair burns": func(fx *fixture) {
			for _, url := range []string{"/a", "/b"} {
				fx.expectResponse(fx.postFeedback("", `{"slot": "cart", "blocked": true, "url": "https://shop.test`+url+`"}`), http.StatusOK, "")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			fx := newParallelFixture(t)
			fx.shared.outdatedAfter = 300 * time.Millisecond
			arrived, response := make(chan struct{}), make(chan struct{})
			fx.AddSite("shop.test", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodPost {
					close(arrived)
					<-response
				}
				_, _ = io.WriteString(w, "done")
			}))
			fx.startProxy(fx.StartExits(2)...)
			user := map[bool]string{true: "session-cart", false: "slot-cart"}[strings.Contains(name, "session")]
			silent, _ := fx.openTunnel("shop.test:443", "Proxy-Authorization: Basic "+base64.StdEncoding.EncodeToString([]byte(user+":")))
			_, err := fx.getInside(silent, "shop.test")
			fx.mustSucceed(err)
			posted := make(chan error, 1)
			poster := fx.newClient(user)
			go func() {
				response, err := poster.Post("https://shop.test/", "text/plain", strings.NewReader("order"))
				if err == nil {
					response.Body.Close()
				}
				posted <- err
			}()
			<-arrived
			outdate(fx)
			silent.readUntilClose()
			time.Sleep(tunnel.IdleAfter + fx.shared.outdatedAfter)
			close(response)
			fx.mustSucceed(<-posted)
		})
	}
}

// connectStream opens a tunnel over HTTP/2.
func (fx *fixture) connectStream(target string) net.Conn {
	downstream, exitConn := net.Pipe()
	fx.t.Cleanup(func() { downstream.Close() })
	request, err := http.NewRequest(http.MethodConnect, "http://"+target, exitConn)
	fx.mustSucceed(err)
	response, err := fx.newHTTP2Client().Do(request)
	fx.mustSucceed(err)
	if response.StatusCode != http.StatusOK {
		fx.t.Fatalf("CONNECT got %s", response.Status)
	}
	go func() {
		_, _ = io.Copy(exitConn, response.Body)
		response.Body.Close()
		exitConn.Close()
	}()
	return downstream
}

func TestHTTP2ClientTunnelsWithReplay(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", mocknet.Page).BanIf(mocknet.Reset, matchFirstExit())
	fx.startProxy(fx.StartExits(2)...)
	stream := fx.connectStream("shop.test:443")
	r, err := fx.getInside(stream, "shop.test")
	fx.mustSucceed(err)
	fx.expectResponse(r, http.StatusOK, "Welcome")
	stream.Close()
	fx.waitUntilReleased()
}

func TestSOCKS5ClientIsServedLikeAnyOther(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddSite("shop.test", mocknet.Page)
	fx.startProxy(fx.StartExits(2)...)
	fx.expectResponse(fx.doRequest(fx.newClientAt("socks5://session-cart:x@"+fx.addr), http.MethodGet, "https://shop.test/", nil), http.StatusOK, "Welcome")
	_, err := fx.engine.Session(api.SessionKey{Name: "cart"})
	fx.mustSucceed(err)
}

func TestDrainClosesIdleTunnelsAndWaitsForPendingResponses(t *testing.T) {
	fx := newParallelFixture(t)
	fx.AddRawSite("echo.test", mocknet.EchoBytes)
	tried := make(chan struct{})
	fx.AddRawSite("dumb.test", func(c net.Conn, _ mocknet.Visit) {
		_, _ = c.Read(make([]byte, 1))
		close(tried)
		_, _ = io.Copy(io.Discard, c)
	})
	fx.startProxy(fx.StartExits(1)...)
	waiting, _ := fx.openTunnel("dumb.test:7")
	waiting.writeString("question")
	<-tried
	idle, _ := fx.openTunnel("echo.test:7")
	ctx, cancel := context.WithCancel(t.Context())
	drained := make(chan error)
	go func() { drained <- fx.shared.Drain(ctx) }()
	idle.readUntilClose()
	fx.waitUntil("only the waiting tunnel is left", func() bool { return fx.shared.TunnelCount() == 1 })
	cancel()
	if err := <-drained; !errors.Is(err, context.Canceled) {
		t.Errorf("Drain gave %v", err)
	}
	waiting.readUntilClose()
}
