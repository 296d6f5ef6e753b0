// Package socks serves SOCKS5 (RFC 1928 and 1929) by calling an HTTP proxy's handler,
// so that users, sessions, the ACL and learning need no second implementation.
//
// A login becomes "HEAD http://exitvane.internal/login", so that a wrong password fails
// where SOCKS clients expect it to. The request becomes a CONNECT with the same
// Proxy-Authorization, and its response becomes the SOCKS reply.
package socks

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/netx/socks5"
	"github.com/exitvane/exitvane/internal/proxy/access"
)

// HandshakeTimeout is how long a client has from its first byte to the end of its request.
const HandshakeTimeout = 10 * time.Second

const loginHost = "exitvane.internal"

type handshake struct {
	conn     *h1.Conn
	handler  h1.Handler
	deadline time.Time
	// header has the client's credentials, if it gave any.
	header h1.Header
}

// Serve serves a connection whose first byte is socks5.Version, and closes it unless handler makes a tunnel of it.
func Serve(conn *h1.Conn, handler h1.Handler, handshakeTimeout time.Duration) {
	defer conn.Close()
	h := handshake{conn: conn, handler: handler, deadline: time.Now().Add(handshakeTimeout)}
	if rejection := h.runHandshake(); rejection != nil {
		h.writeMessage(rejection)
		conn.DrainInput()
	}
}

// runHandshake returns the message that rejects the client, if one does.
func (h *handshake) runHandshake() (rejection []byte) {
	greeting := h.readMessage(measureGreeting)
	switch {
	case greeting == nil:
		return nil
	// A password is preferred even where none is needed, because the user may name a session.
	case slices.Contains(greeting[2:], socks5.MethodPassword):
		h.writeMessage([]byte{socks5.Version, socks5.MethodPassword})
		login := h.readMessage(measureLogin)
		if login == nil {
			return nil
		}
		if !h.checkLogin(login) {
			return loginRejected
		}
		h.writeMessage(loginAccepted)
	case slices.Contains(greeting[2:], socks5.MethodNone):
		h.writeMessage([]byte{socks5.Version, socks5.MethodNone})
	default:
		return []byte{socks5.Version, socks5.MethodUnacceptable}
	}
	request := h.readMessage(socks5.MeasureMessage)
	if request == nil {
		return nil
	}
	target, code := parseRequest(request)
	if code != socks5.Succeeded {
		return encodeReply(code)
	}
	if w := h.callHandler(http.MethodConnect, target, target); !w.hijacked {
		return encodeReply(w.code)
	}
	return nil
}

// readMessage returns the next message, which is valid until the next read, or nil if the connection has failed.
func (h *handshake) readMessage(measure func([]byte) int) []byte {
	_ = h.conn.NetConn().SetDeadline(h.deadline)
	for size := 1; ; {
		buffered, err := h.conn.Peek(size)
		if err != nil {
			return nil
		}
		if size = measure(buffered); size <= len(buffered) {
			h.conn.Discard(size)
			return buffered[:size]
		}
	}
}

// writeMessage leaves a failure to the next read.
func (h *handshake) writeMessage(message []byte) {
	_ = h.conn.NetConn().SetWriteDeadline(time.Now().Add(HandshakeTimeout))
	_, _ = h.conn.NetConn().Write(message)
}

func (h *handshake) checkLogin(message []byte) (accepted bool) {
	if message[0] != socks5.LoginVersion {
		return false
	}
	userEnd := socks5.FindFieldEnd(message, 1)
	user, password := message[2:userEnd], message[userEnd+1:]
	// Basic would take the rest of such a user for the password.
	if bytes.ContainsRune(user, ':') {
		return false
	}
	h.header.Add("Proxy-Authorization", h1.FormatBasicAuth(string(user), string(password)))
	status := h.callHandler(http.MethodHead, "http://"+loginHost+"/login", loginHost).status
	return status != http.StatusProxyAuthRequired && status != http.StatusForbidden
}

func (h *handshake) callHandler(method, target, host string) *replyWriter {
	writer := &replyWriter{code: socks5.GeneralFailure}
	request := &h1.Request{Method: method, Target: target, Host: host, Major: 1, Minor: 1, Header: slices.Clone(h.header)}
	h.conn.DispatchRequest(request, func(w h1.ResponseWriter, r *h1.Request) {
		writer.ResponseWriter = w
		h.handler(writer, r)
	})
	return writer
}

// replyWriter records a response in place of sending it. The connection's own writer is never given a head, so it discards any body.
type replyWriter struct {
	h1.ResponseWriter
	status   int
	code     byte
	hijacked bool
}

func (w *replyWriter) WriteHead(r *h1.Response) { w.status, w.code = r.Status, toReplyCode(r) }

func (w *replyWriter) Hijack(*h1.Response) (net.Conn, []byte, error) {
	conn, buffered, err := w.ResponseWriter.Hijack(nil)
	if w.hijacked = err == nil; w.hijacked {
		_, _ = conn.Write(encodeReply(socks5.Succeeded)) // A failure shows in the tunnel's first read.
	}
	return conn, buffered, err
}

var (
	loginAccepted = []byte{socks5.LoginVersion, 0}
	loginRejected = []byte{socks5.LoginVersion, 1}
)

// encodeReply has no bound address to give: that is the exit's, and unknown here.
func encodeReply(code byte) []byte { return socks5.EncodeMessage(code, "0.0.0.0", 0) }

func measureGreeting(data []byte) int { return socks5.FindFieldEnd(data, 1) }

func measureLogin(data []byte) int {
	if data[0] != socks5.LoginVersion {
		return 1
	}
	return socks5.FindFieldEnd(data, socks5.FindFieldEnd(data, 1))
}

// parseRequest returns the host:port of a complete request, or the code that rejects it.
func parseRequest(request []byte) (target string, code byte) {
	switch {
	case request[0] != socks5.Version:
		return "", socks5.GeneralFailure
	case request[1] != socks5.CommandConnect:
		return "", socks5.CommandNotSupported
	case len(request) == socks5.HeadSize:
		return "", socks5.AddressNotSupported
	}
	address, port := request[socks5.HeadSize:len(request)-2], binary.BigEndian.Uint16(request[len(request)-2:])
	if request[3] != socks5.AddressName {
		addr, _ := netip.AddrFromSlice(address)
		return netip.AddrPortFrom(addr, port).String(), socks5.Succeeded
	}
	// The name goes into a request line, so nothing but a host may pass.
	host, ok := access.NormalizeHost(string(address[1:]))
	if !ok {
		return "", socks5.HostUnreachable
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), socks5.Succeeded
}

// toReplyCode translates a response that rejects a CONNECT.
func toReplyCode(response *h1.Response) byte {
	switch response.Status {
	case http.StatusBadRequest, http.StatusForbidden, http.StatusProxyAuthRequired:
		return socks5.NotAllowed
	}
	switch kind := classify.ParseProxyStatusError(response.Header); {
	case kind == "connection_refused":
		return socks5.ConnectionRefused
	case kind == "destination_ip_unroutable":
		return socks5.NetworkUnreachable
	case response.Status == http.StatusGatewayTimeout:
		return socks5.TTLExpired
	case response.Status == http.StatusBadGateway, strings.HasPrefix(kind, "dns_"):
		return socks5.HostUnreachable
	}
	return socks5.GeneralFailure
}
