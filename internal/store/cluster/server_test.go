package cluster_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/store/cluster"
	"github.com/exitvane/exitvane/internal/store/storetest"
)

func TestPasswordUserAndDatabaseAreUsed(t *testing.T) {
	t.Parallel()
	server := storetest.StartServer(t, "--requirepass", "s3/cret")
	users := storetest.StartServer(t)
	// These are the rights that the manual names.
	users.RunCommand("ACL", "SETUSER", "exitvane", "on", ">pw", "~exitvane:*", "+@read", "+@write", "+@scripting", "+@connection", "+time", "-@dangerous")
	for _, base := range []string{"redis://:s3%2Fcret@" + server.Addr, "valkey://exitvane:pw@" + users.Addr} {
		pin := startNode(t, base+"/3", 50).PinSession("cart")
		same, other := startNode(t, base+"/3", 50), startNode(t, base+"/4", 50)
		if same.FindPin("cart") != pin || other.FindPin("cart") != "" || !other.Status().OK {
			t.Errorf("pins %q and %q for %q; status %+v", same.FindPin("cart"), other.FindPin("cart"), pin, other.Status())
		}
	}
	for _, credentials := range []string{"", ":hunter2@"} {
		n := startNode(t, "redis://"+credentials+server.Addr, 1)
		if shown := fmt.Sprint(n.Status(), n.Logs.All()); !strings.Contains(shown, "refuses the user or password") || strings.Contains(shown, "hunter2") {
			t.Errorf("with %q: %s", credentials, shown)
		}
	}
}

// writeSelfSignedCertificate writes a certificate for 127.0.0.1 that serves as CA, server and client.
func writeSelfSignedCertificate(t *testing.T) (certFile, keyFile string) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	requireNoError(t, err)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	template.NotBefore, template.Subject.CommonName = time.Now().Add(-time.Hour), "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	requireNoError(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	requireNoError(t, err)
	certFile, keyFile = filepath.Join(t.TempDir(), "cert.pem"), filepath.Join(t.TempDir(), "key.pem")
	requireNoError(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}), 0o600))
	requireNoError(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	return certFile, keyFile
}

func TestTLSVerifiesTheServerAndShowsAClientCertificate(t *testing.T) {
	t.Parallel()
	cert, key := writeSelfSignedCertificate(t)
	server := storetest.StartTLSServer(t, "--tls-cert-file", cert, "--tls-key-file", key, "--tls-ca-cert-file", cert)
	trusting := "valkeys://" + server.Addr + "?" + url.Values{"ca": {cert}, "cert": {cert}, "key": {key}}.Encode()
	pin := startNode(t, trusting, 50).PinSession("cart")
	if n := startNode(t, trusting, 50); n.FindPin("cart") != pin {
		t.Errorf("pin %q for %q; status %+v", n.FindPin("cart"), pin, n.Status())
	}
	if status := startNode(t, "rediss://"+server.Addr, 1).Status(); !strings.Contains(status.Problem, "certificate") {
		t.Errorf("without the CA: %+v", status)
	}
}

// relay stands between a node and the server, and can drop the responses.
type relay struct {
	url            string
	dropsResponses atomic.Bool
	// version, if set, replaces the one in the response to HELLO.
	version atomic.Pointer[string]
}

var helloVersion = regexp.MustCompile(`version\r\n\$\d+\r\n[\d.]+`)

func (r *relay) relayResponses(to, from net.Conn) {
	defer to.Close()
	for buffer := make([]byte, 32<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		response := buffer[:n]
		if v := r.version.Load(); v != nil {
			response = helloVersion.ReplaceAllLiteral(response, fmt.Appendf(nil, "version\r\n$%d\r\n%s", len(*v), *v))
		}
		if !r.dropsResponses.Load() {
			_, _ = to.Write(response)
		}
	}
}

func newRelay(t *testing.T, server *storetest.Server) *relay {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	requireNoError(t, err)
	t.Cleanup(func() { listener.Close() })
	r := &relay{url: "valkey://" + listener.Addr().String()}
	go func() {
		for {
			downstream, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", server.Addr)
			if err != nil {
				downstream.Close()
				continue
			}
			go r.relayResponses(downstream, upstream)
			go func() { _, _ = io.Copy(upstream, downstream); upstream.Close() }()
		}
	}()
	return r
}

func TestSilentServerDelaysOnePinAndGetsNothingTwice(t *testing.T) {
	server := storetest.StartServer(t)
	link := newRelay(t, server)
	var all nodes
	cluster.RunWithShortTimeouts(func() { all = nodes{startNode(t, link.url, 5), startNode(t, server.URL(), 5)} })
	t.Parallel()
	all[0].SendSuccesses(shop, 5)
	all.waitForTrials(5)

	// The server gets these trials, and the node, which gets no response, sends them again.
	link.dropsResponses.Store(true)
	all[0].SendSuccesses(shop, 20)
	const sessions = 100
	for i := range sessions {
		all[0].PinSession(fmt.Sprint("s", i))
	}
	if claims, _ := server.RunCommand("KEYS", testKeys+"claim:*").AsStrSlice(); len(claims) > sessions/10 {
		t.Errorf("%d of %d new sessions waited for a claim", len(claims), sessions)
	}
	all[:1].waitForStatus(false)
	all[1:].waitUntil("the silent node is no longer counted", func(n *storetest.Node) bool { return n.Status().Nodes == 1 })

	link.dropsResponses.Store(false)
	all.waitForTrials(25 + sessions)
	all.waitUntil("every pin is shared", func(n *storetest.Node) bool { return n.Engine.Status().Sessions == sessions && n.Status().Nodes == 2 })
}

func TestRedisOlderThan62IsRefusedUntilItIsUpgraded(t *testing.T) {
	t.Parallel()
	server := storetest.StartServer(t)
	link := newRelay(t, server)
	link.version.Store(new("6.0.16"))
	n := startNode(t, link.url, 3)
	pin := n.PinSession("cart")
	keys, _ := server.RunCommand("DBSIZE").AsInt64()
	if status := n.Status(); pin == "" || status.OK || keys != 0 || !strings.Contains(status.Problem, "Redis 6.0.16; shared state needs Redis 6.2") {
		t.Errorf("pin %q, %d keys, status %+v", pin, keys, status)
	}
	link.version.Store(new("6.2.0"))
	nodes{startNode(t, server.URL(), 3)}.waitUntil("the pin is shared", func(n *storetest.Node) bool { return n.FindPin("cart") == pin })
}
