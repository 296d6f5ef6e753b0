package tunnel

import (
	"bytes"
	"math"
	"net/http"
	"strings"

	"github.com/exitvane/exitvane/internal/h1"
)

// maxPipelined is how many requests may await their responses. Past it the tunnel is no longer parsed.
const maxPipelined = 64

// beginsRequest reports whether data is a prefix of an HTTP/1 request.
func beginsRequest(data []byte) bool {
	line, _, complete := bytes.Cut(data, []byte("\n"))
	method, rest, _ := strings.Cut(string(line), " ")
	_, version, _ := strings.Cut(rest, " ")
	if method == "" || strings.ContainsFunc(method, func(r rune) bool { return r < 'A' || r > 'Z' }) {
		return false
	}
	return strings.HasPrefix(version, "HTTP/1.") || !complete && strings.HasPrefix("HTTP/1.", version)
}

// A messageStream is the position in one direction of HTTP/1.
type messageStream struct {
	// partialHead holds a head that spans reads.
	partialHead []byte
	body        h1.BodyDecoder
}

func (m *messageStream) isBetweenMessages() bool { return m.body.Done() && len(m.partialHead) == 0 }

// readHead returns an empty head until it is complete.
func (m *messageStream) readHead(data []byte) (head string, rest []byte, err error) {
	buffered := len(m.partialHead)
	if buffered == 0 {
		// A line end may follow a body (RFC 9112, section 2.2).
		data = bytes.TrimLeft(data, "\r\n")
	} else {
		data = append(m.partialHead, data...)
	}
	// Only the last line of what was buffered is searched again.
	searched := bytes.LastIndexByte(data[:buffered], '\n') + 1
	switch length := h1.HeadLength(data[searched:]); {
	case length > 0:
		m.partialHead = nil
		return string(data[:searched+length]), data[searched+length:], nil
	case len(data) > h1.MaxHeadSize:
		return "", nil, h1.ErrHeadTooLarge
	case buffered == 0:
		data = bytes.Clone(data)
	}
	m.partialHead = data
	return "", nil, nil
}

// cleartextParser follows unencrypted HTTP/1 in a tunnel.
type cleartextParser struct {
	emit       func(Exchange)
	prefixSize int
	streams    [2]messageStream
	// pending holds the exchanges whose responses have not ended, oldest first.
	pending []Exchange
	// stopped is set when the bytes are no longer HTTP/1.
	stopped bool
}

func (p *cleartextParser) parseClientData(data []byte) (requests int) {
	m := &p.streams[toServer]
	for len(data) > 0 && !p.stopped {
		var head string
		var err error
		if wasBetween := m.isBetweenMessages(); !m.body.Done() {
			_, data, err = m.body.Decode(data)
		} else if head, data, err = m.readHead(data); wasBetween && (head != "" || !m.isBetweenMessages()) {
			requests++
		}
		p.stopped = err != nil || head != "" && !p.addRequest(head)
	}
	return requests
}

func (p *cleartextParser) addRequest(head string) (ok bool) {
	request, err := h1.ParseRequest(head)
	if err != nil || request.Method == http.MethodConnect || len(p.pending) == maxPipelined {
		return false
	}
	p.streams[toServer].body = h1.NewRequestDecoder(request)
	p.pending = append(p.pending, Exchange{RequestSize: int64(len(head)), Requests: 1, IsHTTP: true, Cleartext: &Cleartext{Request: request}})
	return true
}

func (p *cleartextParser) parseServerData(data []byte) {
	m := &p.streams[toClient]
	for len(data) > 0 && !p.stopped {
		var err error
		if m.body.Done() {
			data, err = p.parseResponseHead(data)
		} else {
			data, err = p.parseResponseBody(data)
		}
		if p.stopped = p.stopped || err != nil; err == nil && m.body.Done() && len(p.pending) > 0 && p.pending[0].Cleartext.Response != nil {
			p.emitOldest()
		}
	}
}

func (p *cleartextParser) parseResponseHead(data []byte) (rest []byte, err error) {
	m := &p.streams[toClient]
	head, rest, err := m.readHead(data)
	if p.stopped = head != "" && len(p.pending) == 0; head == "" || p.stopped {
		return rest, err
	}
	response, err := h1.ParseResponse(head)
	if err != nil {
		return nil, err
	}
	if p.stopped = response.Status == http.StatusSwitchingProtocols; response.Status >= http.StatusOK || p.stopped {
		x := &p.pending[0]
		x.Cleartext.Response, x.ResponseSize, x.Last = response, int64(len(head)), !response.KeepsAlive()
		m.body, err = h1.NewResponseDecoder(response, x.Cleartext.Request.Method)
	}
	return rest, err
}

func (p *cleartextParser) parseResponseBody(data []byte) (rest []byte, err error) {
	c, body := p.pending[0].Cleartext, &p.streams[toClient].body
	payload, rest, err := body.Decode(data)
	if prefix := payload[:min(len(payload), p.prefixSize-len(c.BodyPrefix))]; body.Done() && c.BodySize == 0 {
		c.BodyPrefix = prefix // A body that comes in one read needs no copy.
	} else {
		c.BodyPrefix = append(c.BodyPrefix, prefix...)
	}
	c.BodySize += int64(len(payload))
	return rest, err
}

func (p *cleartextParser) emitOldest() {
	x := p.pending[0]
	p.pending[0], p.pending = Exchange{}, p.pending[1:]
	x.ResponseSize += x.Cleartext.BodySize
	p.emit(x)
}

func (p *cleartextParser) emitLastExchange(serverClosed bool) {
	if !p.stopped && len(p.pending) > 0 && p.pending[0].Cleartext.Response != nil {
		x, endsAtClose := &p.pending[0], p.streams[toClient].body.EndsAtClose()
		x.Last, x.Inexact, x.Truncated = true, !endsAtClose || !serverClosed, !endsAtClose && serverClosed
		p.emitOldest()
	}
	p.stopped = true
}

func (p *cleartextParser) spliceableBytes(d direction) int64 {
	switch {
	case p.stopped:
		return math.MaxInt64
	case d == toClient && (len(p.pending) == 0 || len(p.pending[0].Cleartext.BodyPrefix) < p.prefixSize):
		return 0
	}
	// The body's last byte must be parsed, as it ends the exchange.
	return max(0, p.streams[d].body.PayloadAhead()-1)
}

func (p *cleartextParser) skipBytes(d direction, n int64) {
	if p.stopped {
		return
	}
	if p.streams[d].body.SkipPayload(n); d == toClient {
		p.pending[0].Cleartext.BodySize += n
	}
}

func (p *cleartextParser) isIdle() bool {
	return !p.stopped && len(p.pending) == 0 && p.streams[toServer].isBetweenMessages() && p.streams[toClient].isBetweenMessages()
}
