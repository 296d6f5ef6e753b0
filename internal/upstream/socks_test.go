package upstream

import (
	"bytes"
	"context"
	"io"
	"testing"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

type scriptedConn struct {
	io.Reader
	io.Writer
}

func FuzzSOCKSReply(f *testing.F) {
	f.Add([]byte{5, 2, 1, 0, 5, 0, 0, 1, 0, 0, 0, 0, 0, 0})
	f.Add([]byte{5, 0, 5, 0, 0, 3, 2, 'a', 'b', 0, 80})
	f.Add([]byte{5, 0, 5, 5})
	f.Add([]byte{0, 90, 0, 0, 0, 0, 0, 0})
	x := &exit.Exit{Scheme: exit.SOCKS4A, User: "u", Password: "p"}
	handshakes := []func(io.ReadWriter) error{
		func(conn io.ReadWriter) error {
			if err := negotiateSOCKS5(conn, x); err != nil {
				return err
			}
			return connectSOCKS5(conn, "shop.test:443")
		},
		func(conn io.ReadWriter) error {
			return connectSOCKS4(context.Background(), conn, x, "shop.test:443")
		},
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		for _, handshake := range handshakes {
			wire := bytes.NewReader(reply)
			if err := handshake(scriptedConn{wire, io.Discard}); err != nil {
				if e := AsError(err); e.Kind == outcome.Abandoned || e.Sent {
					t.Fatalf("a bad reply is attributed to nobody, or counts as sent: %+v", *e)
				}
				continue
			}
			tunnel := bytes.NewBuffer(append(bytes.Clone(reply[:len(reply)-wire.Len()]), "payload"...))
			if err := handshake(scriptedConn{tunnel, io.Discard}); err != nil || tunnel.String() != "payload" {
				t.Fatalf("the handshake left %q of the tunnel, %v", tunnel, err)
			}
		}
	})
}
