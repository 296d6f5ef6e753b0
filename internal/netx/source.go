package netx

import (
	"bytes"
	"io"
	"net"
)

// ReadyReader is a connection from Wrap that can be waited on before it is read.
type ReadyReader interface {
	net.Conn
	// WaitForBytes returns how many bytes have arrived, or 0 if the next read would fail.
	WaitForBytes() int
	// Unwrap returns the connection beneath, for splicing. Its deadlines are exact from then on.
	Unwrap() *net.TCPConn
	// readPooled takes a buffer from GetBuffer only once there are bytes to read.
	readPooled() ([]byte, error)
}

// waitBufferSize is what a Source waits with if its connection is no ReadyReader.
const waitBufferSize = 2 << 10

// Source reads Conn without holding a large buffer while it waits. Call Release after the last Read.
type Source struct {
	Conn net.Conn
	data []byte
}

// Read returns some bytes, which are valid until the next call, or else an error.
func (s *Source) Read() (_ []byte, err error) {
	size := waitBufferSize
	// After a read that filled its buffer, more is likely to have arrived.
	if s.data != nil && len(s.data) == cap(s.data) {
		size = CopyBufferSize
	}
	s.Release()
	if ready, ok := s.Conn.(ReadyReader); ok {
		s.data, err = ready.readPooled()
		return s.data, err
	}
	buffer := GetBuffer(size)
	n, err := io.ReadAtLeast(s.Conn, buffer, 1)
	s.data = buffer[:n]
	return s.data, err
}

// Release frees the bytes of the last Read. Read may be called again.
func (s *Source) Release() {
	PutBuffer(s.data)
	s.data = nil
}

// ReadAvailable waits for some bytes of conn, and returns them in a slice of their own.
func ReadAvailable(conn net.Conn) ([]byte, error) {
	source := Source{Conn: conn}
	defer source.Release()
	data, err := source.Read()
	return bytes.Clone(data), err
}
