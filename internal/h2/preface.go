package h2

import (
	"bytes"
	"strconv"

	"golang.org/x/net/http2"

	"github.com/exitvane/exitvane/internal/h1"
)

const (
	// maxPrefaceSize bounds the frames that are recorded. Browsers send about 100 bytes.
	maxPrefaceSize = 1 << 10
	// maxHeaderTableSize bounds the HPACK table that an origin is offered. Browsers offer 64 KiB.
	maxHeaderTableSize = 256 << 10
	// maxFirstStreamID leaves a connection nearly all of its stream ids.
	maxFirstStreamID = 1 << 10
)

// Preface holds the SETTINGS, WINDOW_UPDATE and PRIORITY frames that a client sent before its first request.
// It is comparable. The zero value stands for a client that did not speak HTTP/2.
type Preface struct {
	frames        string
	firstStreamID uint32
	// These are what frames announce.
	connectionWindowSize, streamWindowSize int64
	headerTableSize, maxFrameSize          uint32
}

// emptyPreface has the values that apply before any frame.
var emptyPreface = Preface{
	firstStreamID: 1, connectionWindowSize: defaultWindowSize, streamWindowSize: defaultWindowSize,
	headerTableSize: defaultHeaderTableSize, maxFrameSize: defaultFrameSize,
}

// Key is equal for prefaces that look the same to an origin.
func (p Preface) Key() string { return strconv.Itoa(int(p.firstStreamID)) + p.frames }

// defaultPreface is sent for a client that did not speak HTTP/2.
var defaultPreface = func() Preface {
	p := emptyPreface
	p.addSettings([]http2.Setting{
		{ID: http2.SettingEnablePush, Val: 0}, {ID: http2.SettingInitialWindowSize, Val: largeWindowSize},
		{ID: http2.SettingMaxHeaderListSize, Val: maxHeaderListSize},
	})
	p.addWindowUpdate(1 << 30)
	return p
}()

// addFrame records a frame that has passed validation, if it is of a type that is replayed.
func (p *Preface) addFrame(frame http2.Frame) {
	if p.frames != "" && len(p.frames)+int(frame.Header().Length) > maxPrefaceSize {
		return
	}
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		if !f.IsAck() {
			settings := make([]http2.Setting, min(f.NumSettings(), maxPrefaceSize/6))
			for i := range settings {
				settings[i] = f.Setting(i)
			}
			p.addSettings(settings)
		}
	case *http2.WindowUpdateFrame:
		p.addWindowUpdate(f.Increment)
	case *http2.PriorityFrame:
		p.appendFrame(func(w *http2.Framer) error { return w.WritePriority(f.StreamID, f.PriorityParam) })
	}
}

func (p *Preface) addSettings(settings []http2.Setting) {
	for i, setting := range settings {
		switch setting.ID {
		case http2.SettingHeaderTableSize:
			settings[i].Val = min(setting.Val, maxHeaderTableSize)
			p.headerTableSize = max(p.headerTableSize, settings[i].Val)
		case http2.SettingInitialWindowSize:
			p.streamWindowSize = int64(setting.Val)
		case http2.SettingMaxFrameSize:
			p.maxFrameSize = setting.Val
		}
	}
	p.appendFrame(func(w *http2.Framer) error { return w.WriteSettings(settings...) })
}

func (p *Preface) addWindowUpdate(increment uint32) {
	p.connectionWindowSize += int64(increment)
	p.appendFrame(func(w *http2.Framer) error { return w.WriteWindowUpdate(0, increment) })
}

func (p *Preface) appendFrame(write func(*http2.Framer) error) {
	var frame bytes.Buffer
	_ = write(http2.NewFramer(&frame, nil))
	p.frames += frame.String()
}

// requestMetadata is what a request has in HTTP/2 beyond h1.Request, whose Metadata it is.
type requestMetadata struct {
	// source identifies the client's connection, and streamID the request on it.
	source       *Preface
	streamID     uint32
	pseudoFields h1.Header
	priority     http2.PriorityParam
	// windowIncrement is that of a WINDOW_UPDATE which came right after the HEADERS, or 0.
	windowIncrement uint32
}

// defaultMetadata is used for a client that did not speak HTTP/2.
var defaultMetadata = &requestMetadata{pseudoFields: h1.Header{{Name: ":method"}, {Name: ":scheme", Value: "https"}, {Name: ":authority"}, {Name: ":path"}}}
