package released_test

import (
	"fmt"
	"hash/crc32"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// An exit's id holds its port, so the exits in the fixtures have fixed ones,
// below those that the harness and the system give out.
const (
	firstPort   = 11801
	listedExits = 9
	gatewayPort = firstPort + listedExits
	smallPort   = gatewayPort + 1
)

// worldConfig has cooldowns that outlast any run of the tests.
const worldConfig = `{
	exitvane {
		pool main {
			exits proxies.txt
			price 4.50/GB
			budget 40GB/month
		}
		pool home {
			gateway http://ann-{country}-{id}:secret@127.0.0.1:%d {
				identities 2
				lifetime 6h
				country us
			}
		}
		pool small {
			exit http://127.0.0.1:%d
			budget 1KB/month
		}
		policy lasting {
			cooldown 6h
			quarantine 6h
			max_quarantine 12h
			isolate_range 30%% 6h
			retry_budget 8
			health_interval off
		}
		state %s
		environment production
	}
}
:{$PORT} {
	bind 127.0.0.1
	exitvane {
		pool main home small
		policy lasting
		origin sticky.test {
			policy {
				sticky_by_host
			}
		}
		basic_auth ann pw
		basic_auth bob pw
	}
}
`

// world is the exits and sites on which the fixtures were made.
type world struct {
	*harness.Caddy
	t       *testing.T
	network *mocknet.World
	exits   []*mocknet.Exit
	gateway *mocknet.Gateway
	sites   map[string]*mocknet.Site
	pages   int
}

func newWorld(t *testing.T) *world {
	w := &world{t: t, network: mocknettest.New(t), sites: map[string]*mocknet.Site{}}
	var list strings.Builder
	for i := range listedExits {
		// The first four share a range, and the last has a login.
		config, login := mocknet.ExitConfig{Egress: netip.AddrFrom4([4]byte{198, 51, byte(100 + max(i-3, 0)), byte(i + 1)})}, ""
		if i == listedExits-1 {
			config.User, config.Password, login = "ann", "secret", "ann:secret@"
		}
		w.exits = append(w.exits, w.network.StartExit(config))
		forwardPort(t, firstPort+i, w.exits[i].Addr())
		fmt.Fprintf(&list, "http://%s127.0.0.1:%d # egress=%s country=de asn=%d cohort=may\n", login, firstPort+i, config.Egress, 64500+i)
	}
	w.gateway = w.network.StartGateway(mocknet.GatewayConfig{User: "ann-{country}-{id}", Password: "secret"})
	forwardPort(t, gatewayPort, w.gateway.Addr())
	forwardPort(t, smallPort, w.network.StartExit(mocknet.ExitConfig{}).Addr())
	for _, name := range []string{"shop", "news", "api", "paused", "sticky"} {
		w.sites[name] = w.network.AddSite(name+".test", nil)
	}
	w.Caddy = harness.New(t)
	w.WriteFile("proxies.txt", list.String())
	return w
}

// forwardPort puts an exit on a fixed port. It waits for another run of these tests to let go of it.
func forwardPort(t *testing.T, port int, to string) {
	var listener net.Listener
	harness.WaitUntil(t, fmt.Sprint("port ", port, " to be free"), func() bool {
		var err error
		listener, err = net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
		return err == nil
	})
	t.Cleanup(func() { listener.Close() })
	pass := func(to, from net.Conn) {
		_, _ = io.Copy(to, from) // However it ends, the other side is told.
		to.Close()
	}
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", to)
			if err != nil {
				near.Close()
				continue
			}
			go pass(near, far)
			go pass(far, near)
		}
	}()
}

func (w *world) startProxy(state string) {
	w.Start(fmt.Sprintf(worldConfig, gatewayPort, smallPort, state))
}

// fetchNewPage asks for a page that is new, so that no block is attributed to its URL.
func (w *world) fetchNewPage(user, site string) harness.Response {
	w.pages++
	return w.Get(user+":pw", fmt.Sprintf("http://%s.test/%d", site, w.pages))
}

func (w *world) callRoute(method, route string) gjson.Result {
	w.t.Helper()
	response := w.CallAdmin(method, "/exitvane/"+route, "")
	if response.Status != http.StatusOK {
		w.t.Fatalf("%s %s: %d %s", method, route, response.Status, response.Body)
	}
	return gjson.Parse(response.Body)
}

// learnFromSites leaves healthy and ejected pairs, an isolated range, a learned rate and a spent budget.
func (w *world) learnFromSites() {
	forbidden := mocknet.Status(http.StatusForbidden)
	w.sites["shop"].Ban(forbidden, w.exits[4])
	w.sites["news"].Ban(forbidden, w.exits[:3]...)
	for range 40 {
		for _, site := range []string{"shop", "news", "api"} {
			w.fetchNewPage("ann", site)
		}
		w.fetchNewPage("bob-pool-home", "shop")
		w.fetchNewPage("bob-pool-small", "paused")
	}
	end := w.sites["api"].StartOutage(mocknet.Status(http.StatusTooManyRequests))
	w.fetchNewPage("ann", "api")
	end()
}

// learnShapeAndQuota leaves a learned block page on decoy.test and a learned quota on quota.test.
func (w *world) learnShapeAndQuota() {
	var mu sync.Mutex
	requestTimes, bannedExits := map[*mocknet.Exit][]time.Time{}, map[*mocknet.Exit]bool{}
	servePage := http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		fmt.Fprint(response, "<html>", strings.Repeat("page ", 100+int(crc32.ChecksumIEEE([]byte(r.URL.Path))%2000)))
	})
	w.network.AddSite("decoy.test", servePage).Ban(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(response, "<html><title>Sorry</title>Come back later.")
	}), w.exits[6])
	w.network.AddSite("quota.test", servePage).BanIf(mocknet.Status(http.StatusForbidden), func(v mocknet.Visit) bool {
		mu.Lock()
		defer mu.Unlock()
		requestTimes[v.Exit] = append(slices.DeleteFunc(requestTimes[v.Exit], func(at time.Time) bool { return time.Since(at) > 10*time.Second }), time.Now())
		bannedExits[v.Exit] = bannedExits[v.Exit] || len(requestTimes[v.Exit]) > 30
		return bannedExits[v.Exit]
	})
	for site, route := range map[string][2]string{"decoy": {"origins/decoy.test", "shapes.0.id"}, "quota": {"reports/limits?origin=quota.test", "items.0.count"}} {
		harness.WaitUntil(w.t, route[0]+" to have "+route[1], func() bool {
			w.fetchNewPage("ann", site)
			w.fetchNewPage("ann", site)
			return w.callRoute(http.MethodGet, route[0]).Get(route[1]).Exists()
		})
	}
}

// pinnedUsers are the logins of the sessions, with the site that each visits.
var pinnedUsers = map[string]string{
	"ann-session-cart":                        "shop",
	"bob-session-cart":                        "shop",
	"ann-session-each":                        "sticky",
	"bob-session-abroad-pool-home-country-fr": "shop",
}

// applyOperatorActions leaves sessions, one of them moved, a pause and a disabled exit.
func (w *world) applyOperatorActions() {
	w.callRoute(http.MethodPost, "exits/127.0.0.1:11806/disable")
	w.callRoute(http.MethodPost, "origins/paused.test/pause?for=24h")
	for user, site := range pinnedUsers {
		w.fetchNewPage(user, site)
	}
	w.callRoute(http.MethodPost, "sessions/cart/repin?user=ann")
	w.fetchNewPage("ann-session-cart", "shop")
}
