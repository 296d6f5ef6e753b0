package tlswire

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
)

// countingConn is a buffer that counts its calls.
type countingConn struct {
	net.Conn
	data      bytes.Buffer
	callCount int
}

func (c *countingConn) Read(p []byte) (int, error) {
	c.callCount++
	return c.data.Read(p)
}

func (c *countingConn) Write(p []byte) (int, error) {
	c.callCount++
	return c.data.Write(p)
}

// recordWriter frames its input as TLS does, with one write for each record.
type recordWriter struct{ io.Writer }

func (w recordWriter) Write(p []byte) (int, error) {
	for payload := range slices.Chunk(p, maxPlaintextSize) {
		_, _ = w.Writer.Write(append([]byte{23, 3, 3, byte(len(payload) >> 8), byte(len(payload))}, payload...))
	}
	return len(p), nil
}

func TestBatchTakesOneWriteAndTwoReadsThatStopAtRecordEnds(t *testing.T) {
	const recordSize = HeaderSize + maxPlaintextSize
	conn := new(countingConn)
	transport := &Transport{Conn: conn}
	if _, err := transport.WriteBatch(recordWriter{transport}, make([]byte, 4*maxPlaintextSize)); err != nil || conn.callCount != 1 {
		t.Fatalf("%d writes, error %v", conn.callCount, err)
	}
	conn.callCount = 0
	for offset, buf := 0, make([]byte, 64<<10); offset < 4*recordSize; {
		n, err := transport.Read(buf)
		if err != nil || offset%recordSize+n > recordSize {
			t.Fatalf("read %d bytes at offset %d, error %v", n, offset, err)
		}
		offset += n
	}
	if conn.callCount != 2 || transport.readBuffer != nil {
		t.Errorf("%d reads; a buffer is retained: %t", conn.callCount, transport.readBuffer != nil)
	}
}

func TestBytesAreUnchangedWhateverTheSizes(t *testing.T) {
	source := rand.NewChaCha8([32]byte{})
	random, transport := rand.New(source), &Transport{Conn: new(countingConn)}
	var expected, received bytes.Buffer
	for range 100 {
		message := make([]byte, random.IntN(1<<random.IntN(19)))
		_, _ = source.Read(message)
		_, _ = recordWriter{&expected}.Write(message)
		_, _ = transport.WriteBatch(recordWriter{transport}, message)
	}
	for err := error(nil); err == nil; {
		_, err = io.CopyN(&received, transport, 1+random.Int64N(1<<random.IntN(17)))
	}
	if !bytes.Equal(received.Bytes(), expected.Bytes()) {
		t.Errorf("received %d bytes that differ from the %d sent", received.Len(), expected.Len())
	}
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

// During a renegotiation, a TLS write blocks until the reader's handshake records have had a reply.
func TestHandshakeRecordIsNotDelayedByABatch(t *testing.T) {
	conn := new(countingConn)
	transport := &Transport{Conn: conn}
	data, handshake := []byte{23, 3, 3, 0, 1, 7}, []byte{22, 3, 3, 0, 1, 1}
	_, _ = transport.WriteBatch(writerFunc(func(p []byte) (int, error) {
		_, _ = transport.Write(data)
		_, _ = transport.Write(handshake)
		if expected := slices.Concat(data, handshake); !bytes.Equal(conn.data.Bytes(), expected) {
			t.Errorf("%x was sent before the batch ended, expected %x", conn.data.Bytes(), expected)
		}
		return len(p), nil
	}), make([]byte, 2*maxPlaintextSize))
}
