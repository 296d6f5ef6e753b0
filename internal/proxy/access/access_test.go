package access

import (
	"encoding/base64"
	"net/http"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/h1"
)

const local = "127.0.0.1:50000"

var pools = []string{"main", "eu", "eu-west", "by-country-a"}

func newAuthorizer(t testing.TB, c Config) *Authorizer {
	t.Helper()
	auth, err := New(c)
	if err != nil {
		t.Fatal(err)
	}
	return auth
}

func newLoginHeader(credentials string) h1.Header {
	if credentials == "" {
		return nil
	}
	return h1.Header{{Name: "Proxy-Authorization", Value: "Basic " + base64.StdEncoding.EncodeToString([]byte(credentials))}}
}

// getStatus is 0 for no denial.
func getStatus(t *testing.T, d *h1.ProxyError) int {
	t.Helper()
	if d == nil {
		return 0
	}
	if d.Detail == "" || d.Type == "" || strings.ContainsAny(d.Detail, "\r\n") {
		t.Errorf("denial without a proper reason: %+v", *d)
	}
	return d.Status
}

func TestEachCheckThatIsSetMustPass(t *testing.T) {
	users, office := []config.User{{Name: "ann", Password: "p:w"}}, []string{"192.0.2.0/24", "2001:db8::1"}
	closed, byUser := Config{}, Config{Users: users}
	byAddress, both := Config{AllowClients: office}, Config{Users: users, AllowClients: office}
	for _, c := range []struct {
		config            Config
		peer, credentials string
		expected          int
	}{
		{closed, local, "", 0},
		{closed, "[::1]:1", "any:thing", 0},
		{closed, "[::ffff:127.0.0.1]:1", "", 0},
		{closed, "@", "", 0},
		{closed, "192.168.1.2:1", "", 403},
		{closed, "192.0.2.1:1", "ann:p:w", 403},
		{closed, "", "", 403},
		{byUser, "198.51.100.1:1", "ann:p:w", 0},
		{byUser, local, "", 407},
		{byUser, local, "ann:", 407},
		{byUser, local, "ann:p", 407},
		{byUser, local, "Ann:p:w", 407},
		{byUser, local, "anna:p:w", 407},
		{byUser, local, "ann-sesion-a:p:w", 407},
		{byUser, local, "session-a:p:w", 407},
		{byAddress, "192.0.2.9:1", "", 0},
		{byAddress, "[::ffff:192.0.2.9]:1", "", 0},
		{byAddress, "[2001:db8::1%eth0]:1", "", 0},
		{byAddress, local, "", 403},
		{both, "192.0.2.9:1", "ann:p:w", 0},
		{both, "192.0.2.9:1", "", 407},
		{both, local, "ann:p:w", 403},
	} {
		h := newLoginHeader(c.credentials)
		h.Set("X-Forwarded-For", "192.0.2.1, 127.0.0.1")
		if _, denial := newAuthorizer(t, c.config).AdmitClient(c.peer, h); getStatus(t, denial) != c.expected {
			t.Errorf("%+v: got %v", c, denial)
		}
	}
}

func TestUnreadableCredentialsAreNeverTakenForNone(t *testing.T) {
	for value, expected := range map[string]int{"Bearer YTpi": 407, "Basic !!!": 407, "basic  YTpiYw": 0, "Basic " + strings.Repeat("A", 2000): 400} {
		if _, denial := newAuthorizer(t, Config{}).AdmitClient(local, h1.Header{{Name: "Proxy-Authorization", Value: value}}); getStatus(t, denial) != expected {
			t.Errorf("%.20s: got %v", value, denial)
		}
	}
}

var users = map[string]Client{
	"":                                    {},
	"anyone":                              {},
	"session-a":                           {Session: "a"},
	"Session-Cart-7":                      {Session: "Cart-7"},
	"my-tool-session-a":                   {Session: "a"},
	"session-ann@example.com":             {Session: "ann@example.com"},
	"slot-42-country-DE":                  {Slot: "42", Country: "de"},
	"country-us-pool-eu-west-session-a-b": {Session: "a-b", Country: "us", Pool: "eu-west"},
	"session-a-b-pool-eu-country-gb":      {Session: "a-b", Country: "gb", Pool: "eu"},
	"pool-by-country-a-slot-1":            {Slot: "1", Pool: "by-country-a"},
	"session-pool-1":                      {Session: "pool-1"},
	"session-car-pool":                    {Session: "car-pool"},
	"session-my-session-time-slot-3":      {Session: "my-session-time-slot-3"},
	"session-" + strings.Repeat("n", 128): {Session: strings.Repeat("n", 128)},
}

func TestProxyUserNamesSelectorsInAnyOrder(t *testing.T) {
	auth := newAuthorizer(t, Config{Pools: pools})
	for user, expected := range users {
		if got, denial := auth.AdmitClient(local, newLoginHeader(user+":")); denial != nil || got != expected {
			t.Errorf("%q: got %+v, %v", user, got, denial)
		}
	}
}

func TestUsersMayHoldHyphensAndKeywords(t *testing.T) {
	auth := newAuthorizer(t, Config{Users: []config.User{{Name: "team", Password: "1"}, {Name: "team-a", Password: "2"}, {Name: "team-pool-x", Password: "1"}}})
	for credentials, expected := range map[string]Client{
		"team-session-s:1":        {User: "team", Session: "s"},
		"team-a-session-s:2":      {User: "team-a", Session: "s"},
		"team-pool-x-session-s:1": {User: "team-pool-x", Session: "s"},
		"team-a-session-s:1":      {},
		"team-session-s:2":        {},
	} {
		if got, denial := auth.AdmitClient(local, newLoginHeader(credentials)); got != expected || (denial != nil) != (expected == Client{}) {
			t.Errorf("%q: got %+v, %v", credentials, got, denial)
		}
	}
}

func TestABadSelectorIsAnErrorAndNeverAnotherChoice(t *testing.T) {
	auth := newAuthorizer(t, Config{Pools: pools})
	for user, expected := range map[string]string{
		"session-a-country-germany":           `"germany"`,
		"country-uk":                          `"uk"`,
		"country-zz":                          `"zz"`,
		"country-de-fast":                     `"de-fast"`,
		"country-de-country-fr":               "twice",
		"pool-spare":                          `"spare"`,
		"pool-eu-east":                        `"eu-east"`,
		"session-":                            "nothing after session-",
		"session-a-country-":                  "nothing after country-",
		"slot-a-session-b":                    "one session or one slot",
		"session-a\r\nb":                      "control characters",
		"session-\xff":                        "UTF-8",
		"session-" + strings.Repeat("n", 129): "the limit is 128",
	} {
		_, denial := auth.AdmitClient(local, newLoginHeader(user+":s3cret"))
		if getStatus(t, denial) != 400 || !strings.Contains(denial.Detail, expected) || strings.Contains(denial.Detail, "s3cret") {
			t.Errorf("%.40q: got %v, expected %s", user, denial, expected)
		}
	}
}

func TestHeadersWinOverTheProxyUser(t *testing.T) {
	auth := newAuthorizer(t, Config{Pools: pools})
	h := newLoginHeader("slot-1-country-us-pool-main:")
	h.Set("Exitvane-Session", "a-country-fr")
	h.Set("Exitvane-Country", "DE")
	h.Set("Exitvane-Pool", "")
	if got, denial := auth.AdmitClient(local, h); got != (Client{Session: "a-country-fr", Country: "de", Pool: "main"}) {
		t.Errorf("got %+v, %v", got, denial)
	}
	for _, bad := range []http.Header{{"Exitvane-Pool": {"spare"}}, {"Exitvane-Country": {"xx"}}, {"Exitvane-Session": {"a", "b"}}} {
		if _, denial := auth.ApplySelectors(Client{}, h1.FromHTTP(bad)); getStatus(t, denial) != 400 {
			t.Errorf("%v: got %v", bad, denial)
		}
	}
}

func TestBadSettingsAreRefusedWithTheCause(t *testing.T) {
	for expected, c := range map[string]Config{
		`password of "ann" is empty`: {Users: []config.User{{Name: "ann", Password: ""}}},
		"cannot hold a colon":        {Users: []config.User{{Name: "ann:s3cret", Password: "x"}}},
		"allow_clients":              {AllowClients: []string{"office"}},
		"ports: 70000":               {Ports: []int{70000}},
		"either allow or deny":       {ACL: []config.ACLRule{{}}},
		`"10.0.0.0/33"`:              {ACL: []config.ACLRule{{Deny: []string{"10.0.0.0/33"}}}},
		`"shop.example:443"`:         {ACL: []config.ACLRule{{Deny: []string{"shop.example:443"}}}},
		`"a*.example"`:               {ACL: []config.ACLRule{{Allow: []string{"a*.example"}}}},
	} {
		if _, err := New(c); err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("got %v, expected %s", err, expected)
		}
	}
}

func FuzzProxyUserGivesOnlyWhatItMay(f *testing.F) {
	for user := range users {
		f.Add(user, "pw")
		f.Add("ann-"+user, "pw")
	}
	open, closed := newAuthorizer(f, Config{Pools: pools}), newAuthorizer(f, Config{Pools: pools, Users: []config.User{{Name: "ann", Password: "pw"}}})
	f.Fuzz(func(t *testing.T, user, password string) {
		credentials := user + ":" + password
		if c, denial := closed.AdmitClient(local, newLoginHeader(credentials)); denial == nil && (c.User != "ann" || !strings.HasSuffix(credentials, ":pw")) {
			t.Errorf("admitted as %+v", c)
		}
		c, denial := open.AdmitClient(local, newLoginHeader(credentials))
		name := c.Session + c.Slot
		if getStatus(t, denial) == 0 && (c.User != "" || c.Session != "" && c.Slot != "" || len(name) > MaxName || !strings.Contains(user, name)) {
			t.Errorf("got %+v", c)
		}
	})
}

func BenchmarkAdmitAndPermit(b *testing.B) {
	for name, c := range map[string]struct {
		config      Config
		credentials string
	}{
		"open":    {},
		"session": {Config{Users: []config.User{{Name: "ann", Password: "pw"}}}, "ann-session-cart-7-country-de:pw"},
	} {
		auth, h := newAuthorizer(b, c.config), newLoginHeader(c.credentials)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				client, denial := auth.AdmitClient(local, h)
				if targetDenial := auth.CheckTarget(client, "www.shop.example", 443); denial != nil || targetDenial != nil {
					b.Fatal(denial, targetDenial)
				}
			}
		})
	}
}
