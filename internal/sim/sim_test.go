package sim_test

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/sim"
)

const shop = "shop.test"

func newWorld(exits sim.ExitConfig, config sim.OriginConfig) *sim.World {
	config.Host, config.Share = shop, 1
	w := sim.New(&sim.Scenario{Seconds: 100, Rate: 1, Exits: exits, Origins: []sim.OriginConfig{config}}, 1)
	w.SetStartTime(time.Unix(1_000_000, 0))
	return w
}

func sendHit(w *sim.World, exit int, now float64) sim.Response {
	h, via := sim.Hit{Host: shop, Path: "/item/1"}, w.Cheap.Exits[exit]
	defer w.EndHit(h, via)
	return w.ServeHit(h, via, now)
}

func TestEachCounterRejectsExcessHits(t *testing.T) {
	for name, c := range map[string]struct {
		quota         sim.Quota
		hits, refused []float64
	}{
		"sliding":       {sim.Quota{}, []float64{4, 9, 11, 14, 15, 19}, []float64{11, 15}},
		"fixed":         {sim.Quota{Kind: sim.Fixed}, []float64{4, 9, 9.5, 10, 11, 19}, []float64{9.5, 19}},
		"from first":    {sim.Quota{Kind: sim.FromFirst}, []float64{4, 9, 11, 14, 15, 19}, []float64{11, 19}},
		"leaky":         {sim.Quota{Kind: sim.Leaky}, []float64{1, 1.1, 5, 6.5, 7, 11.5}, []float64{5, 7}},
		"weighted":      {sim.Quota{Kind: sim.Weighted}, []float64{4, 5, 13, 14.5, 15, 19.5, 20, 45, 46}, []float64{13, 15, 20}},
		"two windows":   {sim.Quota{Also: []sim.Limit{{Hits: 3, Window: 60}}}, []float64{1, 2, 3, 20, 40, 61}, []float64{3, 40}},
		"ban":           {sim.Quota{Ban: 30}, []float64{1, 2, 3, 20, 33}, []float64{3, 20}},
		"renewed ban":   {sim.Quota{Ban: 30, Renew: true}, []float64{1, 2, 3, 20, 33, 63}, []float64{3, 20, 33}},
		"counts all":    {sim.Quota{CountRefused: true}, []float64{1, 2, 8, 9, 13, 30}, []float64{8, 9, 13}},
		"lag":           {sim.Quota{Lag: 3}, []float64{1, 2, 3, 5, 6, 30}, []float64{6}},
		"lag, then ban": {sim.Quota{Lag: 30, Ban: 20}, []float64{1, 2, 3, 32, 45, 53}, []float64{45}},
		"halves":        {sim.Quota{ChangeAt: 50, ChangeTo: 1}, []float64{1, 2, 51, 52}, []float64{52}},
	} {
		c.quota.Hits, c.quota.Window = 2, 10
		w := newWorld(sim.ExitConfig{Count: 1}, sim.OriginConfig{Quota: &c.quota})
		refused := slices.DeleteFunc(c.hits, func(now float64) bool { return sendHit(w, 0, now).Status == http.StatusOK })
		if !slices.Equal(refused, c.refused) {
			t.Errorf("%s: refused the hits at %v, expected %v", name, refused, c.refused)
		}
	}
}

func TestAQuotaIsAnnouncedInEachForm(t *testing.T) {
	for kind, expected := range map[sim.Announcement][2]string{
		sim.XRateLimit:   {"X-RateLimit-Reset", "1000013"},
		sim.XRateLimitMS: {"X-RateLimit-Reset", "1000012001"},
		sim.Remaining:    {"RateLimit-Reset", "8"},
		sim.RateLimit:    {"RateLimit", `"default";r=3;t=8`},
	} {
		w := newWorld(sim.ExitConfig{Count: 2}, sim.OriginConfig{Quota: &sim.Quota{Hits: 5, Window: 10, Announce: kind, Shared: true}})
		sendHit(w, 0, 2)
		if got := sendHit(w, 1, 4).Header.Get(expected[0]); got != expected[1] {
			t.Errorf("%s: %s is %q, expected %q", kind, expected[0], got, expected[1])
		}
	}
}

func TestRandomBansMatchTheirDutyCycle(t *testing.T) {
	w := newWorld(sim.ExitConfig{Count: 1}, sim.OriginConfig{RandomBans: &sim.RandomBans{Every: 30, Ban: 10}})
	refused := 0
	for now := range 40_000 {
		if sendHit(w, 0, float64(now)).Status != http.StatusOK {
			refused++
		}
	}
	if refused < 9000 || refused > 11_000 {
		t.Errorf("banned for %d seconds of 40,000, expected about a quarter", refused)
	}
}

func TestAStickyIDKeepsItsExitForItsLifetime(t *testing.T) {
	pool := newWorld(sim.ExitConfig{Count: 10_000, Gateway: sim.Sticky, Lifetime: 60}, sim.OriginConfig{}).Cheap
	first := pool.ChooseExit("a", 5)
	if pool.ChooseExit("a", 64) != first || pool.ChooseExit("b", 64) == first || pool.ChooseExit("a", 65) == first {
		t.Error("an id must have an exit of its own for 60 s, and then another")
	}
}

func TestMetricsCountClientResponses(t *testing.T) {
	w := newWorld(sim.ExitConfig{Count: 4}, sim.OriginConfig{Banned: 0.25, BanAs: sim.Decoy, PageBytes: [2]int{500, 900}, Outage: sim.Interval{90, 95}})
	w.Warmup = 4
	for n := range 94 {
		r, now := w.NextRequest(0), float64(n)
		response := w.ServeHit(r.Hit, w.Cheap.Exits[n%4], now)
		if len(response.Body()) != response.Size() {
			t.Fatalf("a body of %d bytes has the size %d", len(response.Body()), response.Size())
		}
		if n < 88 || n >= 90 {
			w.RecordResponse(r, sim.NewResponse(response.Status, response.Header, response.Body()), now, now+0.5)
		}
	}
	w.AtLeast, w.AtMost = sim.Metrics{sim.Delivered: 75, sim.Echo: 1, sim.Yield: 1}, sim.Metrics{sim.Delivered: 75, sim.Echo: 1, sim.P95: 500}
	w.Name = "decoy"
	expected := []string{"decoy has no figure yield", "decoy p95_ms 10000.00 > 500"}
	if got := w.FindViolations(w.ComputeMetrics()); !slices.Equal(got, expected) {
		t.Errorf("the misses are %q, expected %q", got, expected)
	}
}

func TestInvalidScenarioErrorNamesItsCause(t *testing.T) {
	const good = `{"Seconds": 9, "Rate": 1, "Exits": {"Count": 2}, "Origins": [{"Host": "a.test", "Share": 1}], "AtLeast": {"delivered": 1}}`
	for _, c := range []struct{ old, text, expected string }{
		{`"Rate"`, `"Rat"`, `unknown field "Rat"`},
		{`"Rate": 1`, `"Rate": 0`, "needs a Rate"},
		{`{"delivered": 1}`, `{}`, "no bound"},
		{`"Count": 2`, `"Count": 2, "Dead": 0.6, "Slow": 0.6`, "shares of the faults"},
		{`"Count": 2`, `"Count": 2, "Gateway": "stick"`, `Gateway is "stick"`},
		{`"Share": 1`, `"Share": 1, "BanAs": "decay"`, `origin "a.test": field BanAs is "decay"`},
		{`"Share": 1`, `"Share": 1, "Quota": {"Hits": 1, "Window": 1, "ChangeAt": 5}`, "ChangeAt needs ChangeTo"},
	} {
		path := filepath.Join(t.TempDir(), "faulty.json")
		if err := os.WriteFile(path, []byte(strings.Replace(good, c.old, c.text, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := sim.Load(path); err == nil || !strings.Contains(err.Error(), c.expected) || !strings.Contains(err.Error(), path) {
			t.Errorf("with %s the error is %v, expected the file and %q", c.text, err, c.expected)
		}
	}
}

func TestFixedBansAndOutagesRecur(t *testing.T) {
	w := newWorld(sim.ExitConfig{Count: 4}, sim.OriginConfig{
		FixedBans: []sim.FixedBan{{First: 0, Last: 0}, {First: 1, Last: 2, During: sim.Interval{10, 20}, Period: 30}},
		Outage:    sim.Interval{22, 24}, OutagePeriod: 50,
	})
	for now, expected := range map[float64][]int{
		5: {403, 200, 200, 200}, 15: {403, 403, 403, 200}, 25: {403, 200, 200, 200}, 45: {403, 403, 403, 200}, 73: {503, 503, 503, 503},
	} {
		for id, status := range expected {
			if got := sendHit(w, id, now).Status; got != status {
				t.Errorf("exit %d at %g s: status %d, expected %d", id, now, got, status)
			}
		}
	}
}
