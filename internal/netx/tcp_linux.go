package netx

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// conn is a TCP connection whose deadlines are moved only when that matters, and
// that can wait for bytes before it takes a buffer for them.
type conn struct {
	// Conn is tcp. As an interface it promotes no method that would bypass the deadlines.
	net.Conn
	tcp     *net.TCPConn
	raw     syscall.RawConn
	in, out direction
}

// direction is the reading or the writing half of a conn. It makes one call at a time.
type direction struct {
	lazyDeadline
	callMu sync.Mutex
	// tryCall is bound once, as a closure for each call would be allocated. The fields after it are its arguments and results.
	tryCall func(fd uintptr) (done bool)
	buf     []byte
	n       int
	errno   unix.Errno
}

// Wrap returns a ReadyReader for a TCP connection that has no deadline set, and any other connection as it is.
func Wrap(plain net.Conn) net.Conn {
	tcp, ok := plain.(*net.TCPConn)
	if !ok {
		return plain
	}
	c := &conn{Conn: tcp, tcp: tcp}
	c.raw, _ = tcp.SyscallConn() // It fails only for a connection that was never opened.
	c.in.tcp, c.in.arm, c.in.tryCall = tcp, (*net.TCPConn).SetReadDeadline, c.in.tryReceive
	c.out.tcp, c.out.arm, c.out.tryCall = tcp, (*net.TCPConn).SetWriteDeadline, c.out.trySend
	return c
}

// runCall makes a call, and repeats it for as long as an outdated deadline interrupts it. It needs callMu.
func (d *direction) runCall(call func() error) error {
	for {
		d.beginCall()
		if err := call(); !d.endCall(err) {
			return err
		}
	}
}

// tryReceive reads into buf, or if that is nil into a pooled buffer that it keeps only if bytes came.
func (d *direction) tryReceive(fd uintptr) (done bool) {
	isPooled := d.buf == nil
	if isPooled {
		d.buf = GetBuffer(CopyBufferSize)
	}
	for d.errno = unix.EINTR; d.errno == unix.EINTR; {
		d.n, d.errno = receiveBytes(fd, d.buf)
	}
	if isPooled && (d.errno != 0 || d.n == 0) {
		PutBuffer(d.buf)
		d.buf = nil
	}
	return d.errno != unix.EAGAIN
}

func (d *direction) trySend(fd uintptr) (done bool) {
	for d.errno = 0; d.n < len(d.buf) && (d.errno == 0 || d.errno == unix.EINTR); {
		var n int
		if n, d.errno = sendBytes(fd, d.buf[d.n:]); d.errno == 0 {
			d.n += n
		}
	}
	return d.errno != unix.EAGAIN
}

func (c *conn) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	data, err := c.readInto(p)
	return len(data), err
}

func (c *conn) readPooled() ([]byte, error) { return c.readInto(nil) }

func (c *conn) readInto(p []byte) ([]byte, error) {
	d := &c.in
	d.callMu.Lock()
	defer d.callMu.Unlock()
	d.buf = p
	err := d.runCall(func() error { return c.raw.Read(d.tryCall) })
	p, d.buf = d.buf, nil
	switch {
	case err != nil || d.errno != 0:
		return nil, c.wrapError("read", err, d.errno)
	case d.n == 0:
		return nil, io.EOF
	}
	return p[:d.n], nil
}

func (c *conn) Write(p []byte) (int, error) {
	d := &c.out
	d.callMu.Lock()
	defer d.callMu.Unlock()
	d.buf, d.n = p, 0
	err := d.runCall(func() error { return c.raw.Write(d.tryCall) })
	if d.buf = nil; err != nil || d.errno != 0 {
		return d.n, c.wrapError("write", err, d.errno)
	}
	return d.n, nil
}

func (c *conn) writeBuffers(buffers *net.Buffers) error {
	c.out.callMu.Lock()
	defer c.out.callMu.Unlock()
	return c.out.runCall(func() error {
		_, err := buffers.WriteTo(c.tcp)
		return err
	})
}

// wrapError returns the error of a syscall.RawConn, or else errno, as package net would.
func (c *conn) wrapError(op string, rawErr error, errno unix.Errno) error {
	cause := errors.Unwrap(rawErr)
	if rawErr == nil {
		cause = os.NewSyscallError(op, errno)
	}
	return &net.OpError{Op: op, Net: "tcp", Source: c.LocalAddr(), Addr: c.RemoteAddr(), Err: cause}
}

func (c *conn) WaitForBytes() (n int) {
	c.in.callMu.Lock()
	defer c.in.callMu.Unlock()
	measure := func(fd uintptr) bool {
		var err error
		if n, err = unix.IoctlGetInt(int(fd), unix.SIOCINQ); n > 0 || err != nil {
			return true
		}
		// An empty queue may also mean that the stream has ended. A poll, unlike a
		// read, leaves a reset in place for the read that follows.
		ready, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return ready > 0 || err != nil
	}
	_ = c.in.runCall(func() error { return c.raw.Read(measure) }) // After an error n is 0, and the next read returns it.
	return n
}

func (c *conn) Unwrap() *net.TCPConn {
	c.in.makeExact()
	c.out.makeExact()
	return c.tcp
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.in.setDeadline(t), c.out.setDeadline(t))
}

func (c *conn) SetReadDeadline(t time.Time) error  { return c.in.setDeadline(t) }
func (c *conn) SetWriteDeadline(t time.Time) error { return c.out.setDeadline(t) }

// NetConn is for closing the connection and setting its options. To move bytes by it, use Unwrap.
func (c *conn) NetConn() net.Conn { return c.tcp }

func (c *conn) ReadFrom(r io.Reader) (int64, error) { return c.Unwrap().ReadFrom(r) }
func (c *conn) CloseWrite() error                   { return c.tcp.CloseWrite() }

// Cork holds back the last packet of what is written next, so that a close goes out in it.
func Cork(conn net.Conn) {
	tcp := FindTCPConn(conn)
	if tcp == nil {
		return
	}
	if raw, err := tcp.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) { _ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_CORK, 1) })
	}
}
