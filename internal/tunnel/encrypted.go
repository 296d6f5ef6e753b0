package tunnel

import (
	"math"

	"github.com/exitvane/exitvane/internal/netx/tlswire"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Plaintext sizes, in bytes, by which TLS records are classified.
const (
	// alertSize is that of a close_notify, which TLS 1.3 sends as application data.
	alertSize = 2
	// No HTTP/1 request is smaller than minRequestSize. A response has begun at minResponseSize, which exceeds a "100 Continue".
	minRequestSize, minResponseSize = 26, 36
	// maxSettingsSize bounds HTTP/2's opening frames, and maxPrefaceSize the same with the client's preface.
	maxSettingsSize, maxPrefaceSize = 64, 100
	frameHeaderSize                 = 9
	// maxTicketSize bounds a record of session tickets, and maxUpgradeSize a "101 Switching Protocols" with its cookies.
	maxTicketSize, maxUpgradeSize = 2 << 10, 2 << 10
	// minDataRecordSize is seldom reached by HTTP/2's compressed requests, and always by the parts of a large upload.
	minDataRecordSize = 1 << 10
	// maxParsedSize is how much of a request or a response is followed record by record. The rest may be spliced.
	maxParsedSize = 256 << 10
)

// isControlRecord goes by the sizes of HTTP/2's acknowledgements, window updates and pings. Two of them
// in a record have the size of a compressed request, but come only at the start or with a large body.
func (p *tlsParser) isControlRecord(size int) bool {
	const ack, windowUpdate, ping, minUpdatedWindow = 9, 13, 17, 4 << 10
	if size == ack+windowUpdate || size == 2*windowUpdate {
		return p.emitted == 0 && !p.hasResponse() || max(p.request.bytes, p.response.bytes, p.previousResponse.bytes) >= minUpdatedWindow
	}
	return size == ack || size == windowUpdate || size == ping
}

// A flight is the records that one side sends before the other does.
type flight struct {
	bytes   int64
	records int
	// It begins with repeats records of firstSize.
	firstSize, lastSize, repeats int
}

func (f *flight) addRecord(size int) {
	if f.records == 0 {
		f.firstSize = size
	}
	if size == f.firstSize && f.repeats == f.records {
		f.repeats++
	}
	f.bytes += int64(size)
	f.records++
	f.lastSize = size
}

// isCompleteRepeat reports whether a response in transit is a complete repeat of an earlier one.
func (f flight) isCompleteRepeat(earlier flight) bool {
	const (
		// A record of at most maxLastChunkSize may be the chunk that ends a body.
		maxLastChunkSize = 8
		// lastSizeTolerance is how much the last records of two responses from one template may differ.
		lastSizeTolerance = 128
		// A record whose size is a multiple of bufferUnit has filled a buffer, so another is likely to follow.
		bufferUnit = 1 << 10
	)
	return f.records == earlier.records && outcome.IsSimilarSize(f.bytes, earlier.bytes) && f.lastSize%bufferUnit != 0 &&
		(f.lastSize <= maxLastChunkSize) == (earlier.lastSize <= maxLastChunkSize) &&
		max(f.lastSize-earlier.lastSize, earlier.lastSize-f.lastSize) <= lastSizeTolerance
}

// A protocol is what a TLS tunnel appears to carry.
type protocol uint8

const (
	http1 protocol = iota
	http2
	// otherProtocol includes WebSocket. It ends the parsing.
	otherProtocol
)

// tlsParser finds exchanges inside TLS: a response is what the server sends between two flights of the client.
type tlsParser struct {
	emit        func(Exchange)
	isHTTPSPort bool

	streams   [2]tlswire.Scanner
	handshake tlsHandshake
	protocol  protocol
	// multiplexed is set once HTTP/2 requests have overlapped.
	multiplexed, sawSettings bool

	request, response, previousResponse flight
	// requests counts those in the open exchange, and newRequests those in the current call of parseClientData.
	requests, newRequests int
	// interrupted is set when the client has sent a non-request during a response, and resumed once the server has sent more.
	interrupted, resumed bool
	// emitted counts the exchanges that have ended.
	emitted int
	// upgradeRequestSize is that of the first request, if its response could be a 101. repeatsHeaders is set once a later one has had that size.
	upgradeRequestSize int64
	repeatsHeaders     bool
}

func (p *tlsParser) parseClientData(data []byte) (requests int) {
	if p.protocol == otherProtocol {
		return 0
	}
	p.newRequests = 0
	p.handshake.parseHello(toServer, data)
	unparsed := p.streams[toServer].Scan(data, p.addClientRecord)
	p.request.bytes += int64(unparsed)
	return p.newRequests
}

func (p *tlsParser) addClientRecord(kind byte, payloadSize int) {
	if !p.handshake.done {
		p.handshake.addClientRecord(kind, payloadSize)
		return
	}
	size := payloadSize - p.handshake.overhead
	if kind != tlswire.RecordApplicationData || size == alertSize && p.handshake.server.TLS13 || p.protocol == otherProtocol {
		return
	}
	if !p.handshake.mayBeHTTP() {
		p.protocol = otherProtocol
		return
	}
	p.detectHTTP2(size)
	beginsRequest := p.request.records == 0
	switch {
	case p.protocol == http2 && p.isControlRecord(size):
		return
	case p.hasResponse() && p.protocol == http1 && !p.mayBeRequest(size):
		// The rest of a request that got an early response or crossed by a ticket, or else not HTTP.
		p.interrupted = true
	case p.hasResponse():
		p.emitExchange(p.openExchange())
		beginsRequest = true
	case !beginsRequest && p.protocol == http2 && (p.emitted > 0 || p.request.bytes > maxPrefaceSize):
		// A second request, or the body of the first. Only a large body can be distinguished.
		p.multiplexed, beginsRequest = true, max(size, p.request.lastSize) < minDataRecordSize
	}
	if p.request.addRecord(size); beginsRequest {
		p.requests++
		p.newRequests++
	}
}

// detectHTTP2 goes by frames that are too small for HTTP/1.
func (p *tlsParser) detectHTTP2(size int) {
	small := p.isControlRecord(size) || p.emitted == 0 && size >= frameHeaderSize && size <= maxSettingsSize
	if p.protocol == http1 && (p.handshake.server.HTTP2 || p.handshake.mayBeHTTP2() && small) {
		p.protocol = http2
	}
}

// mayBeRequest distinguishes HTTP/1, which repeats its headers, from the messages that follow an upgrade.
func (p *tlsParser) mayBeRequest(size int) bool {
	if x := p.openExchange(); p.emitted == 0 && x.ResponseSize-x.TicketBytes <= maxUpgradeSize {
		p.upgradeRequestSize = x.RequestSize
	}
	return size >= minRequestSize && int64(size) > p.upgradeRequestSize/2
}

func (p *tlsParser) parseServerData(data []byte) {
	if p.protocol == otherProtocol || len(data) == 0 {
		return
	}
	p.handshake.parseHello(toClient, data)
	unparsed := p.streams[toClient].Scan(data, p.addServerRecord)
	p.response.bytes += int64(unparsed)
}

func (p *tlsParser) addServerRecord(kind byte, payloadSize int) {
	size := payloadSize - p.handshake.overhead
	if !p.handshake.done || kind != tlswire.RecordApplicationData || size <= 0 {
		return
	}
	if p.response.records == 0 || p.hasOnlyTickets() {
		p.detectHTTP2(size)
	}
	switch {
	case p.protocol == http2 && p.isControlRecord(size):
	case p.protocol == http2 && p.emitted == 0 && !p.sawSettings && size <= maxSettingsSize:
		p.sawSettings = true
	case p.request.records > 0:
		p.response.addRecord(size)
		if p.interrupted && p.resumed {
			// The server keeps replying to what cannot be requests.
			p.protocol = otherProtocol
		}
		p.interrupted, p.resumed = false, p.resumed || p.interrupted
	case !p.handshake.server.TLS13:
		// The server speaks first. In TLS 1.3 this would be a ticket.
		p.protocol = otherProtocol
	}
}

// hasOnlyTickets reports whether the first response so far is what OpenSSL sends after each handshake: two tickets.
func (p *tlsParser) hasOnlyTickets() bool {
	return p.mayHaveTickets() && p.response.records == 2 && p.response.repeats == 2
}

func (p *tlsParser) mayHaveTickets() bool {
	return p.emitted == 0 && p.handshake.server.TLS13 && p.response.firstSize <= maxTicketSize
}

func (p *tlsParser) hasResponse() bool {
	return (p.response.bytes >= minResponseSize || p.protocol == http2 && p.response.bytes > 0) && !p.hasOnlyTickets()
}

func (p *tlsParser) isWithinRecord() bool {
	return !p.streams[toClient].IsBetweenRecords() && !p.streams[toClient].IsDesynced
}

func (p *tlsParser) openExchange() Exchange {
	x := Exchange{RequestSize: int64(p.request.firstSize), ResponseSize: p.response.bytes, Requests: p.requests, Inexact: p.multiplexed || p.isWithinRecord()}
	if x.IsHTTP2 = p.protocol == http2; x.IsHTTP2 {
		x.RequestSize = int64(p.request.lastSize)
	}
	if tickets := int64(p.response.firstSize * min(p.response.repeats, 2)); p.mayHaveTickets() && x.ResponseSize-tickets >= minResponseSize {
		x.TicketBytes = tickets
	}
	// Without ALPN or the port to go by, the sizes must be those of HTTP libraries, and unlike an echo's.
	const minRequestHead, minResponseHead = 64, 100
	x.IsHTTP = p.isHTTPSPort || p.handshake.client.HasALPN ||
		x.RequestSize >= minRequestHead && x.ResponseSize >= minResponseHead && x.RequestSize != x.ResponseSize
	return x
}

func (p *tlsParser) emitExchange(x Exchange) {
	// Two URLs differ in length by less than an upgrade's own headers take.
	const urlTolerance = 32
	if difference := x.RequestSize - p.upgradeRequestSize; p.emitted > 0 && p.upgradeRequestSize > 0 {
		p.repeatsHeaders = p.repeatsHeaders || max(difference, -difference) <= urlTolerance
		x.MayBeUpgraded = !p.repeatsHeaders
	}
	p.previousResponse = p.response
	if p.response.repeats == 2 && x.TicketBytes > 0 {
		p.previousResponse.bytes, p.previousResponse.records = x.ResponseSize-x.TicketBytes, p.response.records-2
	}
	p.emitted++
	p.request, p.response, p.requests, p.interrupted, p.resumed = flight{}, flight{}, 0, false, false
	p.emit(x)
}

func (p *tlsParser) emitLastExchange(serverClosed bool) {
	if p.protocol != otherProtocol && p.hasResponse() {
		x := p.openExchange()
		x.Last, x.Truncated = true, serverClosed && p.isWithinRecord()
		p.emitExchange(x)
	}
	p.protocol = otherProtocol
}

func (p *tlsParser) spliceableBytes(d direction) int64 {
	// Multiplexed responses never add up to one large flight. After a response, the client's next bytes are a request.
	if p.protocol == otherProtocol || d == toClient && (p.multiplexed || p.response.bytes > maxParsedSize) ||
		d == toServer && p.request.bytes > maxParsedSize && !p.hasResponse() {
		return math.MaxInt64
	}
	return 0
}

func (p *tlsParser) skipBytes(d direction, n int64) {
	f := &p.request
	if d == toClient {
		f = &p.response
	}
	// The current record was counted in full at its header.
	f.bytes += n - int64(p.streams[d].Remaining)
	p.streams[d] = tlswire.Scanner{IsDesynced: true}
}

func (p *tlsParser) isIdle() bool {
	return p.protocol != otherProtocol && !p.multiplexed && !p.resumed && p.hasResponse() && p.response.isCompleteRepeat(p.previousResponse) &&
		p.streams[toClient].IsBetweenRecords() && p.streams[toServer].IsBetweenRecords()
}
