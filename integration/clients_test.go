package integration_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

const requestsScript = `
import pathlib, sys, requests
proxy, url, upload = sys.argv[1:]
options = {"proxies": {"http": proxy, "https": proxy}, "timeout": 30}
with requests.Session() as client:
    print(client.get(url, **options).text, end="")
    print(client.post(url, data=pathlib.Path(upload).read_bytes(), **options).text, end="")
`

// A realClient logs in as ann, GETs a URL, POSTs a file to it, and returns both responses.
type realClient func(s *fixture, url, upload string) []string

var realClients = map[string]realClient{
	"curl": func(s *fixture, url, upload string) []string {
		curl := []string{need.FindProgram(s, "curl"), "-sS", "--proxy", "http://ann:ann-pass@" + s.proxy, url}
		return append(s.runProgram(curl...), s.runProgram(append(curl, "--data-binary", "@"+upload)...)...)
	},
	"requests": func(s *fixture, url, upload string) []string {
		return s.runProgram(s.findPython("requests"), "-c", requestsScript, "http://ann:ann-pass@"+s.proxy, url, upload)
	},
	"Go": func(s *fixture, url, upload string) []string {
		body, err := os.ReadFile(upload)
		s.expectNoError(err)
		client := s.newClient("ann:ann-pass")
		get, post := s.sendRequest(client, http.MethodGet, url, ""), s.sendRequest(client, http.MethodPost, url, string(body))
		return strings.Split(strings.TrimSpace(get.Body+post.Body), "\n")
	},
}

func describeRequest(method, uri string, body []byte) string {
	return fmt.Sprintf("%s %s %x", method, uri, sha256.Sum256(body))
}

func TestRealClientsGetAndPostThroughRealExits(t *testing.T) {
	const uri = "/a%2Fb?q=1+2&r=%C3%A9"
	// Above 1 MiB, so that it is streamed, and curl asks for a 100 Continue.
	body := []byte(strings.Repeat("0123456789abcdef", 100_000))
	upload := filepath.Join(t.TempDir(), "upload")
	if err := os.WriteFile(upload, body, 0o600); err != nil {
		t.Fatal(err)
	}
	expected := []string{describeRequest(http.MethodGet, uri, nil), describeRequest(http.MethodPost, uri, body)}

	for upstream, startUpstream := range realUpstreams {
		t.Run(upstream, func(t *testing.T) {
			s := newFixture(t)
			s.setSiteHandler(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body) // A short body shows in the hash.
				fmt.Fprintln(w, describeRequest(r.Method, r.RequestURI, body))
			})
			site := s.site.Listen()
			s.startProxy(startUpstream(s), allowLoopback, twoUsers)
			for name, client := range realClients {
				for _, scheme := range []string{"http", "https"} {
					t.Run(name+" over "+scheme, func(t *testing.T) {
						s := *s
						s.T = t
						before := s.countExitSuccesses()
						if actual := client(&s, scheme+"://"+site+uri, upload); !slices.Equal(actual, expected) {
							t.Errorf("expected %q, got %q", expected, actual)
						}
						// The site is on loopback, so a client could have gone around the proxy.
						if s.countExitSuccesses() == before {
							t.Error("the exit carried nothing")
						}
					})
				}
			}
		})
	}
}

func TestCurlAndRequestsTrustInspectWithTheCAThatTheProxyServes(t *testing.T) {
	s := newFixture(t)
	s.setSiteHandler(func(w http.ResponseWriter, r *http.Request) { fmt.Fprintln(w, r.Method) })
	site := s.site.Listen()
	s.startProxy(s.startSquid("")+"\n"+s.startMicrosocks(), allowLoopback, twoUsers, "inspect", "trust {ca}")
	ca := s.get("ann:ann-pass", "http://exitvane.internal/ca.pem")
	s.expectStatus(ca, http.StatusOK, "BEGIN CERTIFICATE")
	// The clients now trust that CA alone, so the site's own certificate would be refused.
	s.caFile = s.writePublicFile(ca.Body)
	for _, name := range []string{"curl", "requests"} {
		if actual := realClients[name](s, "https://"+site+"/", s.caFile); !slices.Equal(actual, []string{http.MethodGet, http.MethodPost}) {
			t.Errorf("%s got %q", name, actual)
		}
	}
}

func (s *fixture) countExitSuccesses() uint64 {
	var exits admin.Page[api.Exit]
	s.getAdminJSON("exits", &exits)
	return exits.Items[0].Good
}
