package netx

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"
)

func newConnPair() (client, server net.Conn, stop func(), err error) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, nil, nil, err
	}
	defer l.Close()
	if client, err = net.Dial("tcp", l.Addr().String()); err != nil {
		return nil, nil, nil, err
	}
	server, err = l.Accept()
	return Wrap(client), Wrap(server), func() { client.Close(); server.Close() }, err
}

func mustConnPair(t *testing.T) (client, server ReadyReader) {
	a, b, stop, err := newConnPair()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return a.(ReadyReader), b.(ReadyReader)
}

func TestWrappedConnSatisfiesTheConnContract(t *testing.T) { nettest.TestConn(t, newConnPair) }

// expireDeadlines leaves both deadlines armed for a moment that has passed, and asks for none.
func expireDeadlines(t *testing.T, c ReadyReader) {
	_ = c.SetDeadline(time.Unix(1, 0))
	_, readErr := c.Read(make([]byte, 1))
	_, writeErr := c.Write([]byte("x"))
	if !errors.Is(readErr, os.ErrDeadlineExceeded) || !errors.Is(writeErr, os.ErrDeadlineExceeded) {
		t.Fatal(readErr, writeErr)
	}
	_ = c.SetDeadline(time.Time{})
}

func TestCallsOutlastADeadlineThatWasExtended(t *testing.T) {
	const soon = 30 * time.Millisecond
	client, server := mustConnPair(t)
	_, _ = server.Write([]byte("x"))
	_ = client.SetDeadline(time.Now().Add(soon))
	_, _ = client.Read(make([]byte, 1))
	_, _ = client.Write(nil)
	_ = client.SetDeadline(time.Now().Add(time.Minute))

	// It is more than the sockets hold, so both calls are waiting when the first deadline passes.
	sent := bytes.Repeat([]byte("0123456"), 2<<20)
	time.AfterFunc(3*soon, func() { _, _ = io.Copy(server, server) })
	go func() {
		_, _ = client.Write(sent)
	}()
	got := make([]byte, len(sent))
	if _, err := io.ReadFull(client, got); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("the echo differs, or failed: %v", err)
	}
}

func TestSplicingMeetsNoOutdatedDeadline(t *testing.T) {
	client, server := mustConnPair(t)
	expireDeadlines(t, client)
	expireDeadlines(t, server)
	if _, err := client.(io.ReaderFrom).ReadFrom(strings.NewReader("abc")); err != nil {
		t.Fatal(err)
	}
	if n, err := server.Unwrap().Read(make([]byte, 3)); n != 3 {
		t.Fatal(n, err)
	}
	_ = server.SetReadDeadline(time.Unix(1, 0))
	if _, err := server.Unwrap().Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a later deadline gave %v", err)
	}
}

func TestResetIsReportedAsPackageNetDoes(t *testing.T) {
	client, server := mustConnPair(t)
	_ = server.Unwrap().SetLinger(0)
	server.Close()
	if n := client.WaitForBytes(); n != 0 {
		t.Errorf("the backlog is %d", n)
	}
	_, err := client.Read(make([]byte, 1))
	if failed, ok := errors.AsType[*net.OpError](err); !ok || failed.Op != "read" || !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the read gave %v", err)
	}
	if _, err := client.Write([]byte("x")); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("the write gave %v", err)
	}
}

func TestIsReadableSeesBytesAndACloseWithoutConsumingThem(t *testing.T) {
	client, server := mustConnPair(t)
	if IsReadable(client) {
		t.Error("an idle connection is readable")
	}
	_, _ = server.Write([]byte("x"))
	if client.WaitForBytes(); !IsReadable(client) {
		t.Error("a connection with a pending byte is not readable")
	}
	if data, err := ReadAvailable(client); string(data) != "x" {
		t.Errorf("read %q, %v", data, err)
	}
	server.Close()
	if client.WaitForBytes(); !IsReadable(client) {
		t.Error("a closed connection is not readable")
	}
}
