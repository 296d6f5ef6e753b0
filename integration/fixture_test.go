package integration_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// A testCase is a subtest with a proxy port, exits and sites of its own. The
// test cases of one test share a Caddy process and run in parallel.
type testCase struct {
	name string
	// exits is how many are started. Without {exitN} in config, the handler gets them all.
	exits int
	// policy holds the lines of the handler's policy block, and config its other
	// lines. global goes into the global exitvane block. In the last two, {host}
	// and {other} are the two sites, {exitN} an exit's URL, and {ca} the sites' CA file.
	policy, config, global string
	run                    func(s *fixture)
}

// A fixture is the environment of a test case. Both sites respond with the visitor's address.
type fixture struct {
	*testing.T
	world       *mocknet.World
	exits       []*mocknet.Exit
	site, other *mocknet.Site
	// proxy and admin are host:port.
	proxy, admin string
	caFile       string
	pages        int
}

func runCases(t *testing.T, cases ...testCase) {
	t.Parallel()
	for i, s := range startFixtures(t, cases...) {
		t.Run(cases[i].name, func(t *testing.T) {
			t.Parallel()
			s.T = t
			cases[i].run(s)
		})
	}
}

// runCaseAlone gives a test case a Caddy to itself: session names are common to a whole process.
func runCaseAlone(t *testing.T, tc testCase) {
	t.Parallel()
	tc.run(startFixtures(t, tc)[0])
}

func startFixtures(t *testing.T, cases ...testCase) []*fixture {
	c := harness.New(t)
	fixtures := make([]*fixture, len(cases))
	var global, sites strings.Builder
	for i, tc := range cases {
		w, port := mocknettest.New(t), harness.FreePort(t)
		s := &fixture{
			T: t, world: w, exits: w.StartExits(tc.exits), caFile: mocknettest.WriteCAFile(t, w),
			site: w.AddSite(fmt.Sprintf("shop%d.test", i), nil), other: w.AddSite(fmt.Sprintf("news%d.test", i), nil),
			proxy: fmt.Sprintf("127.0.0.1:%d", port), admin: c.AdminAddr,
		}
		if !strings.Contains(tc.config+tc.global, "{exit") {
			tc.config += "\nexits " + mocknettest.WriteListFile(t, s.exits...)
		}
		if tc.policy != "" {
			tc.config += "\npolicy {\n" + tc.policy + "\n}"
		}
		fmt.Fprintln(&global, s.expandConfig(tc.global))
		fmt.Fprintf(&sites, ":%d {\nbind 127.0.0.1\nexitvane {\n%s\n}\n}\n", port, s.expandConfig(tc.config))
		fixtures[i] = s
	}
	c.Start(fmt.Sprintf("{\nexitvane {\n%s}\n}\n%s", &global, &sites))
	return fixtures
}

func (s *fixture) expandConfig(config string) string {
	pairs := []string{"{host}", s.site.Host, "{other}", s.other.Host, "{ca}", s.caFile}
	for i, x := range s.exits {
		pairs = append(pairs, fmt.Sprintf("{exit%d}", i), x.URL())
	}
	return strings.NewReplacer(pairs...).Replace(config)
}

// setSiteHandler gives the first site another handler.
func (s *fixture) setSiteHandler(handler http.HandlerFunc) {
	s.site = s.world.AddSite(s.site.Host, handler)
}

// newPageURL is a URL that has not been asked for yet, so that no block is attributed to the URL.
func (s *fixture) newPageURL(scheme string, site *mocknet.Site) string {
	s.pages++
	return fmt.Sprintf("%s://%s/page/%d", scheme, site.Host, s.pages)
}

// newClient logs in to the proxy as "USER", "USER:PASSWORD" or "".
func (s *fixture) newClient(login string) *http.Client {
	proxy := url.URL{Scheme: "http", Host: s.proxy}
	if user, password, _ := strings.Cut(login, ":"); user != "" {
		proxy.User = url.UserPassword(user, password)
	}
	client := s.world.NewClient(proxy.String())
	client.Timeout = harness.Timeout
	s.Cleanup(client.CloseIdleConnections)
	return client
}

// sendRequest sends a request. header is names and values in turn.
func (s *fixture) sendRequest(client *http.Client, method, target, body string, header ...string) harness.Response {
	s.Helper()
	request, err := http.NewRequest(method, target, strings.NewReader(body))
	s.expectNoError(err)
	for i := 1; i < len(header); i += 2 {
		request.Header.Set(header[i-1], header[i])
	}
	response, err := harness.SendRequest(client, request)
	s.expectNoError(err)
	return response
}

// get fetches a URL on a new connection, which for HTTPS is a new tunnel.
func (s *fixture) get(login, target string, header ...string) harness.Response {
	s.Helper()
	client := s.newClient(login)
	defer client.CloseIdleConnections()
	return s.sendRequest(client, http.MethodGet, target, "", header...)
}

// fetchPages fetches n new pages of a site over plain HTTP, one after another on one connection.
func (s *fixture) fetchPages(login string, site *mocknet.Site, n int) []harness.Response {
	s.Helper()
	client, responses := s.newClient(login), make([]harness.Response, n)
	for i := range responses {
		responses[i] = s.sendRequest(client, http.MethodGet, s.newPageURL("http", site), "")
	}
	return responses
}

// findExit is the exit whose address the site saw, according to the response body.
func (s *fixture) findExit(response harness.Response) *mocknet.Exit {
	s.Helper()
	for _, x := range s.exits {
		if strings.TrimSpace(response.Body) == x.Egress.String() {
			return x
		}
	}
	s.Fatalf("expected a page that came by one of the exits, got %d %.200q", response.Status, response.Body)
	return nil
}

func (s *fixture) findExits(responses []harness.Response) (exits []*mocknet.Exit) {
	s.Helper()
	for _, response := range responses {
		exits = append(exits, s.findExit(response))
	}
	return exits
}

// fetchUntilBlocked browses until the site has refused an exit, and returns the response to that request.
func (s *fixture) fetchUntilBlocked(site *mocknet.Site) (response harness.Response) {
	s.Helper()
	before := countBlocks(site)
	harness.WaitUntil(s, "a request to meet the ban", func() bool {
		response = s.get("", s.newPageURL("http", site))
		return countBlocks(site) > before
	})
	return response
}

// getAdminJSON decodes the response to a GET of an admin route.
func (s *fixture) getAdminJSON(route string, into any) {
	s.Helper()
	response := s.sendRequest(harness.Direct, http.MethodGet, "http://"+s.admin+admin.Prefix+route, "")
	s.expectStatus(response, http.StatusOK)
	s.expectNoError(json.Unmarshal([]byte(response.Body), into))
}

// getCell is what the matrix holds on an exit and the first site.
func (s *fixture) getCell(x *mocknet.Exit) api.Cell {
	s.Helper()
	var page admin.Page[api.Cell]
	s.getAdminJSON(fmt.Sprintf("matrix?origin=%s&exit=%s", s.site.Host, x.ID()), &page)
	if len(page.Items) == 0 {
		return api.Cell{State: api.StateUntried}
	}
	return page.Items[0]
}

func (s *fixture) expectStatus(response harness.Response, status int, mentions ...string) {
	s.Helper()
	if response.Status != status {
		s.Fatalf("expected status %d, got %d %.300q", status, response.Status, response.Body)
	}
	for _, mention := range mentions {
		if !strings.Contains(response.Body, mention) {
			s.Fatalf("expected a mention of %q, got %.300q", mention, response.Body)
		}
	}
}

// expectEjection checks a pair's state, and the length of its ejection.
func (s *fixture) expectEjection(x *mocknet.Exit, state api.PairState, length time.Duration) {
	s.Helper()
	cell := s.getCell(x)
	if actual := cell.Until.Sub(cell.LastBad); cell.State != state || (actual-length).Abs() > time.Second {
		s.Fatalf("expected the pair %s for %s, got it %s for %s: %+v", state, length, cell.State, actual, cell)
	}
}

func (s *fixture) expectNoError(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func countBlocks(site *mocknet.Site) (n int) {
	for _, visit := range site.Visits() {
		if visit.Refused {
			n++
		}
	}
	return n
}

// countValues counts how often each value occurs.
func countValues[T comparable](values []T) map[T]int {
	counts := map[T]int{}
	for _, value := range values {
		counts[value]++
	}
	return counts
}

var forbidden = mocknet.Status(http.StatusForbidden)

// openTunnel asks for a tunnel to host:port. header holds whole lines.
func (s *fixture) openTunnel(target string, header ...string) (net.Conn, harness.Response) {
	s.Helper()
	conn, err := net.Dial("tcp", s.proxy)
	s.expectNoError(err)
	s.Cleanup(func() { conn.Close() })
	s.expectNoError(conn.SetDeadline(time.Now().Add(harness.Timeout)))
	lines := append([]string{"CONNECT " + target + " HTTP/1.1", "Host: " + target}, header...)
	_, err = fmt.Fprint(conn, strings.Join(lines, "\r\n"), "\r\n\r\n")
	s.expectNoError(err)
	response, err := http.ReadResponse(bufio.NewReader(conn), &http.Request{Method: http.MethodConnect})
	s.expectNoError(err)
	return conn, harness.Response{Status: response.StatusCode, Header: response.Header}
}
