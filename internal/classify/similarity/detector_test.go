package similarity

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

var blockPage = outcome.Signature{Status: 200, Size: 1500}

func TestBannedExitsAreLeftSoon(t *testing.T) {
	for name, c := range map[string]struct {
		refusal         outcome.Signature
		banned, clients int
		// requestsBeforeBan is how many requests come before the ban.
		requestsBeforeBan int
	}{
		"a block page":               {blockPage, 10, 8, 0},
		"larger than any page":       {outcome.Signature{Status: 200, Size: 90000}, 10, 8, 0},
		"as large as some pages":     {outcome.Signature{Status: 200, Size: 20000}, 10, 8, 0},
		"a redirect":                 {outcome.Signature{Status: 302, Size: 900, Redirect: "/hold"}, 8, 8, 0},
		"the site's own 404":         {missing, 4, 8, 0},
		"a lone client":              {blockPage, 10, 1, 0},
		"nearly all exits":           {blockPage, 17, 4, 0},
		"from halfway":               {blockPage, 10, 8, 1000},
		"a lone client from halfway": {blockPage, 16, 1, 1000},
	} {
		t.Run(name, func(t *testing.T) {
			forEachTransport(t, func(t *testing.T, w *simulation) {
				w.addClients(c.clients, shop)
				w.sendRequests(c.requestsBeforeBan)
				w.banExits(c.banned, c.refusal)
				w.sendRequests(400)
				if lost := w.sendRequests(1000); lost > 10 {
					t.Errorf("%d requests of 1,000 were refused after the warm-up", lost)
				}
				w.expectOnlyBannedEjected(t)
			})
		})
	}
}

func TestNoExitIsEjectedWhereNoneIsBanned(t *testing.T) {
	api := newSite(300, 310, 0.02)
	for name, workloads := range map[string][]workload{
		"an API whose responses are alike": {api, api, api},
		"pages of nearly one size":         {newSite(5000, 5200, 0), newSite(5000, 5200, 0)},
		"many 404s":                        {newSite(3000, 40000, 0.6), newSite(3000, 40000, 0.6)},
		"one URL polled":                   {newPoller(blockPage, 100)},
		"one URL polled beside a crawl":    {newPoller(blockPage, 80), shop, shop},
		"the same, with like requests":     {newPoller(blockPage, 100), shop, shop},
		"a missing URL polled":             {newPoller(missing, 100), shop},
		"a stretch of missing pages":       {missingRanges},
		"the same, with four clients":      {missingRanges, missingRanges, missingRanges, missingRanges},
		"a page and its icon in turn":      {withIcon},
		"pages that differ by country":     {byCountry(shop), byCountry(shop)},
		"an API that differs by country":   {byCountry(api), byCountry(api), byCountry(api)},
		"a recrawl that is mostly 304s":    {recrawl, recrawl, recrawl},
		"downloads beside a crawl":         {download, shop, shop},
		"errors at random":                 {flaky, flaky},
	} {
		t.Run(name, func(t *testing.T) {
			forEachTransport(t, func(t *testing.T, w *simulation) {
				for _, j := range workloads {
					w.addClients(1, j)
				}
				w.sendRequests(3000)
				w.expectOnlyBannedEjected(t)
				if w.retries > 15 {
					t.Errorf("3,000 requests cost %d retries", w.retries)
				}
			})
		})
	}
}

// missingRanges has stretches of missing pages, of many lengths.
func missingRanges(w *simulation, n int, by exit.ID) page {
	p := shop(w, n, by)
	if n%300 > 300-newURLRand(n/300+w.now.Year()).IntN(200) {
		p.Signature = missing
	}
	return p
}

func recrawl(w *simulation, n int, by exit.ID) page {
	p := shop(w, n, by)
	if w.IntN(10) > 0 {
		p.Signature = outcome.Signature{Status: 304}
	}
	return p
}

// download fetches files in parts of one size.
func download(_ *simulation, n int, _ exit.ID) page {
	return page{outcome.Signature{Status: 206, Size: 8 << 20}, 130, uint64(n)}
}

func withIcon(w *simulation, n int, by exit.ID) page {
	if n%2 == 0 {
		return newPoller(outcome.Signature{Status: 200, Size: 1150, Type: "image/x-icon"}, 90)(w, n, by)
	}
	return shop(w, n, by)
}

// byCountry gives a fifth of the exits their pages in a wordier language.
func byCountry(j workload) workload {
	return func(w *simulation, n int, by exit.ID) page {
		p := j(w, n, by)
		if last := by[len(by)-1]; p.Status == 200 && last < '2' {
			p.Size += p.Size / 3
		}
		return p
	}
}

func flaky(w *simulation, n int, by exit.ID) page {
	p := shop(w, n, by)
	if w.IntN(10) == 0 {
		p.Signature = outcome.Signature{Status: 500, Size: 170}
	}
	return p
}

func TestErrorThatOnlySomeExitsGetIsFoundThoughAllPagesAreAlike(t *testing.T) {
	for name, j := range map[string]workload{"an API": newSite(300, 310, 0), "one URL": newPoller(blockPage, 100)} {
		t.Run(name, func(t *testing.T) {
			forEachSeed(t, func(t *testing.T, w *simulation) {
				w.addClients(1, j)
				w.banExits(5, outcome.Signature{Status: 451, Size: 90})
				w.sendRequests(100)
				if w.expectOnlyBannedEjected(t); len(w.ejected) != 5 {
					t.Errorf("%d exits are ejected", len(w.ejected))
				}
			})
		})
	}
}

func TestNoExitIsEjectedForWhatALongConnectionPolls(t *testing.T) {
	for _, requestsPerConnection := range []int{10, 100, 1000} {
		forEachSeed(t, func(t *testing.T, w *simulation) {
			w.encrypted, w.requestsPerConnection = true, requestsPerConnection
			w.addClients(4, shop)
			w.addClients(3, newPoller(blockPage, 100))
			w.sendRequests(5000)
			w.expectOnlyBannedEjected(t)
		})
	}
}

// learnBlockPage is a simulation in the clear that has learned blockPage.
func learnBlockPage(t *testing.T, w *simulation) api.Shape {
	w.addClients(1, shop)
	w.banExits(5, blockPage)
	w.sendRequests(200)
	known := w.ListActive()
	if len(known) != 1 || known[0].Proof != api.ProofByRetry || !outcome.IsSimilarSize(known[0].Size, blockPage.Size) || known[0].Blocks < 5 {
		t.Fatalf("learned %+v", known)
	}
	return known[0]
}

func TestLearnedSignatureIsRetriedAtFirstSightAfterARestart(t *testing.T) {
	forEachSeed(t, func(t *testing.T, w *simulation) {
		learnBlockPage(t, w)
		var restarted Detector
		restarted.Merge(w.ListStored())
		restarted.Merge(w.ListStored())
		suspicion := restarted.Observe(Sample{Exit: "new", Signature: blockPage, URLHash: 1, Retriable: true}, w.now).Suspicion
		result := restarted.Observe(Sample{Exit: "other", Signature: outcome.Signature{Status: 200, Size: 9000}, URLHash: 1, Verifies: suspicion}, w.now)
		if suspicion == nil || len(result.Detections) != 1 || result.Detections[0].Exit != "new" || len(restarted.ListActive()) != 1 {
			t.Errorf("suspicion %v, and then %+v", suspicion, result)
		}
	})
}

func TestForgottenSignatureReleasesItsExitsAndStaysForgottenInACluster(t *testing.T) {
	forEachSeed(t, func(t *testing.T, w *simulation) {
		k := learnBlockPage(t, w)
		var peer Detector
		stale := w.ListStored()
		peer.Merge(stale)
		// The node that forgets has only the stored records, as after a restart.
		released, found := peer.Forget(k.ID, w.now.Add(time.Second))
		releasedHere := w.Merge(peer.ListStored())
		w.Merge(stale)
		if !found || len(released) != 5 || len(releasedHere) != 5 || len(w.ListActive())+len(peer.ListActive()) > 0 {
			t.Fatalf("released %v and %v; active %v and %v", released, releasedHere, w.ListActive(), peer.ListActive())
		}
		if result := w.Observe(Sample{Exit: released[0], Signature: blockPage, Retriable: true}, w.now); result.Suspicion != nil {
			t.Error("the signature is still suspected")
		}
	})
}

func TestRecordStoredByTheFirstReleaseLoadsUnchanged(t *testing.T) {
	const stored = `[{"id":"0a1b2c3d","size":838,"tickets":530,"proof":"comparison","run":4,"compared":9,"alike":1,"ordinary":true,` +
		`"blocks":7,"learned":"2026-01-02T03:04:05Z","last_seen":"2026-01-02T04:04:05Z"},` +
		`{"id":"0a1b2c3e","status":302,"size":0,"type":"text/html","title":"Wait","redirect":"/hold","proof":"retry","run":3,"compared":0,"alike":0,` +
		`"blocks":3,"learned":"2026-01-02T03:04:05Z","last_seen":"2026-01-02T03:04:05Z","forgotten":"2026-01-03T00:00:00Z"}]`
	var records []api.Shape
	if err := json.Unmarshal([]byte(stored), &records); err != nil {
		t.Fatal(err)
	}
	var d Detector
	d.Merge(records)
	if saved, _ := json.Marshal(d.ListStored()); string(saved) != stored || len(d.ListActive()) != 1 {
		t.Errorf("saved as %s", saved)
	}
}

func TestMemoryIsBounded(t *testing.T) {
	var d Detector
	now := time.Unix(1e9, 0)
	for n := range 5 * maxStreaks {
		for range 5 {
			d.Observe(Sample{Exit: exit.ID(fmt.Sprint(n % (2 * maxStreaks))), Signature: outcome.Signature{Size: int64(n%977) * 300}}, now)
		}
		d.Merge([]api.Shape{{Signature: outcome.Signature{Status: 200, Size: int64(n) * 50}, LastSeen: now}})
	}
	if e := &d.encrypted; len(e.streaks) > maxStreaks || len(e.candidates) > maxCandidates || len(e.baseline) > baselineSize || len(d.records) > maxRecords {
		t.Errorf("%d streaks, %d candidates, %d baseline entries, %d records", len(e.streaks), len(e.candidates), len(e.baseline), len(d.records))
	}
}

func BenchmarkObserve(b *testing.B) {
	var l Detector
	exits, sizes, now := make([]exit.ID, 1000), newURLRand(1), time.Now()
	for i := range exits {
		exits[i] = exit.ID(fmt.Sprint(i))
	}
	b.ReportAllocs()
	for n := uint64(1); b.Loop(); n++ {
		l.Observe(Sample{Exit: exits[n%1000], Signature: outcome.Signature{Status: 200, Size: 3000 + sizes.Int64N(30000), Type: "text/html", Title: "A page"}, URLHash: n}, now)
	}
}

// Similarity is not transitive: a streak can resemble a suspicion that resembles a record, without resembling the record.
func TestRetriesAmongNearlySimilarSizesDetectOnlyBlockedExits(t *testing.T) {
	for seed := range uint64(200) {
		var d Detector
		var pending []*Suspicion
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Unix(1e9, 0)
		for i := range 400 {
			exitIndex, size := random.IntN(4), 3000+random.Int64N(40000)
			if exitIndex == 0 && random.IntN(8) > 0 {
				size = 1000 + 20*random.Int64N(1+int64(i/100))
			}
			sample := Sample{Exit: exit.ID(fmt.Sprint(exitIndex)), Signature: outcome.Signature{Status: 200, Size: size}, URLHash: random.Uint64(), Retriable: true}
			if exitIndex != 0 && len(pending) > 0 && random.IntN(4) == 0 {
				sample.Verifies, pending = pending[0], pending[1:]
			}
			result := d.Observe(sample, now)
			if result.Suspicion != nil {
				pending = append(pending, result.Suspicion)
			}
			for _, found := range result.Detections {
				if found.Exit != "0" {
					t.Fatalf("seed %d: exit %s was detected as blocked", seed, found.Exit)
				}
			}
		}
	}
}
