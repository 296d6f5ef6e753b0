package ratelimit

import (
	"encoding/json"
	"reflect"
	"testing"
	"time"
)

// firstFormatRecord has every field of state format version 1.
const firstFormatRecord = `{"revised":"2030-01-01T00:00:00Z","limit":{"count":150,"sure":143,"status":403,"by_range":true,"lateness":1000000000,
"began":"2029-12-31T23:00:00Z","gap":4200000000,"trying":3700000000,"too_short":2100000000,"refused_gap":1400000000,"retest":"2030-01-01T02:00:00Z",
"shorter":[{"count":13,"window":18000000000}]},"ban_outlasts":1800000000000,"ban_within":3700000000000,"ban_renewed":true,"concurrent":2,
"sent":[{"by":"2029-12-31T23:58:00Z","count":100},{"by":"2030-01-01T00:00:00Z","count":45}]}`

func TestRecordOfTheFirstFormatLoadsWhole(t *testing.T) {
	var stored Record
	if err := json.Unmarshal([]byte(firstFormatRecord), &stored); err != nil {
		t.Fatal(err)
	}
	f := newFixture(t, 1, nil)
	f.exits[0].Keys[rangeLevel] = HashName("192.0.2.0/24")
	f.Import(State{Limits: &stored}, f.now)
	if exported := f.Export(f.now).Limits; !reflect.DeepEqual(exported, &stored) {
		t.Errorf("exported %+v, expected %+v", exported, stored)
	}
	const expected = "shop.test takes about 13 requests from a range in 18 s and 150 in 10 minutes, and takes 2 requests at a time from an address, and bans for up to an hour."
	if view := f.getView(); view.Text[:len(expected)] != expected || !view.Settled {
		t.Errorf("got %+v", view)
	}
	if d := f.getDelay(f.exits[0], f.newRequest("/", 0)); d.Until.Sub(f.now) < 5*time.Minute {
		t.Errorf("what was sent before the restart does not count: delay %v", d.Until.Sub(f.now))
	}
}

func TestRestartCostsNoBan(t *testing.T) {
	f := newFixture(t, 20, nil)
	banned := f.enforceQuota(siteCounter{kind: weightedWindows, limit: 20, window: 10 * time.Second}, time.Hour, getAddress)
	f.crawl(160, 90*time.Second)
	bannedCount, state, restarted := len(banned), f.Export(f.now), &Limiter{}
	restarted.Configure(f.policy, 1)
	restarted.Import(state, f.now)
	f.Limiter, f.servedCount = restarted, 0
	if f.crawl(160, time.Minute); len(banned) > bannedCount || f.servedCount < 1500 {
		t.Errorf("%d more bans, and %d requests in a minute", len(banned)-bannedCount, f.servedCount)
	}
}

func TestNodesShareAStoredQuota(t *testing.T) {
	f := newFixture(t, 1, nil)
	f.Configure(f.policy, 3)
	f.Import(State{Limits: &Record{Revised: f.now.Time(), Limit: &LimitRecord{Count: 60, Sure: 60, Gap: time.Second}}}, f.now)
	f.MarkSaturated(f.now)
	if f.crawl(20, 5*time.Minute); f.servedCount < 90 || f.servedCount > 101 {
		t.Errorf("one node of three sent %d of 300 requests", f.servedCount)
	}
}
