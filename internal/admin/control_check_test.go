package admin_test

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/admintest"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

func TestEmptyOrMisplacedFilterDeletesNothing(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		s.Crawl(shop, 20, time.Second, admintest.RespondWith(200))
		pairCount := len(listItems[api.Cell](s, "matrix"))
		for _, query := range []string{"", "?origin=", "?origin", "?origin=+", "?origin=.", "?origin=[]&exit=" + good, "?exit=", "?origin=" + shop + "&exit=", "?all=false", "?all=true&origin=" + shop} {
			s.assertError("DELETE", "matrix"+query, "", 400, "")
		}
		for _, query := range []string{"", "?all=true", "?exit=" + good} {
			s.assertError("DELETE", "matrix"+query, `{"origin": "shop.example"}`, 400, "takes no body")
			s.assertError("DELETE", "matrix"+query, "origin=shop.example", 400, "takes no body")
		}
		assertEqual(s, "the pairs deleted by all=true", requestJSON[admin.Deleted](s, "DELETE", "matrix?all=true").Deleted, pairCount)
	})
}

func TestEveryControlRejectsEmptyParametersAndUnknownBodies(t *testing.T) {
	runWithFourExits(t, func(s *server) {
		fillPath := strings.NewReplacer("{id}", shop, "{name}", "cart", "{shape}", "small")
		for route, params := range admin.RouteParams() {
			method, path, _ := strings.Cut(fillPath.Replace(route), " /")
			if method == "GET" || path == "feedback" || strings.HasPrefix(path, "pools/") {
				continue
			}
			for _, name := range params {
				s.assertError(method, path+"?"+name+"=", "", 400, "names nothing")
			}
			s.assertError(method, path, `{"origin": "news.example"}`, 400, "body")
		}
	})
}

func TestSeveralExitsAreDisabledAtOnce(t *testing.T) {
	runAfterTraffic(t, func(s *server) {
		countDisabled := func() int { return len(listItems[admin.Exit](s, "exits?state=disabled")) }
		s.assertError("POST", "exits/disable", "", 400, "all=true")
		s.assertError("POST", "exits/disable", `{"ids": []}`, 400, "ids")
		s.assertError("POST", "exits/disable?asn=x", "", 400, "asn")
		s.assertError("POST", "exits/disable?pool=mian", "", 400, "main")
		s.assertError("POST", "exits/disable?asn=64500", `{"ids": ["`+good+`"]}`, 400, "no body")
		s.assertError("POST", "exits/disable", `{"ids": ["`+good+`", "192.0.2.77:1"]}`, 404, "no exit was changed")
		assertEqual(s, "disabled after the refusals", countDisabled(), 0)

		var result admin.ControlledExits
		_ = json.Unmarshal(s.sendRequest("POST", "exits/disable", `{"ids": ["203.0.113.1:8080", "[2001:db8::1]:1080", "203.0.113.1:8080"]}`).Body.Bytes(), &result)
		assertEqual(s, "the exits changed", fmt.Sprint(result.Exits), fmt.Sprint([]any{"203.0.113.1:8080", withLogin.ID()}))
		s.assertEffect("exits/disable?range="+badRange, true, "Disabled 3 exits. 1 exit was in that state already.")
		s.assertEffect("exits/disable?cohort=absent", false, "No exit matches.")
		assertEqual(s, "disabled", countDisabled(), 5)
		s.assertEffect("exits/enable?all=true", true, "Enabled 5 exits.")
	})
}

func TestRequestSearchMatchesPartsInAnyCase(t *testing.T) {
	runWithoutExits(t, func(s *server) {
		s.Requests.Add(requestlog.Request{URL: "http://shop.example/item/777?id=5&token=x", Origin: shop, User: "ann", Session: "cart", Attempts: []api.Attempt{{Exit: good}}})
		s.Requests.Add(requestlog.Request{URL: "http://news.example/", Origin: news, User: "bob"})
		for _, query := range []string{"q=777?id", "q=777?ID=5", "q=id=5&tok", "q=http://shop.example/item/777?id=5&token=x", "q=Ann", "origin_q=Shop", "user_q=An", "session_q=CAR", "exit_q=100.1"} {
			name, value, _ := strings.Cut(query, "=")
			found := listItems[requestlog.Request](s, "requests?"+name+"="+url.QueryEscape(value))
			assertEqual(s, query+" finds the first request alone", len(found) == 1 && found[0].User == "ann", true)
		}
		assertEqual(s, "matches of an exact filter", len(listItems[requestlog.Request](s, "requests?user=an")), 0)
	})
}
