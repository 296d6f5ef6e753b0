package integration_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// The real proxies listen on loopback, and the tests give them only loopback
// targets, which exitvane denies unless it is told otherwise.
const allowLoopback = "acl {\nallow 127.0.0.1/32\ndeny all\n}"

const (
	upstreamUser     = "buyer"
	upstreamPassword = "s3cret"
	// From: openssl passwd -apr1 -salt exitvane s3cret
	upstreamPasswordHash = "$apr1$exitvane$tHDA7Qx10QPDGclwOywNH/"
)

// startDaemon runs a server until the test ends, and returns once it listens on its port.
func (s *fixture) startDaemon(port int, program string, args ...string) (addr string) {
	s.Helper()
	addr = fmt.Sprintf("127.0.0.1:%d", port)
	var output strings.Builder
	server := exec.CommandContext(s.Context(), program, args...)
	// A Squid that is killed leaves its shared memory behind.
	server.Cancel, server.WaitDelay = func() error { return server.Process.Signal(syscall.SIGTERM) }, 10*time.Second
	server.Stdout, server.Stderr = &output, &output
	s.expectNoError(server.Start())
	s.Cleanup(func() {
		_ = server.Wait() // It has been told to end, so its status says nothing.
		if s.Failed() {
			s.Logf("%s said:\n%s", program, &output)
		}
	})
	harness.WaitUntil(s, program+" to listen", func() bool {
		conn, err := net.Dial("tcp", addr)
		return err == nil && conn.Close() == nil
	})
	return addr
}

// writePublicFile writes a file that Squid can still read once it has given up root.
func (s *fixture) writePublicFile(content string) string {
	file, err := os.CreateTemp("", "exitvane-upstream-")
	s.expectNoError(err)
	s.Cleanup(func() { os.Remove(file.Name()) })
	_, err = file.WriteString(content)
	s.expectNoError(errors.Join(err, file.Chmod(0o644), file.Close()))
	return file.Name()
}

func formatUpstreamURL(scheme, addr string) string {
	return fmt.Sprintf("%s://%s:%s@%s", scheme, upstreamUser, upstreamPassword, addr)
}

// startSquid starts a Squid that asks for a login, with rules that come before its own.
func (s *fixture) startSquid(rules string) string {
	squid, port := need.FindProgram(s, "squid"), harness.FreePort(s)
	helper := need.FindProgram(s, "basic_ncsa_auth", "/usr/lib/squid/basic_ncsa_auth", "/usr/lib64/squid/basic_ncsa_auth")
	users := s.writePublicFile(upstreamUser + ":" + upstreamPasswordHash + "\n")
	config := s.writePublicFile(fmt.Sprintf(`http_port 127.0.0.1:%d
auth_param basic program %s %s
auth_param basic children 1
acl buyers proxy_auth REQUIRED
acl sites dst 127.0.0.1/32
%s
http_access deny !sites
http_access allow buyers
http_access deny all
visible_hostname squid%[1]d.test
dns_nameservers 127.0.0.1
pinger_enable off
cache deny all
cache_mem 0
access_log none
cache_log /dev/null
netdb_filename none
pid_filename none
shutdown_lifetime 0 seconds
`, port, helper, users, rules))
	return formatUpstreamURL("http", s.startDaemon(port, squid, "-N", "-d1", "-n", fmt.Sprint("exitvane", port), "-f", config))
}

func (s *fixture) startTinyproxy() string {
	tinyproxy, port := need.FindProgram(s, "tinyproxy"), harness.FreePort(s)
	config := s.writePublicFile(fmt.Sprintf("Listen 127.0.0.1\nPort %d\nTimeout 60\nLogLevel Warning\nBasicAuth %s %s\n", port, upstreamUser, upstreamPassword))
	return formatUpstreamURL("http", s.startDaemon(port, tinyproxy, "-d", "-c", config))
}

func (s *fixture) startMicrosocks() string {
	microsocks, port := need.FindProgram(s, "microsocks"), harness.FreePort(s)
	return formatUpstreamURL("socks5", s.startDaemon(port, microsocks, "-i", "127.0.0.1", "-p", fmt.Sprint(port), "-u", upstreamUser, "-P", upstreamPassword))
}

var realUpstreams = map[string]func(*fixture) string{
	"Squid":      func(s *fixture) string { return s.startSquid("") },
	"tinyproxy":  (*fixture).startTinyproxy,
	"microsocks": (*fixture).startMicrosocks,
}

// assertExit reports whether a response came by the exit with a URL.
func assertExit(response harness.Response, exitURL string) bool {
	addr, _, _ := strings.Cut(response.Header.Get("Exitvane-Exit"), "~")
	return strings.HasSuffix(exitURL, "@"+addr)
}

func TestRealExitWithAWrongPasswordIsEjectedAndLosesNoRequest(t *testing.T) {
	for name, startUpstream := range realUpstreams {
		t.Run(name, func(t *testing.T) {
			s := newFixture(t)
			right, site := startUpstream(s), s.site.Listen()
			s.startProxy(strings.Replace(right, upstreamPassword, "wrong", 1)+"\n"+right, allowLoopback, "policy {\nretry_budget 0\n}")
			var resting admin.Page[api.Exit]
			harness.WaitUntil(t, "an exit to rest", func() bool {
				s.expectStatus(s.get("", "http://"+site+"/"), http.StatusOK)
				s.expectStatus(s.get("", "https://"+site+"/"), http.StatusOK)
				s.getAdminJSON("exits?state=resting", &resting)
				return len(resting.Items) > 0
			})
			if serving := s.get("", "http://"+site+"/").Header.Get("Exitvane-Exit"); len(resting.Items) != 1 || string(resting.Items[0].ID) == serving {
				t.Fatalf("%s serves, and these rest: %+v", serving, resting.Items)
			}
		})
	}
}

func TestSquidErrorPagesAreDistinguishedFromOriginResponses(t *testing.T) {
	s := newFixture(t)
	s.setSiteHandler(func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Path[1:])
		mocknet.HTML(status, "<p>from the origin</p>").ServeHTTP(w, r)
	})
	site := s.site.Listen()
	squid := s.startSquid("acl banned urlpath_regex ^/denied\nhttp_access deny banned")
	s.startProxy(squid, allowLoopback, "policy {\ncooldown 0s\nfailure_threshold unlimited\n}")
	s.expectStatus(s.get("", "http://"+site+"/200"), http.StatusOK)

	for _, status := range []int{http.StatusForbidden, http.StatusServiceUnavailable} {
		response := s.get("", fmt.Sprintf("http://%s/%d", site, status))
		if s.expectStatus(response, status, "from the origin"); response.Header.Get("Proxy-Status") != "" || !assertExit(response, squid) {
			t.Errorf("the origin's %d came with %v", status, response.Header)
		}
	}
	closed := fmt.Sprintf("127.0.0.1:%d", harness.FreePort(t))
	_, tunnel := s.openTunnel(closed)
	for cause, response := range map[string]harness.Response{
		"ERR_ACCESS_DENIED": s.get("", "http://"+site+"/denied"),
		"ERR_CONNECT_FAIL":  s.get("", "http://"+closed+"/"),
		"503":               tunnel,
	} {
		if output := response.Header.Get("Proxy-Status"); response.Status != http.StatusBadGateway || !strings.Contains(output, cause) {
			t.Errorf("expected a 502 that names %s, got %d with Proxy-Status %q", cause, response.Status, output)
		}
	}
	var origin api.Origin
	if s.getAdminJSON("origins/127.0.0.1", &origin); origin.LastHour.Blocked != 1 {
		t.Errorf("expected only the origin's 403 counted as a block, got %d: %+v", origin.LastHour.Blocked, origin.Failures)
	}
	s.expectStatus(s.get("", "http://"+site+"/200"), http.StatusOK)
}

func TestTargetThatOneSquidDeniesGoesByAnotherExit(t *testing.T) {
	s := newFixture(t)
	site := s.site.Listen()
	denying, open := s.startSquid("http_access deny sites"), s.startTinyproxy()
	s.startProxy(denying+"\n"+open, allowLoopback)
	harness.WaitUntil(t, "a request to meet the Squid", func() bool {
		response := s.get("", "http://"+site+"/")
		if s.expectStatus(response, http.StatusOK); !assertExit(response, open) {
			t.Fatalf("the response came by %s", response.Header.Get("Exitvane-Exit"))
		}
		return response.Header.Get("Exitvane-Attempts") == "2"
	})
	var exits admin.Page[api.Exit]
	var pairs admin.Page[api.Cell]
	s.getAdminJSON("exits?state=resting", &exits)
	if s.getAdminJSON("matrix?state=resting", &pairs); len(exits.Items) != 0 || len(pairs.Items) != 1 {
		t.Fatalf("expected one pair at rest and no whole exit, got %+v and %+v", pairs.Items, exits.Items)
	}
}
