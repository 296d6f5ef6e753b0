package upstream

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/netx/socks5"
	"github.com/exitvane/exitvane/internal/outcome"
)

const errNotSOCKS = protocolError("the reply is not SOCKS")

// exchangeMessage writes a message and reads exactly len(reply) bytes, so that nothing of the tunnel is consumed.
func exchangeMessage(conn io.ReadWriter, message, reply []byte) error {
	if _, err := conn.Write(message); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, reply)
	return err
}

func negotiateSOCKS5(conn io.ReadWriter, x *exit.Exit) error {
	const step = "SOCKS5 greeting"
	hasLogin := x.User != "" || x.Password != ""
	greeting := []byte{socks5.Version, 1, socks5.MethodNone}
	if hasLogin {
		greeting = []byte{socks5.Version, 2, socks5.MethodNone, socks5.MethodPassword}
	}
	var reply [2]byte
	if err := exchangeMessage(conn, greeting, reply[:]); err != nil {
		return newError(outcome.ExitUnreachable, step, err)
	}
	switch method := reply[1]; {
	case reply[0] != socks5.Version:
		return newError(outcome.ExitUnreachable, step, errNotSOCKS)
	case method == socks5.MethodNone:
		return nil
	case method == socks5.MethodPassword && hasLogin:
		return sendSOCKS5Password(conn, x)
	case method == socks5.MethodPassword || method == socks5.MethodUnacceptable:
		return &Error{Kind: outcome.ExitDenied, Detail: "the exit accepts none of our ways to log in"}
	}
	return newError(outcome.ExitUnreachable, step, protocolError("the exit chose a method that was not offered"))
}

func sendSOCKS5Password(conn io.ReadWriter, x *exit.Exit) error {
	if len(x.User) > socks5.MaxFieldSize || len(x.Password) > socks5.MaxFieldSize {
		return &Error{Kind: outcome.ExitDenied, Detail: "a SOCKS5 user or password is limited to 255 bytes"}
	}
	var reply [2]byte
	if err := exchangeMessage(conn, socks5.AppendField(socks5.AppendField([]byte{socks5.LoginVersion}, x.User), x.Password), reply[:]); err != nil {
		return newError(outcome.ExitUnreachable, "SOCKS5 login", err)
	}
	// The version is not checked: some servers send 5 instead of 1.
	if reply[1] != 0 {
		return &Error{Kind: outcome.ExitDenied, Detail: "the exit refused our user and password"}
	}
	return nil
}

var socks5ErrorTexts = map[byte]string{
	1: "general failure", 2: "not allowed by its rules", 3: "network unreachable", 4: "host unreachable",
	5: "connection refused", 6: "TTL expired", 7: "command not supported", 8: "address type not supported",
}

func connectSOCKS5(conn io.ReadWriter, target string) error {
	const step = "waiting for the SOCKS5 reply"
	host, port, err := splitTarget(target)
	if err != nil {
		return err
	}
	// The reply code is read by itself, because some servers send no more after a failure.
	reply := make([]byte, 2, 32)
	if err := exchangeMessage(conn, socks5.EncodeMessage(socks5.CommandConnect, host, port), reply); err != nil {
		return WrapIOError(step, err)
	}
	if reply[0] != socks5.Version {
		return wrapReplyError(step, errNotSOCKS)
	}
	if code := reply[1]; code != socks5.Succeeded {
		detail := strings.TrimSpace(fmt.Sprintf("the exit responded with SOCKS5 code %d %s", code, socks5ErrorTexts[code]))
		return &Error{Kind: outcome.TargetRefused, Detail: detail, deniedByRule: code == socks5.NotAllowed}
	}
	for missing := socks5.HeadSize - len(reply); missing > 0; missing = socks5.MeasureMessage(reply) - len(reply) {
		reply = append(reply, make([]byte, missing)...)
		if _, err := io.ReadFull(conn, reply[len(reply)-missing:]); err != nil {
			return WrapIOError(step, err)
		}
	}
	if len(reply) == socks5.HeadSize {
		return wrapReplyError(step, errNotSOCKS)
	}
	return nil
}

const (
	socks4Version  = 4
	socks4Granted  = 90
	socks4Rejected = 91
	socks4NoIdentd = 92
	socks4BadUser  = 93
)

func connectSOCKS4(ctx context.Context, conn io.ReadWriter, x *exit.Exit, target string) error {
	const step = "waiting for the SOCKS4 reply"
	host, port, err := splitTarget(target)
	if err != nil {
		return err
	}
	addr, name, err := resolveSOCKS4Address(ctx, x.Scheme, host)
	if err != nil {
		return err
	}
	request := binary.BigEndian.AppendUint16([]byte{socks4Version, socks5.CommandConnect}, port)
	request = append(append(append(request, addr.AsSlice()...), x.User...), 0)
	if name != "" {
		request = append(append(request, name...), 0)
	}
	var reply [8]byte
	if err := exchangeMessage(conn, request, reply[:]); err != nil {
		return WrapIOError(step, err)
	}
	if reply[0] != 0 && reply[0] != socks4Version {
		return wrapReplyError(step, errNotSOCKS)
	}
	switch reply[1] {
	case socks4Granted:
		return nil
	case socks4Rejected:
		return &Error{Kind: outcome.TargetRefused, Detail: "the exit responded with SOCKS4 code 91 rejected or failed"}
	case socks4NoIdentd, socks4BadUser:
		return &Error{Kind: outcome.ExitDenied, Detail: "the exit refused our SOCKS4 user"}
	}
	return wrapReplyError(step, errNotSOCKS)
}

// resolveSOCKS4Address returns the address field, and under SOCKS4a the name that follows it.
func resolveSOCKS4Address(ctx context.Context, scheme exit.Scheme, host string) (addr netip.Addr, name string, err error) {
	addr, err = netip.ParseAddr(host)
	switch {
	case err == nil && addr.Unmap().Is4():
		return addr.Unmap(), "", nil
	case scheme == exit.SOCKS4A:
		return netip.AddrFrom4([4]byte{0, 0, 0, 1}), host, nil
	case err == nil:
		return addr, "", &Error{Kind: outcome.TargetRefused, Detail: "SOCKS4 cannot reach an IPv6 address"}
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip4", host)
	if err != nil {
		return addr, "", newError(outcome.TargetRefused, "SOCKS4 needs an address", err)
	}
	return addrs[0].Unmap(), "", nil
}

func splitTarget(target string) (host string, port uint16, err error) {
	host, digits, err := net.SplitHostPort(target)
	number, portErr := strconv.ParseUint(digits, 10, 16)
	if err != nil || portErr != nil || len(host) > socks5.MaxFieldSize || strings.ContainsRune(host, 0) {
		return "", 0, &Error{Kind: outcome.Abandoned, Detail: "the target is not a valid host:port"}
	}
	return host, uint16(number), nil
}
