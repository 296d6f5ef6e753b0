package integration_test

import (
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// enterNamespace runs the test again in a network and mount namespace of its own,
// which has only a loopback interface. It reports whether this run is the inner one.
func enterNamespace(t *testing.T) bool {
	const marker = "EXITVANE_IN_NAMESPACE"
	if os.Getenv(marker) != "" {
		runIP(t, "link set lo up")
		return true
	}
	t.Parallel()
	need.FindProgram(t, "ip")
	unshare := []string{need.FindProgram(t, "unshare"), "--map-root-user", "--net", "--mount"}
	if exec.Command(unshare[0], append(unshare[1:], "true")...).Run() != nil {
		need.SkipOrFail(t, "support for user namespaces")
	}
	inner := exec.Command(unshare[0], append(unshare[1:], os.Args[0], "-test.v", "-test.run=^"+t.Name()+"$")...)
	inner.Env = append(os.Environ(), marker+"=1", "EXITVANE_BINARY="+harness.EnsureBinary(t))
	if out, err := inner.CombinedOutput(); err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()) {
		t.Fatalf("in the namespace: %v\n%s", err, out)
	}
	return false
}

func runIP(t *testing.T, command string) {
	t.Helper()
	if out, err := exec.Command(need.FindProgram(t, "ip"), strings.Fields(command)...).CombinedOutput(); err != nil {
		t.Fatalf("ip %s: %v\n%s", command, err, out)
	}
}

// serveDNS makes resolve the namespace's resolver for IPv4. It is called for one query at a time.
func serveDNS(t *testing.T, resolve func(host string) netip.Addr) {
	conf := filepath.Join(t.TempDir(), "resolv.conf")
	if err := os.WriteFile(conf, []byte("nameserver 127.0.0.1\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Mount(conf, "/etc/resolv.conf", "", syscall.MS_BIND, ""); err != nil {
		t.Fatal(err)
	}
	socket, err := net.ListenPacket("udp", "127.0.0.1:53")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { socket.Close() })
	go func() {
		packet := make([]byte, 1500)
		for {
			n, client, err := socket.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			m.Response, m.RecursionAvailable, m.Additionals = true, true, nil
			response, _ := m.Pack() // It was unpacked a moment ago.
			if q := m.Questions[0]; q.Type == dnsmessage.TypeA {
				// One record (RFC 1035, 4.1.3): a pointer to the question's name, type A, class IN, TTL 0 and 4 bytes of data.
				const recordCountOffset, recordHeader = 7, "\xc0\x0c\x00\x01\x00\x01\x00\x00\x00\x00\x00\x04"
				response = append(append(response, recordHeader...), resolve(strings.TrimSuffix(q.Name.String(), ".")).AsSlice()...)
				response[recordCountOffset] = 1
			}
			_, _ = socket.WriteTo(response, client)
		}
	}()
}
