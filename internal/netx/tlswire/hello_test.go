package tlswire

import (
	"crypto/tls"
	"errors"
	"net"
	"slices"
	"testing"
)

func newHandshakeRecord(payload []byte) []byte {
	return append([]byte{RecordHandshake, majorVersion, 1, byte(len(payload) >> 8), byte(len(payload))}, payload...)
}

// newHelloMessage is the smallest ClientHello with one empty extension.
func newHelloMessage(extension byte) []byte {
	body := append(make([]byte, 2+32), 0, 0, 2, 0x13, 1, 1, 0, 0, 4, 0, extension, 0, 0)
	return append([]byte{ClientHello, 0, 0, byte(len(body))}, body...)
}

func captureHello() []byte {
	client, server := net.Pipe()
	defer server.Close()
	go tls.Client(client, &tls.Config{ServerName: "shop.test"}).Handshake() //nolint:errcheck // it gets no response
	buf := make([]byte, MaxHelloSize)
	n, _ := server.Read(buf)
	return buf[:n]
}

func TestOnlyALoneHelloWithoutEarlyDataIsReplayable(t *testing.T) {
	message := newHelloMessage(0)
	for name, c := range map[string]struct {
		data     []byte
		expected string
	}{
		"Go's":             {captureHello(), "replayable"},
		"in two records":   {slices.Concat(newHandshakeRecord(message[:9]), newHandshakeRecord(message[9:])), "replayable"},
		"incomplete":       {captureHello()[:100], "incomplete"},
		"with early data":  {newHandshakeRecord(newHelloMessage(ExtensionEarlyData)), "not replayable"},
		"followed by data": {append(captureHello(), RecordApplicationData), "not replayable"},
		"another message":  {newHandshakeRecord([]byte{2, 0, 0, 0}), "not replayable"},
		"cleartext":        {[]byte("G"), "not replayable"},
	} {
		if got := classifyHello(c.data); got != c.expected {
			t.Errorf("%s: got %s, expected %s", name, got, c.expected)
		}
	}
}

func FuzzHello(f *testing.F) {
	f.Add(captureHello())
	f.Add(newHandshakeRecord(newHelloMessage(0)))
	f.Add(newHandshakeRecord(newHelloMessage(ExtensionEarlyData)))
	f.Fuzz(func(t *testing.T, data []byte) {
		if classifyHello(data) != "replayable" {
			return
		}
		if classifyHello(append(slices.Clone(data), newHandshakeRecord([]byte("x"))...)) == "replayable" {
			t.Error("bytes after a hello could be replayed")
		}
		if classifyHello(data[:len(data)-1]) != "incomplete" {
			t.Error("the beginning of a hello was not reported as incomplete")
		}
	})
}

func classifyHello(data []byte) string {
	switch err := CheckReplayable(data); {
	case err == nil:
		return "replayable"
	case errors.Is(err, ErrIncomplete):
		return "incomplete"
	}
	return "not replayable"
}
