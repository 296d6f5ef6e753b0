package h2

import (
	"bytes"
	"context"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/net/http/httpguts"
	"golang.org/x/net/http2"

	"github.com/exitvane/exitvane/internal/h1"
)

func generateBody(seed int) []byte {
	source := rand.NewChaCha8([32]byte{byte(seed)})
	body := make([]byte, 1<<(seed%22)+seed)
	_, _ = source.Read(body)
	return body
}

func TestServerEchoesConcurrentBodiesAndTrailersToNetHTTP(t *testing.T) {
	for name, pressure := range map[string]int64{"with a free budget": 0, "with an exhausted budget": maxBufferedBytes} {
		t.Run(name, func(t *testing.T) {
			server := newServer(t, echoBody)
			server.Budget.bufferedBytes.Store(pressure)
			server.Budget.largeWindows.Store(min(pressure, maxLargeWindows))
			conn := startServer(t, server)
			transport := &http.Transport{Protocols: new(http.Protocols), DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}
			transport.Protocols.SetUnencryptedHTTP2(true)
			client, err := transport.NewClientConn(t.Context(), "http", "origin.test:80")
			checkNoError(t, err)
			var requests sync.WaitGroup
			for seed := range 44 {
				requests.Go(func() {
					expected := generateBody(seed)
					request, _ := http.NewRequest(http.MethodPost, "http://origin.test/", bytes.NewReader(expected))
					request.Trailer = http.Header{"Sum": {"7"}}
					response, err := client.RoundTrip(request)
					if err != nil {
						t.Error(err)
						return
					}
					if body, err := io.ReadAll(response.Body); err != nil || !bytes.Equal(body, expected) || response.Trailer.Get("Sum") != "7" {
						t.Errorf("%d of %d bytes, trailer %v, error %v", len(body), len(expected), response.Trailer, err)
					}
				})
			}
			requests.Wait()
			waitForCondition(t, "the budget is released", func() bool { return server.Budget.bufferedBytes.Load() == pressure })
		})
	}
}

func TestMalformedRequestGets400AndReachesNoHandler(t *testing.T) {
	client := newRawClient(t, newServer(t, func(_ h1.ResponseWriter, r *h1.Request) { t.Errorf("handled %+v", r) }))
	withTarget := func(method, authority, path string) []string {
		return []string{":method", method, ":scheme", "https", ":authority", authority, ":path", path}
	}
	valid := withTarget("GET", "origin.test", "/")
	for i, fields := range [][]string{
		withTarget("GET / HTTP/1.1", "origin.test", "/"), withTarget("GET", "origin.test/ x", "/"), withTarget("GET", "origin.test", "http://other.test/"),
		withTarget("GET", "origin.test", "/\t"), withTarget("GET", "origin.test", "*"), valid[:6],
		slices.Concat(valid, []string{"transfer-encoding", "chunked"}), slices.Concat(valid, []string{"te", "gzip"}),
		slices.Concat(valid, []string{"content-length", "1"}), slices.Concat(valid, []string{"content-length", "+0"}),
		slices.Concat(valid, []string{"name", "a\r\nb: c"}), slices.Concat(valid, []string{"Name", "a"}), slices.Concat(valid, []string{":protocol", "websocket"}),
	} {
		client.writeFields(uint32(2*i+1), true, fields...)
		if status := readFrameOfType[*http2.MetaHeadersFrame](client).PseudoValue("status"); status != "400" {
			t.Errorf("%q got status %s", fields, status)
		}
	}
}

func TestOversizedHeaderGets431AndTheConnectionSurvives(t *testing.T) {
	client := newRawClient(t, newServer(t, echoBody))
	client.writeRequest(1, true, slices.Repeat([]string{"name", strings.Repeat("v", 1000)}, 70)...)
	client.writeRequest(3, true)
	for _, expected := range []string{"431", "200"} {
		if status := readFrameOfType[*http2.MetaHeadersFrame](client).PseudoValue("status"); status != expected {
			t.Errorf("status %s, expected %s", status, expected)
		}
	}
}

func TestBodyThatContradictsItsLengthFailsTheRead(t *testing.T) {
	results := make(chan error)
	client := newRawClient(t, newServer(t, func(_ h1.ResponseWriter, r *h1.Request) {
		_, err := io.ReadAll(r.Body)
		results <- err
	}))
	for i, body := range []string{"short", "far too long"} {
		client.writeRequest(uint32(2*i+1), false, "content-length", "8")
		checkNoError(t, client.WriteData(uint32(2*i+1), true, []byte(body)))
		if <-results == nil {
			t.Errorf("%q was read as a complete body", body)
		}
	}
}

func TestContinueIsSentWhenTheBodyIsRead(t *testing.T) {
	client := newRawClient(t, newServer(t, echoBody))
	client.writeRequest(1, false, "expect", "100-continue")
	if status := readFrameOfType[*http2.MetaHeadersFrame](client).PseudoValue("status"); status != "100" {
		t.Errorf("status %s", status)
	}
}

func TestResetsCancelHandlersAndCannotMultiplyThem(t *testing.T) {
	var cancelledCount atomic.Int32
	release := make(chan struct{})
	defer close(release)
	client := newRawClient(t, newServer(t, func(_ h1.ResponseWriter, r *h1.Request) {
		<-r.Context.Done()
		cancelledCount.Add(1)
		<-release
	}))
	for id := uint32(1); id <= 2*maxHandlers+1; id += 2 {
		client.writeRequest(id, true)
		checkNoError(t, client.WriteRSTStream(id, http2.ErrCodeCancel))
	}
	if reset := readFrameOfType[*http2.RSTStreamFrame](client); reset.ErrCode != http2.ErrCodeRefusedStream || reset.StreamID != 2*maxHandlers+1 {
		t.Errorf("stream %d was reset with %v", reset.StreamID, reset.ErrCode)
	}
	waitForCondition(t, "every handler is cancelled", func() bool { return cancelledCount.Load() == maxHandlers })
}

func TestClientThatPingsAndNeverReadsIsDisconnected(t *testing.T) {
	server := newServer(t, echoBody)
	server.IdleTimeout = 500 * time.Millisecond
	clientEnd, serverEnd := net.Pipe()
	go server.ServeConn(serverEnd)
	_, _ = io.WriteString(clientEnd, http2.ClientPreface)
	client, pingCount := newRawPeer(t, clientEnd, nil), 0
	for err := client.WriteSettings(); err == nil; err = client.WritePing(false, [8]byte{}) {
		if pingCount++; pingCount*(frameHeaderSize+8) > 3*maxOutputSize {
			t.Fatal("the server queues acknowledgements without a bound")
		}
	}
}

func TestGoAwayLetsOpenStreamsFinishAndIgnoresNewOnes(t *testing.T) {
	client := newRawClient(t, newServer(t, func(w h1.ResponseWriter, r *h1.Request) {
		w.DisableKeepAlive()
		_ = w.Flush()
		echoBody(w, r)
	}))
	client.writeRequest(1, false)
	if goAway := readFrameOfType[*http2.GoAwayFrame](client); goAway.LastStreamID != 1 || goAway.ErrCode != http2.ErrCodeNo {
		t.Errorf("GOAWAY %+v", goAway)
	}
	client.writeRequest(3, false)
	checkNoError(t, client.WriteData(3, true, []byte("late")))
	checkNoError(t, client.WriteData(1, true, []byte("body")))
	var body []byte
	for frame, err := client.ReadFrame(); err == nil; frame, err = client.ReadFrame() {
		if data, ok := frame.(*http2.DataFrame); ok {
			body = append(body, data.Data()...)
		}
	}
	if string(body) != "body" {
		t.Errorf("received %q", body)
	}
}

func TestIdleConnectionIsClosedWithGoAway(t *testing.T) {
	server := newServer(t, echoBody)
	server.IdleTimeout = 50 * time.Millisecond
	if goAway := readFrameOfType[*http2.GoAwayFrame](newRawClient(t, server)); goAway.ErrCode != http2.ErrCodeNo {
		t.Errorf("GOAWAY with %v", goAway.ErrCode)
	}
}

// FuzzServer checks that every request which reaches a handler is one valid request in HTTP/1.1 too.
func FuzzServer(f *testing.F) {
	var seed bytes.Buffer
	p := newRawPeer(f, &seed, nil)
	_ = p.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 3})
	_ = p.WritePriority(3, http2.PriorityParam{Weight: 200})
	p.writeRequest(1, false, "content-length", "4", "cookie", "a=1", "cookie", "b=2")
	_ = p.WriteWindowUpdate(1, 100)
	_ = p.WriteDataPadded(1, false, []byte("body"), make([]byte, 3))
	p.writeFields(1, true, "sum", "7")
	p.writeRequest(3, true)
	_ = p.WriteRSTStream(3, http2.ErrCodeCancel)
	_ = p.WritePing(false, [8]byte{})
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, frames []byte) {
		server := newServer(t, func(w h1.ResponseWriter, r *h1.Request) {
			for _, field := range TranslateToHTTP1(r.Header, r.Metadata) {
				if !httpguts.ValidHeaderFieldName(field.Name) || !httpguts.ValidHeaderFieldValue(field.Value) || field.Is("Transfer-Encoding") {
					t.Errorf("field %+v", field)
				}
			}
			if strings.ContainsAny(r.Method+r.Host, " \t\r\n") || strings.ContainsAny(r.Target, "\t\r\n") {
				t.Errorf("request %+v", r)
			}
			echoBody(w, r)
		})
		server.ServeConn(&scriptedConn{input: io.MultiReader(strings.NewReader(http2.ClientPreface), bytes.NewReader(frames))})
		if server.Budget.bufferedBytes.Load() != 0 || server.Budget.largeWindows.Load() != 0 {
			t.Error("the budget was not released")
		}
	})
}

// scriptedConn reads from input, and discards what is written.
type scriptedConn struct {
	net.Conn
	input io.Reader
}

func (c *scriptedConn) Read(p []byte) (int, error)     { return c.input.Read(p) }
func (*scriptedConn) Write(p []byte) (int, error)      { return len(p), nil }
func (*scriptedConn) Close() error                     { return nil }
func (*scriptedConn) SetReadDeadline(time.Time) error  { return nil }
func (*scriptedConn) SetWriteDeadline(time.Time) error { return nil }

func TestSoleUploadIsNotReadAheadBeyondTheLimit(t *testing.T) {
	const frameCount = 3
	resume, receivedSize := make(chan struct{}), make(chan int64, 1)
	server := newServer(t, func(_ h1.ResponseWriter, r *h1.Request) {
		<-resume
		size, _ := io.Copy(io.Discard, r.Body)
		receivedSize <- size
	})
	server.Budget.bufferedBytes.Store(maxReadAheadBytes - chunkSize)
	client := newRawClient(t, server)
	client.writeRequest(1, false)
	for i := range frameCount {
		checkNoError(t, client.WriteData(1, i == frameCount-1, make([]byte, chunkSize)))
	}
	waitForCondition(t, "the first frame is buffered", func() bool { return server.Budget.bufferedBytes.Load() >= maxReadAheadBytes })
	time.Sleep(50 * time.Millisecond)
	if buffered := server.Budget.bufferedBytes.Load(); buffered > maxReadAheadBytes {
		t.Errorf("%d bytes are buffered, expected at most %d", buffered, maxReadAheadBytes)
	}
	close(resume)
	if size := <-receivedSize; size != frameCount*chunkSize {
		t.Errorf("the handler read %d bytes, expected %d", size, frameCount*chunkSize)
	}
}
