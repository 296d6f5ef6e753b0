package h2

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/http2"

	"github.com/exitvane/exitvane/internal/h1"
)

func TestClientExchangesConcurrentBodiesAndTrailersWithNetHTTP(t *testing.T) {
	origin := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusEarlyHints)
		w.Header().Set("Trailer", "Sum")
		_, _ = io.Copy(w, r.Body)
		w.Header().Set("Sum", r.Trailer.Get("Sum"))
	}))
	origin.Config.Protocols = new(http.Protocols)
	origin.Config.Protocols.SetUnencryptedHTTP2(true)
	origin.Start()
	defer origin.Close()
	smallWindows := emptyPreface
	smallWindows.addSettings([]http2.Setting{{ID: http2.SettingInitialWindowSize, Val: 0}})
	for _, preface := range []Preface{{}, smallWindows} {
		conn, err := net.Dial("tcp", origin.Listener.Addr().String())
		checkNoError(t, err)
		client, stream := NewClientConn(conn, preface, new(Budget))
		var requests sync.WaitGroup
		for seed := range 44 {
			expected, s := generateBody(seed), stream
			s.Send(h1.Request{
				Method: "POST", Host: "origin.test", Target: "/", Header: h1.Header{{Name: "Trailer", Value: "Sum"}, {Name: "Connection", Value: "keep-alive"}},
				Body: bodyWithTrailer{bytes.NewReader(expected), h1.Header{{Name: "Sum", Value: "7"}}},
			})
			requests.Go(func() {
				defer s.Close()
				if response, body, err := readResponse(s); err != nil || response.Status != 200 || !bytes.Equal(body, expected) || s.Trailer().Get("sum") != "7" {
					t.Errorf("%+v with %d of %d bytes, error %v", response, len(body), len(expected), err)
				}
			})
			waitForCondition(t, "a stream is free", func() bool { stream = client.NewStream(); return stream != nil })
		}
		requests.Wait()
		client.Close()
	}
}

func TestOriginReceivesTheClientsFramesByteForByte(t *testing.T) {
	var sent bytes.Buffer
	sent.WriteString(http2.ClientPreface)
	p := newRawPeer(t, &sent, nil)
	_ = p.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: 131072}, http2.Setting{ID: 0x1a2a, Val: 7}, http2.Setting{ID: http2.SettingHeaderTableSize, Val: 65536})
	_ = p.WriteWindowUpdate(0, 12517377)
	_ = p.WritePriority(3, http2.PriorityParam{Weight: 200})
	_ = p.WritePriority(5, http2.PriorityParam{StreamDep: 3, Weight: 100})
	_ = p.WriteHeaders(http2.HeadersFrameParam{
		StreamID: 15, EndStream: true, EndHeaders: true, Priority: http2.PriorityParam{StreamDep: 5, Weight: 41},
		BlockFragment: p.encodeFields(":method", "GET", ":path", "/100%", ":authority", "origin.test", ":scheme", "https",
			"zebra", "1", "cookie", "b=2", "authorization", "secret", "cookie", "a=1", "te", "trailers"),
	})
	_ = p.WriteWindowUpdate(15, 12451840)

	proxyEnd, originEnd := newSocketPair(t)
	var preface Preface
	server := newServer(t, func(_ h1.ResponseWriter, r *h1.Request) {
		_, stream := NewClientConn(proxyEnd, preface, new(Budget))
		stream.Send(h1.Request{Method: r.Method, Host: r.Host, Target: r.Target, Header: r.Header, Metadata: r.Metadata})
	})
	server.OnPreface = func(recorded Preface) { preface = recorded }
	_, _ = startServer(t, server).Write(sent.Bytes())
	received := make([]byte, sent.Len())
	checkNoError(t, originEnd.SetDeadline(time.Now().Add(20*time.Second)))
	if _, err := io.ReadFull(originEnd, received); err != nil || !bytes.Equal(received, sent.Bytes()) {
		t.Errorf("received %x, %v\nexpected %x", received, err, sent.Bytes())
	}
}

func TestDependenciesAreTranslatedToTheOriginsStreamIDs(t *testing.T) {
	origin, client, _ := newRawOrigin(t, Preface{}, new(Budget))
	source := new(Preface)
	for _, c := range []struct{ id, parentID, expectedParentID uint32 }{{21, 19, 0}, {25, 21, 3}} {
		request := getRequest
		request.Metadata = &requestMetadata{
			source: source, streamID: c.id, pseudoFields: defaultMetadata.pseudoFields,
			priority: http2.PriorityParam{StreamDep: c.parentID, Exclusive: true, Weight: 219},
		}
		client.NewStream().Send(request)
		if priority := readFrameOfType[*http2.MetaHeadersFrame](origin).Priority; priority.StreamDep != c.expectedParentID || priority.Weight != 219 {
			t.Errorf("stream %d has priority %+v", c.id, priority)
		}
	}
}

func TestOnlyRequestsThatTheOriginDisownsAreUnprocessed(t *testing.T) {
	for name, c := range map[string]struct {
		respond  func(*rawPeer) error
		expected bool
	}{
		"REFUSED_STREAM":      {func(p *rawPeer) error { return p.WriteRSTStream(1, http2.ErrCodeRefusedStream) }, true},
		"HTTP_1_1_REQUIRED":   {func(p *rawPeer) error { return p.WriteRSTStream(1, http2.ErrCodeHTTP11Required) }, true},
		"GOAWAY before it":    {func(p *rawPeer) error { return p.WriteGoAway(0, http2.ErrCodeInternal, nil) }, true},
		"INTERNAL_ERROR":      {func(p *rawPeer) error { return p.WriteRSTStream(1, http2.ErrCodeInternal) }, false},
		"DATA before HEADERS": {func(p *rawPeer) error { return p.WriteData(1, true, nil) }, false},
	} {
		origin, _, stream := newRawOrigin(t, Preface{}, new(Budget))
		checkNoError(t, c.respond(origin))
		if _, _, err := readResponse(stream); err == nil || errors.Is(err, ErrUnprocessed) != c.expected {
			t.Errorf("%s: error %v", name, err)
		}
	}
}

func TestResponseSurvivesGoAwayPushAndAFinalReset(t *testing.T) {
	origin, client, stream := newRawOrigin(t, Preface{}, new(Budget))
	_ = origin.WriteGoAway(1, http2.ErrCodeNo, nil)
	_ = origin.WritePushPromise(http2.PushPromiseParam{StreamID: 1, PromiseID: 2, EndHeaders: true, BlockFragment: origin.encodeFields(":path", "/pushed", "name", "indexed")})
	origin.writeFields(2, false, ":status", "200")
	_ = origin.WriteData(2, true, []byte("pushed"))
	origin.writeFields(1, false, ":status", "200", "name", "indexed")
	_ = origin.WriteData(1, true, []byte("page"))
	_ = origin.WriteRSTStream(1, http2.ErrCodeNo)
	if response, body, err := readResponse(stream); err != nil || string(body) != "page" || response.Header.Get("name") != "indexed" || client.IsUsable() {
		t.Errorf("%+v with body %q, error %v", response, body, err)
	}
}

func TestFailedWriteCostsNoOtherStreamItsResponse(t *testing.T) {
	origin, client, stream := newRawOrigin(t, Preface{}, new(Budget))
	checkNoError(t, client.transport.(*net.TCPConn).CloseWrite())
	if second := client.NewStream(); second != nil {
		second.Send(getRequest)
	}
	waitForCondition(t, "the write fails", func() bool { return !client.IsUsable() })
	origin.writeFields(1, true, ":status", "200")
	_, _, err := readResponse(stream)
	checkNoError(t, err)
}

func TestTruncatedResponseFailsTheRead(t *testing.T) {
	for _, endStream := range []bool{true, false} {
		origin, _, stream := newRawOrigin(t, Preface{}, new(Budget))
		origin.writeFields(1, false, ":status", "200", "content-length", "8")
		_ = origin.WriteData(1, endStream, []byte("half"))
		_ = origin.WriteRSTStream(1, http2.ErrCodeNo)
		if _, _, err := readResponse(stream); err == nil {
			t.Errorf("END_STREAM %t: the body was read as complete", endStream)
		}
	}
}

func TestOriginsLimitsAreKeptWithoutSending(t *testing.T) {
	origin, client, _ := newRawOrigin(t, Preface{}, new(Budget),
		http2.Setting{ID: http2.SettingMaxConcurrentStreams, Val: 2}, http2.Setting{ID: http2.SettingMaxHeaderListSize, Val: 1000})
	stream, request := client.NewStream(), getRequest
	if client.NewStream() != nil {
		t.Error("a third stream was reserved")
	}
	request.Header = h1.Header{{Name: "Cookie", Value: strings.Repeat("c", 1000)}}
	stream.Send(request)
	if _, _, err := readResponse(stream); !errors.Is(err, ErrHeaderTooLarge) {
		t.Errorf("error %v", err)
	}
	stream.Close()
	client.NewStream().Send(getRequest)
	if next := readFrameOfType[*http2.MetaHeadersFrame](origin); next.StreamID != 3 || len(next.RegularFields()) > 0 {
		t.Errorf("the origin received %v", next.Fields)
	}
}

func TestUnreadResponseTakesBoundedMemoryWhateverTheWindow(t *testing.T) {
	preface := emptyPreface
	preface.addSettings([]http2.Setting{{ID: http2.SettingInitialWindowSize, Val: 1 << 30}})
	preface.addWindowUpdate(1 << 30)
	budget := new(Budget)
	origin, client, stream := newRawOrigin(t, preface, budget)
	origin.writeFields(1, false, ":status", "200")
	go func() {
		for data := make([]byte, defaultFrameSize); origin.WriteData(1, false, data) == nil; {
			continue
		}
	}()
	checkLimit := func(expected int64) {
		waitForCondition(t, "the buffer fills", func() bool { return budget.bufferedBytes.Load() >= expected })
		time.Sleep(50 * time.Millisecond)
		if buffered := budget.bufferedBytes.Load(); buffered > expected {
			t.Fatalf("%d bytes are buffered, expected at most %d", buffered, expected)
		}
	}
	checkLimit(soleStreamBufferSize)
	// A second stream must not wait behind the first, so reading resumes until the budget is exhausted.
	client.NewStream().Send(getRequest)
	checkLimit(maxBufferedBytes)
	waitForCondition(t, "the congested connection takes no new stream", func() bool {
		extra := client.NewStream()
		if extra != nil {
			extra.Close()
		}
		return extra == nil
	})
	if stream.Close(); budget.bufferedBytes.Load() != 0 {
		t.Error("the budget was not released")
	}
}

func TestTranslationToHTTP1KeepsTheOrder(t *testing.T) {
	header := h1.Header{{Name: "x-zebra", Value: "1"}, {Name: "cookie", Value: "b=2"}, {Name: "accept", Value: "*/*"}, {Name: "cookie", Value: "a=1"}}
	expected := h1.Header{{Name: "X-Zebra", Value: "1"}, {Name: "Cookie", Value: "b=2; a=1"}, {Name: "Accept", Value: "*/*"}}
	if translated := TranslateToHTTP1(header, defaultMetadata); !slices.Equal(translated, expected) || header[0].Name != "x-zebra" {
		t.Errorf("translated %v from %v", translated, header)
	}
}

// FuzzClient checks that a body which is read as complete has its declared length.
func FuzzClient(f *testing.F) {
	var seed bytes.Buffer
	p := newRawPeer(f, &seed, nil)
	_ = p.WriteSettings(http2.Setting{ID: http2.SettingHeaderTableSize, Val: 0})
	p.writeFields(1, false, ":status", "103")
	_ = p.WritePushPromise(http2.PushPromiseParam{StreamID: 1, PromiseID: 2, EndHeaders: true, BlockFragment: p.encodeFields(":path", "/")})
	p.writeFields(1, false, ":status", "200", "content-length", "4")
	_ = p.WriteDataPadded(1, false, []byte("page"), make([]byte, 3))
	p.writeFields(1, true, "sum", "7")
	_ = p.WriteGoAway(1, http2.ErrCodeNo, nil)
	f.Add(seed.Bytes())
	f.Fuzz(func(t *testing.T, frames []byte) {
		input, origin := io.Pipe()
		defer input.Close()
		_, stream := NewClientConn(&scriptedConn{input: input}, Preface{}, new(Budget))
		defer stream.Close()
		stream.Send(getRequest)
		go func() {
			_, _ = origin.Write(frames)
			origin.Close()
		}()
		response, body, err := readResponse(stream)
		if err == nil && response.HasBody("GET") {
			if declared := response.Header.Get("content-length"); declared != "" && strings.TrimLeft(declared, "0") != strings.TrimLeft(strconv.Itoa(len(body)), "0") {
				t.Errorf("%d bytes were read as complete, with content-length %s", len(body), declared)
			}
		}
	})
}

// BenchmarkConcurrentUploads sends 1 MiB on each of 200 streams of one connection.
func BenchmarkConcurrentUploads(b *testing.B) {
	const streamCount = 200
	body := make([]byte, 1<<20)
	conn := startServer(b, newServer(b, func(w h1.ResponseWriter, r *h1.Request) {
		if r.Body != nil {
			_, _ = io.Copy(io.Discard, r.Body)
		}
		w.WriteHead(&h1.Response{Status: http.StatusOK})
		_ = w.Finish(nil)
	}))
	client, first := NewClientConn(conn, Preface{}, new(Budget))
	defer client.Close()
	first.Send(getRequest)
	client.WaitForSettings()
	b.SetBytes(streamCount << 20)
	for b.Loop() {
		var uploads sync.WaitGroup
		for range streamCount {
			uploads.Go(func() {
				stream := client.NewStream()
				defer stream.Close()
				stream.Send(h1.Request{Method: "POST", Host: "origin.test", Target: "/", Body: bytes.NewReader(body)})
				if _, err := stream.Receive(time.Time{}); err != nil {
					b.Error(err)
				}
			})
		}
		uploads.Wait()
	}
}

func TestGoAwayForHTTP1DoesNotRepeatAnEarlierRequest(t *testing.T) {
	// The streams are visited in random order.
	for range 32 {
		origin, client, earlier := newRawOrigin(t, Preface{}, new(Budget))
		later := client.NewStream()
		later.Send(getRequest)
		readFrameOfType[*http2.MetaHeadersFrame](origin)
		checkNoError(t, origin.WriteGoAway(1, http2.ErrCodeHTTP11Required, nil))
		origin.writeFields(1, true, ":status", "200")
		if _, _, err := readResponse(later); !errors.Is(err, ErrHTTP1Required) {
			t.Fatalf("stream 3: error %v, expected ErrHTTP1Required", err)
		}
		if _, _, err := readResponse(earlier); err != nil {
			t.Fatalf("stream 1: error %v, expected its response", err)
		}
	}
}

func TestGoAwayForHTTP1AppliesToASoleStreamUntilItsResponseBegins(t *testing.T) {
	for _, hasResponse := range []bool{false, true} {
		origin, _, stream := newRawOrigin(t, Preface{}, new(Budget))
		if hasResponse {
			origin.writeFields(1, false, ":status", "200")
		}
		checkNoError(t, origin.WriteGoAway(1, http2.ErrCodeHTTP11Required, nil))
		checkNoError(t, origin.WriteData(1, true, []byte("page")))
		if _, body, err := readResponse(stream); hasResponse != (string(body) == "page") || hasResponse == errors.Is(err, ErrHTTP1Required) {
			t.Errorf("response begun %t: body %q, error %v", hasResponse, body, err)
		}
	}
}
