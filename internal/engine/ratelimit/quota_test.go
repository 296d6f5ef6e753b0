package ratelimit

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/policy"
)

func setQuota(quotas ...policy.Quota) func(*policy.Policy) {
	return func(pol *policy.Policy) { pol.ExitQuota.Set = quotas }
}

func TestSetQuotaHoldsUnderEveryCounter(t *testing.T) {
	for name, kind := range counterKinds {
		for seed := range uint64(20) {
			rng := rand.New(rand.NewPCG(seed, 0))
			quota := policy.Quota{Count: 1 + rng.IntN(60), Window: time.Duration(1+rng.IntN(300)) * time.Second}
			f := newFixture(t, 1, setQuota(quota))
			banned := f.enforceQuota(siteCounter{kind: kind, limit: quota.Count, window: quota.Window}, time.Hour, getAddress)
			for range 30 {
				allowed := float64(quota.Count) / quota.Window.Seconds()
				f.crawl(allowed*[]float64{0.1, 0.7, 20}[rng.IntN(3)], scaleDuration(quota.Window, rng.Float64()))
				f.now = f.now.Add(scaleDuration(quota.Window, float64(rng.IntN(2))*2*rng.Float64()))
			}
			if len(banned) > 0 {
				t.Errorf("%s counter, seed %d: exit_quota %v was exceeded", name, seed, quota)
			}
		}
	}
}

func TestSetQuotaIsSpacedEvenlyAndUsedInFull(t *testing.T) {
	f := newFixture(t, 1, setQuota(policy.Quota{Count: 40, Window: time.Minute}))
	f.crawl(100, 15*time.Second)
	if f.servedCount != 10 {
		t.Errorf("%d requests in a quarter of the window, expected 10", f.servedCount)
	}
	if f.crawl(100, 585*time.Second); f.servedCount < 385 {
		t.Errorf("%d requests in ten windows, expected nearly 400", f.servedCount)
	}
}

func TestSlowQuotaAllowsABurstFromIdle(t *testing.T) {
	f := newFixture(t, 1, setQuota(policy.Quota{Count: 30, Window: 24 * time.Hour}))
	if f.crawl(10, 10*time.Second); f.servedCount != 30 {
		t.Errorf("%d requests were sent, expected 30", f.servedCount)
	}
}

func TestCrawlUnderAQuotaIsNeitherBannedNorDelayed(t *testing.T) {
	for name, kind := range counterKinds {
		f := newFixture(t, 15, nil)
		banned := f.enforceQuota(siteCounter{kind: kind, limit: 40, window: time.Minute}, time.Hour, getAddress)
		f.crawl(0.88*15*40/60, 10*time.Minute)
		if len(banned)+f.delayedCount > 0 || f.HasLimit(f.now) {
			t.Errorf("%s counter: %d bans, %d delayed requests, view %q", name, len(banned), f.delayedCount, f.getView().Text)
		}
	}
}

func TestCrawlOverAQuotaFindsIt(t *testing.T) {
	const exitCount, limit, windowCount = 24, 30, 15
	meanYield := 0.0
	for name, kind := range counterKinds {
		for _, window := range []time.Duration{12 * time.Second, time.Minute} {
			f := newFixture(t, exitCount, nil)
			banned := f.enforceQuota(siteCounter{kind: kind, limit: limit, window: window}, time.Hour, getAddress)
			f.crawl(5*exitCount*limit/window.Seconds(), windowCount*window)
			yield, view := float64(f.servedCount)/(exitCount*limit*windowCount), f.getView()
			if meanYield += yield / float64(2*len(counterKinds)); len(banned) > exitCount/3 || view.Source != api.SourceLearned || f.Diagnosis(f.now) != "quota" {
				t.Errorf("%s counter of %v: yield %.2f, %d bans, view %q", name, window, yield, len(banned), view.Text)
			}
		}
	}
	if meanYield < 0.7 {
		t.Errorf("mean yield %.2f, expected at least 0.7", meanYield)
	}
}

func TestUncommonWeightedWindowIsNotTakenForALargeBucket(t *testing.T) {
	const exitCount, limit, windowCount, window = 24, 30, 10, 12 * time.Second
	f := newFixture(t, exitCount, nil)
	f.enforceQuota(siteCounter{kind: weightedWindows, limit: limit, window: window}, time.Minute, getAddress)
	if f.crawl(250, windowCount*window); f.servedCount < 0.6*exitCount*limit*windowCount {
		t.Errorf("%d of %d allowed requests, view %q", f.servedCount, exitCount*limit*windowCount, f.getView().Text)
	}
}

func TestQuotaOfANetworkIsLearned(t *testing.T) {
	for name, getKey := range map[string]func(*Exit) *Key{
		"range": func(x *Exit) *Key { return &x.Keys[rangeLevel] }, "IPv6 prefix": func(x *Exit) *Key { return &x.Keys[prefixLevel] },
	} {
		const networkCount = 20
		f := newFixture(t, 4*networkCount, nil)
		for i := range f.exits {
			*getKey(&f.exits[i]) = HashName(fmt.Sprint("network", i%networkCount))
		}
		banned := f.enforceQuota(siteCounter{limit: 40, window: 10 * time.Second}, time.Hour, func(x Exit) Key { return *getKey(&x) })
		f.crawl(300, 2*time.Minute)
		if view := f.getView(); view.Scope != api.ByRange || view.Allowances != networkCount || len(banned) > networkCount/3 {
			t.Errorf("%s: %d bans, view %+v", name, len(banned), view)
		}
	}
}

func TestQuotaOfTheOnlyPrefixIsLearnedFromItsSecondBan(t *testing.T) {
	f := newFixture(t, 16, nil)
	for i := range f.exits {
		f.exits[i].Keys[prefixLevel] = HashName("2001:db8::/64")
	}
	f.enforceQuota(siteCounter{limit: 100, window: 10 * time.Second}, time.Minute, func(x Exit) Key { return x.Keys[prefixLevel] })
	f.crawl(50, 15*time.Minute)
	f.servedCount = 0
	f.crawl(50, 5*time.Minute)
	if view := f.getView(); view.Scope != api.ByRange || view.Allowances != 1 || f.servedCount < 1800 {
		t.Errorf("%d of 3,000 allowed requests, view %+v", f.servedCount, view)
	}
}

func TestOtherBlocksDoNotPassForAQuota(t *testing.T) {
	for name, isBlocked := range map[string]func(rng *rand.Rand, x Exit, age time.Duration) bool{
		"forbidden URLs": func(rng *rand.Rand, _ Exit, _ time.Duration) bool { return rng.Float64() < 0.1 },
		"outages":        func(_ *rand.Rand, _ Exit, age time.Duration) bool { return age%(47*time.Second) > 42*time.Second },
		"a wave": func(_ *rand.Rand, x Exit, age time.Duration) bool {
			return age > 20*time.Second && x.Keys[addressLevel]%5 < 3
		},
		"one ban": func(_ *rand.Rand, x Exit, age time.Duration) bool { return age > 20*time.Second && x.ID == "exit0" },
	} {
		for seed := range uint64(10) {
			rng := rand.New(rand.NewPCG(seed, 0))
			f := newFixture(t, 8+rng.IntN(40), nil)
			f.respond = func(x Exit, _ *Request) Outcome {
				if isBlocked(rng, x, f.now.Sub(startTime)) {
					return forbidden
				}
				return served
			}
			if f.crawl(5+40*rng.Float64(), 3*time.Minute); f.HasLimit(f.now) {
				t.Errorf("%s, seed %d: %s", name, seed, f.getView().Text)
			}
		}
	}
}

func TestRaisedQuotaIsFoundByRetests(t *testing.T) {
	f := newFixture(t, 20, nil)
	f.enforceQuota(siteCounter{limit: 20, window: 10 * time.Second}, 30*time.Second, getAddress)
	f.crawl(160, 3*time.Minute)
	before := f.getView().PagesPerHour
	f.enforceQuota(siteCounter{limit: 40, window: 10 * time.Second}, 30*time.Second, getAddress)
	if f.crawl(160, 15*time.Minute); f.getView().PagesPerHour < 1.5*before {
		t.Errorf("capacity went from %.0f to %.0f pages an hour when the quota doubled", before, f.getView().PagesPerHour)
	}
}

func TestViewComparesDemandWithCapacity(t *testing.T) {
	for rate, expected := range map[float64]string{
		5:  "can carry 36,000 pages an hour; you ask for 18,000.",
		25: "can carry 36,000 pages an hour; you ask for more, 90,000, which takes 15 more exits.",
	} {
		f := newFixture(t, 10, setQuota(policy.Quota{Count: 60, Window: time.Minute}))
		f.crawl(rate, 90*time.Second)
		f.now = f.now.Add(toInterval(rate))
		if view := f.getView(); !strings.HasSuffix(view.Text, expected) || view.ExitsToAdd != max(0, int(rate)-10) {
			t.Errorf("at %g a second: %+v", rate, view)
		}
	}
}

func TestReleaseKeepsAQuotaAndForgetDropsIt(t *testing.T) {
	f := newFixture(t, 20, nil)
	f.enforceQuota(siteCounter{limit: 20, window: 10 * time.Second}, time.Hour, getAddress)
	f.crawl(160, time.Minute)
	if f.Release(f.now); !f.HasLimit(f.now) || f.getView().Banned > 0 {
		t.Errorf("after Release: %+v", f.getView())
	}
	if !f.Forget(f.now) || f.HasLimit(f.now) || f.Forget(f.now) || f.Export(f.now).Limits.Limit != nil {
		t.Errorf("after Forget: %+v", f.getView())
	}
}

func TestSweptAddressIsNotRechecked(t *testing.T) {
	f := newFixture(t, 64, nil)
	f.crawl(64, time.Second)
	swept := f.addresses[getAddress(f.exits[63])]
	f.now = f.now.Add(time.Hour)
	f.Sweep(f.now)
	if f.addRecheck(swept); f.findRecheck(f.now) != nil {
		t.Errorf("%s is due for a recheck after Sweep dropped it", swept.exit.ID)
	}
}

func TestReleaseEndsTheBacklogAndAPassedSuspicion(t *testing.T) {
	f := newFixture(t, 1, nil)
	f.backlog, f.passed = backlog{until: f.now.Add(time.Minute), nextTurn: f.now.Add(time.Second)}, &suspicion{}
	f.Release(f.now)
	if d := f.OriginDelay(f.newRequest("/", 0), f.now); !d.IsZero() || f.passed != nil {
		t.Errorf("after Release: delay %+v, passed suspicion %v", d, f.passed)
	}
}

func BenchmarkRequest(b *testing.B) {
	for _, exitCount := range []int{100, 100_000} {
		b.Run(fmt.Sprint(exitCount, " exits"), func(b *testing.B) {
			f := newFixture(b, exitCount, nil)
			r := f.newRequest("/page", 0)
			for i := 0; b.Loop(); i++ {
				f.OriginDelay(r, f.now)
				f.Canary(f.now)
				f.send(f.exits[i%exitCount], r, served)
			}
		})
	}
}
