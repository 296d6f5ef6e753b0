package tunnel

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/netx/tlswire"
)

func TestResponsesAreMeasuredInsideTLS(t *testing.T) {
	sizes := []int64{900, 300, 20000, 3 << 20, 1500, 1500}
	for name, versions := range allVersions {
		t.Run(name, func(t *testing.T) {
			f, client := newTLSFixture(t, versions, sizedHandler)
			for _, size := range sizes {
				f.fetchBytes(client, int(size))
			}
			client.CloseIdleConnections()
			exchanges := f.waitForExchanges(len(sizes))
			if requests, tunnels := f.readCounts(); requests != len(sizes) || tunnels != 1 || len(exchanges) != len(sizes) {
				t.Fatalf("%d requests were counted on %d tunnels: %+v", requests, tunnels, exchanges)
			}
			for i, x := range exchanges {
				// The head and the framing are included.
				if extra := x.ResponseSize - sizes[i]; extra < 0 || extra > 200+sizes[i]/50 || x.Inexact || x.Truncated || !x.IsHTTP || x.Last != (i == len(sizes)-1) {
					t.Errorf("a response of %d bytes was observed as %+v", sizes[i], x)
				}
			}
		})
	}
}

func TestMultiplexedResponsesAreCountedButInexact(t *testing.T) {
	var barrier sync.WaitGroup
	barrier.Add(3)
	f, client := newTLSFixture(t, allVersions["HTTP2 on TLS 1.3"], http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/500" {
			barrier.Done()
			barrier.Wait()
		}
		sizedHandler(w, r)
	}))
	f.fetchBytes(client, 500)
	var clients sync.WaitGroup
	for size := range 3 {
		clients.Go(func() { f.fetchBytes(client, 10000+size) })
	}
	clients.Wait()
	client.CloseIdleConnections()
	exchanges := f.waitForExchanges(2)
	if requests, _ := f.readCounts(); requests != 4 || exchanges[0].Inexact || !exchanges[1].Inexact || exchanges[1].Requests != 3 {
		t.Errorf("%d requests were counted: %+v", requests, exchanges)
	}
}

func TestBlockedTunnelClosesOnlyAfterACompleteRepeat(t *testing.T) {
	for name, versions := range allVersions {
		t.Run(name, func(t *testing.T) {
			f, client := newTLSFixture(t, versions, sizedHandler)
			f.blocked.Store(true)
			for _, size := range []int{700, 30000, 1 << 20, 300, 60000, 700, 703} {
				f.fetchBytes(client, size)
			}
			if _, tunnels := f.readCounts(); tunnels != 1 {
				t.Fatal("the tunnel was closed after a response that differed from the last")
			}
			// The last exchange is observed when the tunnel ends.
			f.waitForExchanges(7)
		})
	}
}

// rawClient writes HTTP/1 inside TLS, and never checks its connection.
type rawClient struct {
	*tls.Conn
	reader *bufio.Reader
}

func (f *fixture) newRawClient(protocols ...string) *rawClient {
	conn := tls.Client(f.openTunnel(), &tls.Config{InsecureSkipVerify: true, NextProtos: protocols})
	return &rawClient{conn, bufio.NewReader(conn)}
}

func (c *rawClient) fetchBytes(size int) error {
	fmt.Fprintf(c, "GET /%d HTTP/1.1\r\nHost: example.com\r\n\r\n", size)
	response, err := http.ReadResponse(c.reader, nil)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, response.Body)
	return errors.Join(err, response.Body.Close())
}

func TestRequestThatCrossesTheCloseNeverReachesTheOrigin(t *testing.T) {
	var served atomic.Int32
	f, _ := newTLSFixture(t, allVersions["TLS 1.3"], http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		served.Add(1)
		sizedHandler(w, r)
	}))
	f.blocked.Store(true)
	client := f.newRawClient()
	f.requireNoError(client.fetchBytes(700))
	f.requireNoError(client.fetchBytes(700))
	err := client.fetchBytes(700)
	client.Close()
	f.openTunnels.Wait()
	if requests, _ := f.readCounts(); err == nil || served.Load() != 2 || requests != 2 {
		t.Errorf("the third request got %v; %d were served, and %d counted", err, served.Load(), requests)
	}
}

func TestIdleTunnelClosesWhenItsBlockIsConfirmedLater(t *testing.T) {
	t.Parallel()
	f, _ := newTLSFixture(t, allVersions["TLS 1.3"], sizedHandler)
	client := f.newRawClient()
	for range 3 {
		f.requireNoError(client.fetchBytes(700))
	}
	f.blocked.Store(true)
	if _, err := client.reader.ReadByte(); !errors.Is(err, io.EOF) {
		t.Errorf("got %v, expected EOF", err)
	}
}

func TestRefusedRequestLetsMultiplexedResponsesFinish(t *testing.T) {
	t.Parallel()
	arrived, refused := make(chan struct{}), make(chan struct{})
	f, client := newTLSFixture(t, allVersions["HTTP2 on TLS 1.3"], http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != "/500" {
			arrived <- struct{}{}
			<-refused
			time.Sleep(50 * time.Millisecond)
		}
		sizedHandler(w, r)
	}))
	f.admit = func(context.Context) error {
		if requests, _ := f.readCounts(); requests == 4 {
			close(refused)
			return errors.New("the exit is blocked")
		}
		return nil
	}
	f.fetchBytes(client, 500)
	var clients sync.WaitGroup
	for range 2 {
		clients.Go(func() { f.fetchBytes(client, 900) })
		<-arrived
	}
	if response, err := client.Get("https://example.com/500?" + strings.Repeat("y", 40)); err == nil {
		response.Body.Close()
		if _, tunnels := f.readCounts(); tunnels == 1 {
			t.Error("the refused request was sent")
		}
	}
	clients.Wait()
}

func TestOtherProtocolsAreNotTakenForHTTP(t *testing.T) {
	const upgrade = "GET /chat HTTP/1.1\r\nHost: example.com\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n" +
		"Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n"
	certificates := httptest.NewTLSServer(nil)
	certificates.Close()
	for name, c := range map[string]struct {
		alpn string
		// first is the size of the client's first message and of its reply, and later of all others.
		first, later [2]int
		serverFirst  bool
	}{
		"a WebSocket's heartbeat": {alpn: "http/1.1", first: [2]int{len(upgrade), 129}, later: [2]int{10, 60}},
		"a WebSocket's calls":     {alpn: "http/1.1", first: [2]int{len(upgrade), 129}, later: [2]int{400, 700}},
		"another ALPN protocol":   {alpn: "mqtt", first: [2]int{100, 700}, later: [2]int{100, 700}},
		"short commands":          {first: [2]int{14, 700}, later: [2]int{14, 700}},
		"a server's greeting":     {first: [2]int{100, 700}, later: [2]int{100, 700}, serverFirst: true},
	} {
		t.Run(name, func(t *testing.T) {
			messages := append([][2]int{c.first}, slices.Repeat([][2]int{c.later}, 20)...)
			f := newFixture(t, startServer(t, func(conn net.Conn) {
				config := &tls.Config{Certificates: certificates.TLS.Certificates}
				server := tls.Server(conn, config)
				if c.serverFirst {
					// In TLS 1.3 a greeting looks like a ticket.
					config.MaxVersion = tls.VersionTLS12
					_, _ = server.Write(make([]byte, 40))
				}
				for _, sizes := range messages {
					_, _ = io.ReadFull(server, make([]byte, sizes[0]))
					_, _ = server.Write(make([]byte, sizes[1]))
				}
			}))
			client := f.newRawClient(strings.Fields(c.alpn)...)
			if c.serverFirst {
				_, _ = io.ReadFull(client, make([]byte, 40))
			}
			for _, sizes := range messages {
				_, _ = client.Write(make([]byte, sizes[0]))
				_, err := io.ReadFull(client, make([]byte, sizes[1]))
				f.requireNoError(err)
			}
			for i, x := range f.waitForExchanges(0) {
				if i > 0 && !x.MayBeUpgraded {
					t.Fatalf("exchange %d was observed as %+v", i, x)
				}
			}
		})
	}
}

// A recordScript feeds a sniffer TLS 1.3 records of given sizes.
type recordScript struct {
	sniffer
	exchanges []Exchange
	requests  int
}

func newRecordScript() *recordScript {
	s := new(recordScript)
	s.emit, s.isBlocked = func(x Exchange) { s.exchanges = append(s.exchanges, x) }, func() bool { return false }
	body := append(make([]byte, 2+32), 0, 0x13, 1, 0, 0, 6, 0, tlswire.ExtensionSupportedVersions, 0, 2, 3, 4)
	s.parseClientData(newHelloRecord(tlswire.ClientHello, append(make([]byte, 2+32), 0, 0, 2, 0x13, 1, 1, 0)))
	s.parseServerData(newHelloRecord(tlswire.ServerHello, body))
	s.sendRecords(-2000, 36)
	return s
}

func newHelloRecord(messageType byte, body []byte) []byte {
	return append([]byte{tlswire.RecordHandshake, 3, 1, 0, byte(4 + len(body)), messageType, 0, 0, byte(len(body))}, body...)
}

// sendRecords takes the client's sizes as positive and the server's as negative. Each record passes in two parts.
func (s *recordScript) sendRecords(sizes ...int) {
	for _, size := range sizes {
		data := newDataRecord(max(size, -size) + 17)
		for _, part := range [][]byte{data[:3], data[3:]} {
			if size > 0 {
				requests, _ := s.parseClientData(part)
				s.requests += requests
			} else {
				s.parseServerData(part)
			}
		}
	}
}

func TestFirstResponseIsFoundWhereverTicketsAndBodiesFall(t *testing.T) {
	for name, sizes := range map[string][]int{
		"tickets before the request":  {-265, -265, 150, -308},
		"tickets after it":            {150, -265, -265, -308},
		"one before and one after":    {-265, 150, -265, -308},
		"both in one record":          {150, -460, -308},
		"tickets before the body":     {150, -265, -265, 900, -308},
		"tickets around a small body": {150, -265, 8, -265, -308},
		"a response before the body":  {-265, -265, 150, -308, 8},
		"a 100 Continue":              {-265, -265, 150, -25, 900, -308},
	} {
		s := newRecordScript()
		s.sendRecords(sizes...)
		s.sendRecords(150, -308, 2, -2)
		if s.emitLastExchange(true); len(s.exchanges) != 2 || s.requests != 2 {
			t.Fatalf("%s: %d requests, %+v", name, s.requests, s.exchanges)
		}
		if first := s.exchanges[0]; first.ResponseSize-first.TicketBytes != 308 && first.ResponseSize != 308+25 {
			t.Errorf("%s: %+v", name, first)
		}
	}
}

func TestSmallHTTP2MessagesAreNotTakenForControlFrames(t *testing.T) {
	s := newRecordScript()
	s.parser.(*tlsParser).handshake.client.HTTP2 = true
	s.sendRecords(64, 50, -40, -9, 9, -58, 22, -58, 26, -58, 23, -9000, 26, 23, -58)
	if s.emitLastExchange(true); s.requests != 5 || len(s.exchanges) != 5 || slices.ContainsFunc(s.exchanges, func(x Exchange) bool { return x.Inexact }) {
		t.Errorf("%d requests: %+v", s.requests, s.exchanges)
	}
}

func TestRecordThatASpliceSplitsIsCountedOnce(t *testing.T) {
	const overhead, spliced = 17, 100_000
	for _, parsed := range []int{0, 100, 9000} {
		s := newRecordScript()
		s.sendRecords(150, -308, 150)
		s.parseServerData(newDataRecord(1<<14 + overhead)[:tlswire.HeaderSize+parsed])
		s.skipBytes(toClient, spliced-int64(parsed))
		s.sendRecords(150)
		if size := s.exchanges[1].ResponseSize; size != spliced-overhead {
			t.Errorf("with %d bytes of its first record parsed, the response was observed as %d", parsed, size)
		}
	}
}

func TestServerCloseWithinARecordIsATruncation(t *testing.T) {
	for _, serverClosed := range []bool{true, false} {
		s := newRecordScript()
		s.sendRecords(150, -308)
		s.parseServerData(newDataRecord(9000)[:4000])
		if s.emitLastExchange(serverClosed); s.exchanges[0].Truncated != serverClosed {
			t.Errorf("with serverClosed %t: %+v", serverClosed, s.exchanges)
		}
	}
}

func FuzzSnifferNeverChangesBytes(f *testing.F) {
	f.Add([]byte("GET / HTTP/1.0\r\n\r\n"), []byte("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nx\r\n0\r\n\r\n"), uint8(7), false)
	f.Add(newDataRecord(60), newDataRecord(60), uint8(64), true)
	f.Fuzz(func(t *testing.T, requests, responses []byte, step uint8, encrypted bool) {
		s := &sniffer{prefixSize: 16}
		if encrypted {
			s = &newRecordScript().sniffer
		}
		s.emit, s.isBlocked = func(Exchange) {}, func() bool { return step%2 == 0 }
		original := string(requests) + string(responses)
		for range 4 {
			for part := range slices.Chunk(requests, int(step)+1) {
				s.parseClientData(part)
			}
			for part := range slices.Chunk(responses, int(step)+1) {
				s.parseServerData(part)
				if s.spliceableBytes(toClient) > 0 && step%3 == 0 {
					s.skipBytes(toClient, 1)
				}
			}
		}
		if s.emitLastExchange(true); string(requests)+string(responses) != original {
			t.Errorf("%q became %q and %q", original, requests, responses)
		}
	})
}
