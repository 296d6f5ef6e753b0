// Package netx has the connection helpers of the data path: wrappers, deadlines,
// pooled buffers, and on Linux a TCP connection that is cheaper than package net's.
package netx

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"syscall"
	"time"
)

// SplitConn is Conn with its reads and its writes redirected.
type SplitConn struct {
	net.Conn
	Reader io.Reader
	Writer io.Writer
}

func (c *SplitConn) Read(p []byte) (int, error)  { return c.Reader.Read(p) }
func (c *SplitConn) Write(p []byte) (int, error) { return c.Writer.Write(p) }
func (c *SplitConn) NetConn() net.Conn           { return c.Conn }
func (c *SplitConn) CloseWrite() error           { return CloseWrite(c.Conn) }

// ReadFrom keeps sendfile and splice available.
func (c *SplitConn) ReadFrom(r io.Reader) (int64, error) { return io.Copy(c.Writer, r) }

// WithPrefix returns conn with a copy of prefix in front of its input. The copy is freed by the read after its last byte.
func WithPrefix(conn net.Conn, prefix []byte) net.Conn {
	if len(prefix) == 0 {
		return conn
	}
	return &SplitConn{conn, io.MultiReader(bytes.NewReader(bytes.Clone(prefix)), conn), conn}
}

// HalfCloser is a connection that can stop sending and continue receiving.
type HalfCloser interface{ CloseWrite() error }

// CloseWrite half-closes conn, or returns errors.ErrUnsupported.
func CloseWrite(conn net.Conn) error {
	if half, ok := conn.(HalfCloser); ok {
		return half.CloseWrite()
	}
	return errors.ErrUnsupported
}

// FindTCPConn returns the TCP connection beneath any layers of conn, or nil.
func FindTCPConn(conn net.Conn) *net.TCPConn {
	tcp, _ := unwrapLayers(conn).(*net.TCPConn)
	return tcp
}

// Abort closes conn at once, unless it is nil. Closing a TLS connection would first wait to send close_notify.
func Abort(conn net.Conn) {
	if conn != nil {
		_ = unwrapLayers(conn).Close()
	}
}

func unwrapLayers(conn net.Conn) net.Conn {
	if layer, ok := conn.(interface{ NetConn() net.Conn }); ok {
		return unwrapLayers(layer.NetConn())
	}
	return conn
}

// WriteBuffers writes all buffers, in one system call where conn allows it.
func WriteBuffers(conn net.Conn, buffers ...[]byte) error {
	pending := net.Buffers(slices.DeleteFunc(buffers, func(b []byte) bool { return len(b) == 0 }))
	if vectored, ok := conn.(interface{ writeBuffers(*net.Buffers) error }); ok {
		return vectored.writeBuffers(&pending)
	}
	_, err := pending.WriteTo(conn)
	return err
}

// PastDeadline interrupts a pending read or write.
var PastDeadline = time.Unix(1, 0)

// ComputeDeadline returns the end of a timeout that starts now, or no deadline if timeout is not positive.
func ComputeDeadline(timeout time.Duration) time.Time {
	if timeout <= 0 {
		return time.Time{}
	}
	return time.Now().Add(timeout)
}

// MinDeadline returns the earliest of deadlines. A zero time means no deadline.
func MinDeadline(deadlines ...time.Time) (earliest time.Time) {
	for _, deadline := range deadlines {
		if earliest.IsZero() || !deadline.IsZero() && deadline.Before(earliest) {
			earliest = deadline
		}
	}
	return earliest
}

// IsTimeout reports whether err is a deadline that has passed.
func IsTimeout(err error) bool {
	return errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded)
}

// IsClosedByPeer reports whether err is the peer's close or reset, as opposed to a protocol error or a limit of this proxy.
func IsClosedByPeer(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.As(err, new(syscall.Errno))
}
