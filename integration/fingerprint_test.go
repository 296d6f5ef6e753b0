package integration_test

import (
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/mocknet/need"
)

const fingerprintRequestsScript = `
import sys, requests
proxy, url = sys.argv[1:]
with requests.Session() as client:
    client.proxies = {"https": proxy}
    client.get(url, headers={"x_lower.case": "1", "Cookie": "a=1; b=2"}).raise_for_status()
    client.post(url, json={"a": 1}).raise_for_status()
`

const fingerprintHTTPXScript = `
import inspect, sys, httpx
proxy, url = sys.argv[1:]
option = "proxy" if "proxy" in inspect.signature(httpx.Client).parameters else "proxies"
with httpx.Client(http2=True, **{option: proxy}) as client:
    client.get(url, headers={"x_lower.case": "1", "Cookie": "a=1; b=2"}).raise_for_status()
    client.post(url, json={"a": 1}).raise_for_status()
`

const fingerprintNodeScript = `
const [proxy, url, protocol] = process.argv.slice(1), { host } = new URL(url);
const headers = { "X-Zebra": "1", accept: "*/*", cookie: "a=1" };
require("http").request(proxy, { method: "CONNECT", path: host + ":443" }).on("connect", (_, socket) => {
  if (protocol === "https") {
    require("https").get(url, { socket, headers, agent: false }, (response) => response.resume().on("end", () => socket.destroy()));
    return;
  }
  const session = require("http2").connect(url, { socket });
  session.request({ ":path": "/", ...headers }).resume().on("end", () => session.destroy());
}).end();
`

// fingerprintClients each request a URL through the fixture's proxy.
var fingerprintClients = map[string]func(s *fixture, url string){
	"Chromium": func(s *fixture, url string) {
		s.runProgram(need.FindProgram(s, "chromium", "chromium-browser"), "--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--log-level=3",
			"--disable-background-networking", "--disable-component-update", "--ignore-certificate-errors", "--user-data-dir="+s.TempDir(),
			"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--proxy-server=http://"+s.proxy, "--dump-dom", url)
	},
	"curl": func(s *fixture, url string) {
		s.runProgram(need.FindProgram(s, "curl"), "-fsS", "--proxy", "http://"+s.proxy, "-H", "x-zebra: 1", "-H", "X-Apple: 2", "-b", "a=1; b=2", "-d", "form", url)
	},
	"curl with HTTP/1.1": func(s *fixture, url string) {
		s.runProgram(need.FindProgram(s, "curl"), "-fsS", "--proxy", "http://"+s.proxy, "--http1.1", "-H", "x-zebra: 1", "-H", "X-Apple: 2", "-H", "x-zebra: 3", url)
	},
	"requests": func(s *fixture, url string) {
		s.runProgram(s.findPython("requests"), "-c", fingerprintRequestsScript, "http://"+s.proxy, url)
	},
	"httpx": func(s *fixture, url string) {
		s.runProgram(s.findPython("h2"), "-c", fingerprintHTTPXScript, "http://"+s.proxy, url)
	},
	"Node https": func(s *fixture, url string) {
		s.runProgram("NODE_EXTRA_CA_CERTS="+s.caFile, need.FindProgram(s, "node"), "-e", fingerprintNodeScript, "http://"+s.proxy, url, "https")
	},
	"Node http2": func(s *fixture, url string) {
		s.runProgram("NODE_EXTRA_CA_CERTS="+s.caFile, need.FindProgram(s, "node"), "-e", fingerprintNodeScript, "http://"+s.proxy, url, "http2")
	},
	"Go": func(s *fixture, url string) {
		roots, err := os.ReadFile(s.caFile)
		s.expectNoError(err)
		client := s.world.NewClient("http://"+s.proxy, roots)
		defer client.CloseIdleConnections()
		// Go orders several fields at random in HTTP/2, so there is only one.
		s.expectStatus(s.sendRequest(client, http.MethodGet, url, "", "Cookie", "a=1; b=2"), http.StatusOK, "ok")
		s.expectStatus(s.sendRequest(client, http.MethodPost, url, "form"), http.StatusOK, "ok")
	},
}

// startFingerprintProxies returns two proxies that lead to origin.test, without and with inspect.
func startFingerprintProxies(t *testing.T, origin *fingerprintOrigin) (opaque, inspecting *fixture) {
	originCA, err := origin.leaves.RootPEM()
	caFile := filepath.Join(t.TempDir(), "ca.pem")
	if err != nil || os.WriteFile(caFile, originCA, 0o600) != nil {
		t.Fatal("cannot write the origin's CA")
	}
	// The origin's equal responses could cause a block probe, which it would record as a client's request.
	fixtures := startFixtures(t, testCase{exits: 1, policy: "block_probe off"}, testCase{exits: 1, config: "inspect\ntrust " + caFile})
	for _, s := range fixtures {
		s.world.AddRawSite("origin.test", origin.serveConn)
	}
	opaque, inspecting = fixtures[0], fixtures[1]
	opaque.caFile, inspecting.caFile = caFile, inspecting.writePublicFile(inspecting.get("", "http://exitvane.internal/ca.pem").Body)
	return opaque, inspecting
}

func observeClient(t *testing.T, s fixture, origin *fingerprintOrigin, name string) map[string][]string {
	s.T = t
	fingerprintClients[name](&s, "https://origin.test/")
	return origin.takeObservations()
}

func checkSameObservations(t *testing.T, direct, inspected map[string][]string) {
	if len(direct) == 0 || len(direct) != len(inspected) {
		t.Fatalf("the origin saw %d requests without inspect and %d with it", len(direct), len(inspected))
	}
	for request, expected := range direct {
		if !slices.Equal(inspected[request], expected) {
			t.Errorf("%s with inspect:\n%s\n\nwithout:\n%s", request, strings.Join(inspected[request], "\n"), strings.Join(expected, "\n"))
		}
		t.Logf("%s: %s and %d more lines", request, expected[0], len(expected)-1)
	}
}

func TestOriginSeesTheSameFingerprintWithInspectAsWithout(t *testing.T) {
	t.Parallel()
	origin := newFingerprintOrigin("h2", "http/1.1")
	opaque, inspecting := startFingerprintProxies(t, origin)
	for _, name := range slices.Sorted(maps.Keys(fingerprintClients)) {
		t.Run(name, func(t *testing.T) {
			checkSameObservations(t, observeClient(t, *opaque, origin, name), observeClient(t, *inspecting, origin, name))
		})
	}
}

func TestHTTP1OnlyOriginSeesTheSameFingerprintFromTheSecondConnection(t *testing.T) {
	t.Parallel()
	origin := newFingerprintOrigin("http/1.1")
	opaque, inspecting := startFingerprintProxies(t, origin)
	for _, name := range []string{"curl", "httpx", "Go"} {
		t.Run(name, func(t *testing.T) {
			direct, translated := observeClient(t, *opaque, origin, name), observeClient(t, *inspecting, origin, name)
			for request, lines := range translated {
				if direct[request] == nil {
					t.Fatalf("the origin saw %s only with inspect", request)
				}
				if lines[0] != direct[request][0] || !slices.Contains(lines, "Host: origin.test") || request == "GET /" && !slices.Contains(lines, "Cookie: a=1; b=2") {
					t.Errorf("the translated request:\n%s", strings.Join(lines, "\n"))
				}
			}
			checkSameObservations(t, direct, observeClient(t, *inspecting, origin, name))
		})
	}
}
