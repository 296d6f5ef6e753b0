package mocknet

import (
	"bytes"
	"encoding/binary"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strconv"

	"github.com/exitvane/exitvane/internal/exit"
)

// socksReader reads a SOCKS message. After a failure it gives zeros, so that a
// message is read whole and checked once.
type socksReader struct {
	c      *conn
	failed bool
}

func (f *socksReader) readBytes(n int) []byte {
	p := make([]byte, n)
	if !f.failed {
		_, err := io.ReadFull(f.c, p)
		f.failed = err != nil
	}
	return p
}

func (f *socksReader) expectBytes(expected ...byte) {
	for _, b := range expected {
		if f.readByte() != b {
			f.failed = true
		}
	}
}

func (f *socksReader) readByte() byte             { return f.readBytes(1)[0] }
func (f *socksReader) readLengthPrefixed() string { return string(f.readBytes(int(f.readByte()))) }
func (f *socksReader) readPort() int              { return int(binary.BigEndian.Uint16(f.readBytes(2))) }

func (f *socksReader) readAddress(size int) string {
	addr, _ := netip.AddrFromSlice(f.readBytes(size))
	return addr.String()
}

func (f *socksReader) readNullTerminated() string {
	var text []byte
	for b := f.readByte(); b != 0; b = f.readByte() {
		text = append(text, b)
	}
	return string(text)
}

func socksRequest(host string, port int, user, password string) Request {
	return Request{Method: http.MethodConnect, Target: net.JoinHostPort(host, strconv.Itoa(port)), Host: host, User: user, Password: password}
}

func (x *Exit) serveSOCKS5(c *conn) {
	f := &socksReader{c: c}
	user, password, ok := x.greetSOCKS5(f)
	if !ok {
		c.Close()
		return
	}
	f.expectBytes(5, 1, 0)
	var host string
	switch f.readByte() {
	case 1:
		host = f.readAddress(net.IPv4len)
	case 4:
		host = f.readAddress(net.IPv6len)
	default:
		host = f.readLengthPrefixed()
	}
	port := f.readPort()
	if f.failed {
		c.Close()
		return
	}
	reply := func(code byte) string { return string([]byte{5, code, 0, 1, 0, 0, 0, 0, 0, 0}) }
	fault := x.admitRequest(c, socksRequest(host, port, user, password), port)
	if fault.kind != response {
		x.grantTunnel(c, fault, reply(0))
		return
	}
	switch fault.status {
	case http.StatusForbidden, http.StatusProxyAuthRequired:
		c.send(reply(2))
	case http.StatusBadGateway, http.StatusServiceUnavailable:
		c.send(reply(4))
	default:
		c.send(reply(1))
	}
	c.hang()
}

func (x *Exit) greetSOCKS5(f *socksReader) (user, password string, ok bool) {
	f.expectBytes(5)
	methods := []byte(f.readLengthPrefixed())
	_, open := x.login(f.c, "", "")
	fault := x.currentFault()
	denied := fault.kind == response && fault.status == http.StatusProxyAuthRequired && fault.hosts == nil
	switch {
	case f.failed:
		return "", "", false
	case bytes.IndexByte(methods, 2) >= 0:
		f.c.send("\x05\x02")
	case open && !denied:
		f.c.send("\x05\x00")
		return "", "", true
	default:
		f.c.send("\x05\xff")
		return "", "", false
	}
	f.expectBytes(1)
	user, password = f.readLengthPrefixed(), f.readLengthPrefixed()
	if _, ok = x.login(f.c, user, password); !ok || denied || f.failed {
		x.received.add(Request{User: user, Password: password})
		f.c.send("\x01\x01")
		return "", "", false
	}
	f.c.send("\x01\x00")
	return user, password, true
}

func (x *Exit) serveSOCKS4(c *conn) {
	f := &socksReader{c: c}
	f.expectBytes(4, 1)
	port, host, user := f.readPort(), f.readAddress(net.IPv4len), f.readNullTerminated()
	if named := netip.MustParsePrefix("0.0.0.0/24").Contains(netip.MustParseAddr(host)); named && x.Scheme == exit.SOCKS4A {
		host = f.readNullTerminated()
	}
	if f.failed {
		c.Close()
		return
	}
	reply := func(code byte) string { return string([]byte{0, code, 0, 0, 0, 0, 0, 0}) }
	fault := x.admitRequest(c, socksRequest(host, port, user, ""), port)
	switch {
	case fault.kind != response:
		x.grantTunnel(c, fault, reply(90))
		return
	case fault.status == http.StatusProxyAuthRequired:
		c.send(reply(93))
	default:
		c.send(reply(91))
	}
	c.hang()
}
