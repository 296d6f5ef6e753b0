package integration_test

import (
	"fmt"
	"hash/crc32"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

func TestFailedRequestIsFoundInTheAPITheTerminalAndTheDashboard(t *testing.T) {
	t.Parallel()
	w, c := mocknettest.New(t), harness.New(t)
	w.AddSite("news.test", nil)
	w.AddSite("shop.test", nil).BanIf(mocknet.Status(http.StatusForbidden), func(v mocknet.Visit) bool { return strings.HasPrefix(v.URI, "/vault") })
	config := harness.FormatSite("", fmt.Sprintf("basic_auth ann open\nexits %s\ntrust %s\ninspect",
		mocknettest.WriteListFile(t, w.StartExits(4)...), mocknettest.WriteCAFile(t, w))) + dashboardSite
	c.Start(config)
	client := newInspectingClient(c, "ann:open")
	get := func(url string) harness.Response {
		response, err := harness.Get(client, url)
		if err != nil {
			t.Fatal(err)
		}
		return response
	}
	for i := range 20 {
		get(fmt.Sprint("https://shop.test/page/", i))
	}
	response := get("https://shop.test/vault/7?token=s3cret")
	id, exit := response.Header.Get("Exitvane-Attempt-Id"), response.Header.Get("Exitvane-Exit")
	get("https://news.test/")
	if err := c.Reload(config); err != nil {
		t.Fatal(err)
	}

	all := listAdminItems[requestlog.Request](c, "requests")
	if len(all) != 1 {
		t.Fatalf("the records are %+v; expected only that of the failure", all)
	}
	r := all[0]
	if r.Method != http.MethodGet || r.URL != "https://shop.test/vault/7?token=*" || r.Status != 403 || !r.Failed || r.User != "ann" ||
		fmt.Sprint(len(r.Attempts)) != response.Header.Get("Exitvane-Attempts") || len(r.Attempts) < 2 {
		t.Errorf("the record is %+v", r)
	}
	for _, a := range r.Attempts {
		if a.Exit == "" || a.Result != "status 403" || a.DurationMS <= 0 || a.Why == "" || a.Blamed != "request" || a.Because == "" {
			t.Errorf("an attempt is %+v", a)
		}
	}
	for filter, found := range map[string]int{
		"q=VAULT/7": 1, "q=/vault/7%3Ftoken%3Dother": 1, "id=" + id: 1, "origin=shop.test&user=ann&failed=true": 1, "exit=" + exit: 1,
		"q=page": 0, "id=other": 0, "origin=news.test": 0, "user=bob": 0, "session=cart": 0, "exit=192.0.2.1:1": 0, "failed=false": 0,
	} {
		if n := len(listAdminItems[requestlog.Request](c, "requests?"+filter)); n != found {
			t.Errorf("%s finds %d, expected %d", filter, n, found)
		}
	}

	printed := c.Run("exitvane", "requests", "https://shop.test/vault/7?token=s3cret", "--id", id).Stdout
	for _, expected := range []string{"GET " + r.URL, "The client got 403", "2. ", exit + ": status 403", "Blamed: request"} {
		if !strings.Contains(printed, expected) {
			t.Errorf("the command does not print %q in:\n%s", expected, printed)
		}
	}
	if strings.Contains(printed+c.CallAdmin("GET", admin.Prefix+"requests?format=csv", "").Body+c.ReadLog(), "s3cret") {
		t.Error("the query's value is shown or logged")
	}

	b := openDashboard(t, c.Addr2, "show=origin&origin=shop.test")
	b.click("#drawer", "Its failed and retried requests")
	b.click("#requests", "Attempt id")
	b.pressKeys(id)
	b.click("#requests", "GET "+r.URL)
	b.expectText("#drawer", "failed", "Attempt 2 of", exit, "status 403", "Attributed to\nrequest", id)
}

// listRecordedRequests waits for the only record of the fixture's first site.
func (s *fixture) listRecordedRequests() requestlog.Request {
	s.Helper()
	var page admin.Page[requestlog.Request]
	harness.WaitUntil(s, "a record", func() bool {
		s.getAdminJSON("requests?origin="+s.site.Host, &page)
		return page.Total > 0
	})
	if page.Total != 1 {
		s.Fatalf("the records are %+v", page.Items)
	}
	return page.Items[0]
}

func (s *fixture) expectRecord(method string, status int, failed bool, attempts int, mention string) {
	s.Helper()
	if r := s.listRecordedRequests(); r.Method != method || r.Status != status || r.Failed != failed || len(r.Attempts) != attempts || !strings.Contains(r.Result, mention) {
		s.Errorf("the record is %+v", r)
	}
}

func TestEachKindOfFailureLeavesOneRecord(t *testing.T) {
	runCases(t,
		testCase{name: "a block that a retry made up for", exits: 3, run: func(s *fixture) {
			s.site.Ban(mocknet.Status(http.StatusForbidden), s.exits[0])
			response := s.fetchUntilBlocked(s.site)
			s.expectRecord("GET", 200, false, 2, "The origin's response")
			r := s.listRecordedRequests()
			if exits := []*mocknet.Exit{s.exits[0], s.findExit(response)}; !slices.EqualFunc(r.Attempts, exits, func(a api.Attempt, x *mocknet.Exit) bool { return a.Exit == x.ID() }) {
				s.Errorf("the attempts are %+v", r.Attempts)
			}
			if r.Attempts[0].Blamed != "pair" || r.Attempts[1].Blamed != "" {
				s.Errorf("the blame is %+v", r.Attempts)
			}
		}},
		testCase{name: "a block that later traffic explains", exits: 3, policy: "retry_budget 0", run: func(s *fixture) {
			s.fetchPages("", s.site, 30)
			s.site.Ban(mocknet.Status(http.StatusForbidden), s.exits[0])
			s.fetchUntilBlocked(s.site)
			if charged := s.listRecordedRequests().Attempts[0].Blamed; charged != "not yet known" {
				s.Errorf("at first %s is blamed", charged)
			}
			s.fetchPages("", s.site, 2)
			if charged := s.listRecordedRequests().Attempts[0].Blamed; charged != "pair" {
				s.Errorf("once other exits have worked, %s is blamed", charged)
			}
		}},
		testCase{name: "a block that nobody declared", exits: 4, run: func(s *fixture) {
			s.setSiteHandler(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, strings.Repeat("x", 2000+int(crc32.ChecksumIEEE([]byte(r.URL.Path))%9000)))
			})
			s.site.Ban(mocknet.HTML(http.StatusOK, "<title>Sorry</title>"), s.exits[0])
			for i := range 100 {
				if s.get("", fmt.Sprintf("http://%s/%d", s.site.Host, i)).Header.Get("Exitvane-Attempts") != "1" {
					break
				}
			}
			s.expectRecord("GET", 200, false, 2, "The origin's response")
			if a := s.listRecordedRequests().Attempts[0]; a.Blamed != "pair" || !strings.Contains(a.Result, `inferred block: a 200 of about 20 bytes, titled "Sorry"`) {
				s.Errorf("the first attempt is %+v", a)
			}
		}},
		testCase{name: "a target that is not allowed", exits: 1, config: "ports 443", run: func(s *fixture) {
			s.get("", s.newPageURL("http", s.site))
			s.expectRecord("GET", 403, true, 0, "80")
		}},
		testCase{name: "a tunnel that finds no exit", exits: 1, policy: "request_timeout 1s", run: func(s *fixture) {
			s.sendRequest(harness.Direct, http.MethodPost, "http://"+s.admin+admin.Prefix+"origins/"+s.site.Host+"/pause", "")
			s.openTunnel(s.site.Host + ":443")
			s.expectRecord("CONNECT", 503, true, 0, "paused")
		}},
		testCase{name: "a truncated response", exits: 1, run: func(s *fixture) {
			s.setSiteHandler(func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Length", "2000000")
				_, _ = w.Write(make([]byte, 1_000_000))
			})
			if _, err := harness.Get(s.newClient(""), s.newPageURL("http", s.site)); err == nil {
				s.Error("the client accepted a truncated response")
			}
			s.expectRecord("GET", 200, true, 1, "truncated")
		}},
		testCase{name: "a block that only the client saw", exits: 2, run: func(s *fixture) {
			_, response := s.openTunnel(s.site.Host + ":443")
			report := fmt.Sprintf(`{"attempt":%q,"status":403,"url":"https://%s/cart?key=s3cret"}`, response.Header.Get("Exitvane-Attempt-Id"), s.site.Host)
			s.sendRequest(s.newClient(""), http.MethodPost, "http://exitvane.internal/feedback", report, "Content-Type", "application/json")
			s.expectRecord("REPORT", 403, true, 1, "reported")
			if r := s.listRecordedRequests(); !strings.HasSuffix(r.URL, "/cart?key=*") || r.Attempts[0].Blamed == "" {
				s.Errorf("the record is %+v", r)
			}
		}},
	)
}
