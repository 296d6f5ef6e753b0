package proxy

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/policy"
)

// startMinimalExit accepts connections for serve. Unlike mocknet's exits it costs next to nothing itself.
func startMinimalExit(b *testing.B, serve func(net.Conn)) *fixture {
	fx := newFixture(b)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	fx.mustSucceed(err)
	b.Cleanup(func() { listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go serve(conn)
		}
	}()
	fx.policy.MaxConcurrent = policy.Unlimited
	fx.startProxy()
	fx.engine.SetExits("main", []exit.Exit{{Scheme: exit.HTTP, Host: "127.0.0.1", Port: uint16(listener.Addr().(*net.TCPAddr).Port)}})
	return fx
}

func skipHead(in *bufio.Reader) error {
	for {
		if line, err := in.ReadSlice('\n'); err != nil || len(line) == len("\r\n") {
			return err
		}
	}
}

// BenchmarkRequest includes net/http's server, and a client and an exit that do not allocate.
func BenchmarkRequest(b *testing.B) {
	page := strings.Repeat("<p>exitvane</p>\n", 128)
	response := fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n%s", len(page), page)
	fx := startMinimalExit(b, func(conn net.Conn) {
		defer conn.Close()
		for in := bufio.NewReader(conn); skipHead(in) == nil; {
			_, _ = conn.Write(response)
		}
	})
	w, request := fx.dialProxy(""), []byte("GET http://speed.test/ HTTP/1.1\r\nHost: speed.test\r\nUser-Agent: bench\r\nAccept: */*\r\n\r\n")
	b.ReportAllocs()
	for b.Loop() {
		_, _ = w.Write(request)
		fx.mustSucceed(skipHead(w.in))
		_, _ = w.in.Discard(len(page))
	}
}

// BenchmarkNewTunnel carries one exchange in the clear through each.
func BenchmarkNewTunnel(b *testing.B) {
	page := strings.Repeat("<p>exitvane</p>\n", 128)
	response := fmt.Appendf(nil, "HTTP/1.1 200 OK\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n%s", len(page), page)
	fx := startMinimalExit(b, func(conn net.Conn) {
		defer conn.Close()
		in := bufio.NewReader(conn)
		for reply := []byte("HTTP/1.1 200 OK\r\n\r\n"); skipHead(in) == nil; reply = response {
			_, _ = conn.Write(reply)
		}
	})
	b.ReportAllocs()
	for b.Loop() {
		w, _ := fx.openTunnel("speed.test:80")
		w.writeString("GET / HTTP/1.1\r\nHost: speed.test\r\n\r\n")
		fx.mustSucceed(skipHead(w.in))
		_, _ = w.in.Discard(len(page))
		w.Close()
	}
}

// BenchmarkIdleTunnels reports what each of many tunnels holds once it has become idle.
// The bytes include the test's own two sockets for each tunnel; the descriptors do not.
func BenchmarkIdleTunnels(b *testing.B) {
	const tunnels = 2000
	for _, hold := range []bool{false, true} {
		b.Run(fmt.Sprint("logged=", hold), func(b *testing.B) {
			ends := make(chan net.Conn, 2*tunnels)
			fx := startMinimalExit(b, func(conn net.Conn) {
				ends <- conn
				_ = skipHead(bufio.NewReaderSize(conn, 128))
				_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
				_, _ = io.CopyN(conn, conn, 1)
			})
			if hold {
				fx.proxy.config.HoldTunnels, fx.served = true, make(chan Served, tunnels)
			}
			for b.Loop() {
				bytes, descriptors := measureFootprint()
				for range tunnels {
					ends <- fx.openIdleTunnel()
				}
				fx.waitUntil("all are idle", func() bool { return fx.countActive() == 0 })
				bytesAfter, descriptorsAfter := measureFootprint()
				b.ReportMetric((bytesAfter-bytes)/tunnels, "B/tunnel")
				b.ReportMetric((descriptorsAfter-descriptors)/tunnels-2, "descriptors/tunnel")
				for len(ends) > 0 {
					(<-ends).Close()
				}
				for fx.waitUntilReleased(); hold && len(fx.served) > 0; {
					<-fx.served
				}
			}
		})
	}
}

func (fx *fixture) openIdleTunnel() net.Conn {
	conn, err := net.Dial("tcp", fx.addr)
	fx.mustSucceed(err)
	_, _ = io.WriteString(conn, "CONNECT idle.test:443 HTTP/1.0\r\n\r\n")
	in := bufio.NewReader(conn)
	if response, err := http.ReadResponse(in, &http.Request{Method: http.MethodConnect}); err != nil || response.StatusCode != http.StatusOK {
		fx.t.Fatal(response, err)
	}
	_, _ = io.WriteString(conn, "x")
	fx.expectInput(in, "x")
	return conn
}

// measureFootprint is the live heap and stacks, and the descriptors where /dev/fd lists them.
func measureFootprint() (bytes, descriptors float64) {
	runtime.GC()
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	open, _ := os.ReadDir("/dev/fd")
	return float64(stats.HeapAlloc + stats.StackInuse), float64(len(open))
}
