package h2

import (
	"bytes"
	"io"
	"net"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"

	"github.com/exitvane/exitvane/internal/h1"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func checkNoError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func waitForCondition(t *testing.T, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting until %s", description)
		}
	}
}

func newSocketPair(t testing.TB) (a, b net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	checkNoError(t, err)
	defer listener.Close()
	a, err = net.Dial("tcp", listener.Addr().String())
	checkNoError(t, err)
	b, err = listener.Accept()
	checkNoError(t, err)
	t.Cleanup(func() {
		a.Close()
		b.Close()
	})
	return a, b
}

func newServer(t testing.TB, handler h1.Handler) *Server {
	return &Server{
		Handler: handler, Budget: new(Budget), IdleTimeout: time.Minute,
		OnPreface: func(Preface) {}, OnIdleChange: func(bool) {}, OnPanic: func(value any) { t.Errorf("panic: %v", value) },
	}
}

// startServer returns the client's end of a connection to server.
func startServer(t testing.TB, server *Server) net.Conn {
	clientEnd, serverEnd := newSocketPair(t)
	done := make(chan struct{})
	go func() {
		defer close(done)
		server.ServeConn(serverEnd)
	}()
	t.Cleanup(func() {
		clientEnd.Close()
		<-done
	})
	return clientEnd
}

// rawPeer writes and reads single frames.
type rawPeer struct {
	*http2.Framer
	t       testing.TB
	encoder *hpack.Encoder
	block   bytes.Buffer
}

func newRawPeer(t testing.TB, w io.Writer, r io.Reader) *rawPeer {
	p := &rawPeer{Framer: http2.NewFramer(w, r), t: t}
	p.encoder, p.ReadMetaHeaders = hpack.NewEncoder(&p.block), hpack.NewDecoder(defaultHeaderTableSize, nil)
	return p
}

func newRawClient(t *testing.T, server *Server) *rawPeer {
	conn := startServer(t, server)
	checkNoError(t, conn.SetDeadline(time.Now().Add(20*time.Second)))
	_, _ = io.WriteString(conn, http2.ClientPreface)
	p := newRawPeer(t, conn, conn)
	checkNoError(t, p.WriteSettings())
	return p
}

// newRawOrigin returns an origin that has received a GET on stream 1, with the client's side of it.
func newRawOrigin(t *testing.T, preface Preface, budget *Budget, settings ...http2.Setting) (*rawPeer, *ClientConn, *ClientStream) {
	clientEnd, originEnd := newSocketPair(t)
	checkNoError(t, originEnd.SetDeadline(time.Now().Add(20*time.Second)))
	client, stream := NewClientConn(clientEnd, preface, budget)
	t.Cleanup(client.Close)
	stream.Send(getRequest)
	_, _ = io.CopyN(io.Discard, originEnd, int64(len(http2.ClientPreface)))
	p := newRawPeer(t, originEnd, originEnd)
	checkNoError(t, p.WriteSettings(settings...))
	readFrameOfType[*http2.MetaHeadersFrame](p)
	waitForCondition(t, "the SETTINGS arrive", func() bool { _, received := client.WaitForSettings(); return received })
	return p, client, stream
}

var getRequest = h1.Request{Method: "GET", Host: "origin.test", Target: "/"}

// encodeFields takes names and values in turn.
func (p *rawPeer) encodeFields(fields ...string) []byte {
	p.block.Reset()
	for i := 1; i < len(fields); i += 2 {
		checkNoError(p.t, p.encoder.WriteField(hpack.HeaderField{Name: fields[i-1], Value: fields[i], Sensitive: fields[i-1] == "authorization"}))
	}
	return p.block.Bytes()
}

func (p *rawPeer) writeFields(id uint32, endStream bool, fields ...string) {
	checkNoError(p.t, p.WriteHeaders(http2.HeadersFrameParam{StreamID: id, EndStream: endStream, EndHeaders: true, BlockFragment: p.encodeFields(fields...)}))
}

func (p *rawPeer) writeRequest(id uint32, endStream bool, fields ...string) {
	p.writeFields(id, endStream, append([]string{":method", "POST", ":scheme", "https", ":authority", "origin.test", ":path", "/"}, fields...)...)
}

// readFrameOfType skips frames of other types.
func readFrameOfType[F http2.Frame](p *rawPeer) F {
	p.t.Helper()
	for {
		frame, err := p.ReadFrame()
		checkNoError(p.t, err)
		if f, ok := frame.(F); ok {
			return f
		}
	}
}

type bodyReader struct{ *ClientStream }

func (r bodyReader) Read(p []byte) (int, error) { return r.ReadBody(p, time.Time{}) }

func readResponse(s *ClientStream) (*h1.Response, []byte, error) {
	response, err := s.Receive(time.Now().Add(20 * time.Second))
	if err != nil {
		return nil, nil, err
	}
	body, err := io.ReadAll(bodyReader{s})
	return response, body, err
}

// echoBody streams the request's body and trailer back.
func echoBody(w h1.ResponseWriter, r *h1.Request) {
	w.WriteHead(&h1.Response{Status: 200})
	if r.Body != nil {
		if _, err := io.Copy(w, r.Body); err != nil {
			w.Abort()
			return
		}
	}
	_ = w.Finish(h1.ReadTrailer(r.Body))
}

type bodyWithTrailer struct {
	io.Reader
	trailer h1.Header
}

func (b bodyWithTrailer) Trailer() h1.Header { return b.trailer }
