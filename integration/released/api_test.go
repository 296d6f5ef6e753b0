package released_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/tidwall/gjson"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// calls has each route with its parameters, in an order in which all succeed.
const calls = `
GET status
GET sources?pool=main
POST sources/refresh
GET backup
GET openapi.yaml
GET policies?q=last
GET policies/lasting
GET exits?q=127&pool=main&country=de&cohort=may&asn=64500&range=198.51.100.0/24&gateway=(none)&sort=-good&limit=5&offset=0
GET exits/127.0.0.1:11805
GET origins?q=shop&sort=last_hour.blocked
GET origins/shop.test
GET sessions?q=cart&user=ann&demoted=false
GET sessions/cart?user=ann
GET matrix?origin=shop.test&exit=127.0.0.1:11805&state=resting,burned
GET matrix?by=range&origin=news.test
GET heatmap?by=asn&sort=worst&origin_sort=name&origin_q=test&origin_limit=3&origin_offset=0
GET explain?url=http://shop.test/&session=cart&user=ann&pool=main&country=de
GET reports/findings
GET reports/limits
GET users
GET requests?user=ann&limit=5
POST matrix/release?origin=news.test&exit=127.0.0.1:11801
GET reports/entropy
GET reports/clusters?by=range&min=1
GET reports/recovery
GET reports/wasted
GET reports/drop
GET reports/affinity
GET reports/usage?by=origin&sort=-blocked_cost
GET exits?format=csv
GET origins?format=csv
GET sessions?format=csv
GET matrix?format=csv
GET matrix?format=csv&by=range
GET reports/usage?format=csv
GET reports/entropy?format=csv
GET reports/clusters?format=csv
GET reports/drop?format=csv
POST feedback?user=ann {"session":"cart","url":"http://shop.test/","status":200,"blocked":false,"retry_after":0}
POST exits/127.0.0.1:11805/probe
POST exits/127.0.0.1:11805/release
POST exits/127.0.0.1:11805/disable
POST exits/127.0.0.1:11805/enable
POST origins/shop.test/pause?for=10m
POST origins/shop.test/resume
POST origins/shop.test/release
POST sessions/cart/repin?user=ann
POST sessions/cart/restore?user=ann
DELETE sessions/cart?user=ann
DELETE matrix?origin=shop.test&exit=127.0.0.1:11805
GET exits/nobody:1
GET exits?unknown=1`

// incidental matches the fields whose presence depends on how the traffic
// happened to go. The OpenAPI file's list has them.
var incidental = regexp.MustCompile(`\b(reason|until|since|latency_ms|checked|held_until|home|rule|failures|notices|states|verdicts|actions|refusals)\b|\d\.rate$`)

var arrayIndex = regexp.MustCompile(`\.\d+\b`)

// addResponse notes a call's status, and its JSON fields with their types or its CSV columns.
func (f facts) addResponse(call string, response harness.Response) {
	kind, _, _ := strings.Cut(response.Header.Get("Content-Type"), ";")
	f.addFact("%s = %d %s", call, response.Status, kind)
	route, _, _ := strings.Cut(call, "?")
	switch kind {
	case "text/csv":
		header, _, _ := strings.Cut(response.Body, "\n")
		for column := range strings.SplitSeq(header, ",") {
			f.addFact("%s: column %s", call, column)
		}
	case "application/json":
		forEachLeaf(gjson.Parse(response.Body), "", func(path string, leaf gjson.Result) {
			kind := strings.NewReplacer("True", "Boolean", "False", "Boolean").Replace(leaf.Type.String())
			if leaf.Type != gjson.Null && !incidental.MatchString(path) {
				f.addFact("%s: %s = %s", route, arrayIndex.ReplaceAllString(path, "[]"), kind)
			}
		})
	}
}

func TestReleasedMetricsHeadersAndRoutesStillWork(t *testing.T) {
	forEachRelease(t, func(t *testing.T) {
		w := newWorld(t)
		w.startProxy("state")
		w.learnFromSites()
		w.applyOperatorActions()
		w.listMetricFacts().mustInclude(t, "metrics.txt")
		w.listHeaderFacts().mustInclude(t, "headers.txt")
		routes := facts{}
		for line := range strings.SplitSeq(strings.TrimSpace(calls), "\n") {
			words := append(strings.Fields(line), "")
			routes.addResponse(words[0]+" "+words[1], w.CallAdmin(words[0], "/exitvane/"+words[1], words[2]))
		}
		routes.addFact("GET events = %s", w.getEventsContentType())
		routes.mustInclude(t, "routes.txt")
		w.listDocumentedFacts().mustInclude(t, "openapi.txt")
	})
}

func (w *world) getEventsContentType() string {
	stream, err := harness.Direct.Get("http://" + w.AdminAddr + "/exitvane/events?level=warn&replay=false")
	expectNoError(w.t, err)
	defer stream.Body.Close()
	return fmt.Sprint(stream.StatusCode, " ", stream.Header.Get("Content-Type"))
}

var (
	metricType  = regexp.MustCompile(`(?m)^# TYPE (exitvane_\w+) (\w+)$`)
	metricLine  = regexp.MustCompile(`(?m)^(exitvane_\w+)\{(.*)\} `)
	metricLabel = regexp.MustCompile(`(\w+)="([^"]*)"`)
)

// listMetricFacts has the whole set of each metric's labels: one more would split a query's series.
func (w *world) listMetricFacts() facts {
	f, page := facts{}, w.CallAdmin(http.MethodGet, "/metrics", "").Body
	for _, m := range metricType.FindAllStringSubmatch(page, -1) {
		f.addFact("%s = %s", m[1], m[2])
	}
	for _, m := range metricLine.FindAllStringSubmatch(page, -1) {
		labels := m[2]
		if strings.Contains(labels, "origin=") { // Their values depend on the traffic.
			labels = metricLabel.ReplaceAllString(labels, "$1")
		}
		f.addFact("%s{%s}", m[1], labels)
	}
	return f
}

// listHeaderFacts makes each selector show its effect, as a header and in the login.
func (w *world) listHeaderFacts() facts {
	f := facts{}
	ask := func(user, method, target, body string, header ...string) harness.Response {
		request, err := http.NewRequest(method, target, strings.NewReader(body))
		expectNoError(w.t, err)
		for pair := range slices.Chunk(header, 2) {
			request.Header.Set(pair[0], pair[1])
		}
		response, err := harness.SendRequest(w.NewClient(user+":pw", nil), request)
		expectNoError(w.t, err)
		return response
	}
	note := func(what string, response harness.Response) {
		f.addFact("%s = %d", what, response.Status)
		for name := range response.Header {
			if strings.HasPrefix(name, "Exitvane-") || strings.HasPrefix(name, "Proxy-") || name == "Retry-After" {
				f.addFact("%s: response has %s", what, name)
			}
		}
		if status, _, _ := strings.Cut(response.Header.Get("Proxy-Status"), "; details="); status != "" {
			f.addFact("%s: Proxy-Status = %s", what, status)
		}
	}
	report := func(what, body string) {
		f.addResponse("feedback by "+what, ask("bob", http.MethodPost, "http://exitvane.internal/feedback", body, "Content-Type", "application/json"))
	}
	const page = "http://sticky.test/"
	for _, selector := range [][2]string{{"Session", "one"}, {"Slot", "one"}, {"Country", "fr"}, {"Pool", "small"}, {"Pool", "unknown"}} {
		name, value := selector[0], selector[1]
		note(fmt.Sprintf("header Exitvane-%s %s", name, value), ask("bob", http.MethodGet, page, "", "Exitvane-"+name, value))
		login := "ann-" + strings.ToLower(name) + "-" + value
		note("login "+login, ask(login, http.MethodGet, page, ""))
	}
	report("slot", `{"slot":"one","url":"`+page+`","status":200}`)
	report("session", `{"session":"one","url":"`+page+`","status":200}`)
	attempt := w.fetchNewPage("bob", "sticky").Header.Get("Exitvane-Attempt-Id")
	report("attempt", `{"attempt":"`+attempt+`","status":200}`)
	note("a session on a gateway", w.fetchNewPage("bob-session-two-pool-home", "shop"))
	note("an unknown user", w.fetchNewPage("eve", "shop"))
	tunnels := w.NewClient("bob-session-one:pw", w.network.Roots())
	tunnels.Transport.(*http.Transport).OnProxyConnectResponse = func(_ context.Context, _ *url.URL, _ *http.Request, reply *http.Response) error {
		note("a tunnel", harness.Response{Status: reply.StatusCode, Header: reply.Header})
		return nil
	}
	mocknettest.Get(w.t, tunnels, "https://sticky.test/")
	return f
}

// listDocumentedFacts is the served OpenAPI file's parameters, fields and values. The
// admin package's tests hold every response against that file.
func (w *world) listDocumentedFacts() facts {
	spec, err := openapi3.NewLoader().LoadFromData([]byte(w.CallAdmin(http.MethodGet, "/exitvane/openapi.yaml", "").Body))
	expectNoError(w.t, err)
	f := facts{}
	for path, item := range spec.Paths.Map() {
		for method, operation := range item.Operations() {
			for _, p := range operation.Parameters {
				f.addSchema(method+" "+path+" ?"+p.Value.Name, p.Value.Schema)
			}
			for _, media := range operation.Responses.Status(http.StatusOK).Value.Content {
				f.addSchema(method+" "+path+" ", media.Schema)
			}
		}
	}
	return f
}

func (f facts) addSchema(path string, ref *openapi3.SchemaRef) {
	if ref == nil {
		return
	}
	schema := ref.Value
	for _, kind := range schema.Type.Slice() {
		if kind != "object" && kind != "array" {
			f.addFact("%s = %s", path, kind)
		}
	}
	for _, value := range schema.Enum {
		f.addFact("%s can be %v", path, value)
	}
	for name, property := range schema.Properties {
		f.addSchema(path+"."+name, property)
	}
	for _, part := range slices.Concat(schema.AllOf, schema.OneOf, schema.AnyOf) {
		f.addSchema(path, part)
	}
	f.addSchema(path+"[]", schema.Items)
}
