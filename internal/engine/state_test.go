package engine

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// restartEngine gives a new engine all that r has, before it has any pool, as a store does.
func (r *fixture) restartEngine(down time.Duration, exits []exit.Exit, gateways ...exit.Gateway) *fixture {
	next := &fixture{Engine: New(Config{}), t: r.t, policy: r.policy, ids: r.ids, responses: r.responses}
	r.t.Cleanup(next.Close)
	var saved []Records
	for batch := range r.ExportRecords() {
		saved = append(saved, batch)
	}
	time.Sleep(down)
	for _, batch := range saved {
		next.MergeRecords(batch)
	}
	next.SetPools([]Pool{{Name: "main", Policy: r.policy, Listed: true, Gateways: gateways}})
	next.SetExits("main", exits)
	return next
}

func TestRestartKeepsCellsAndPinsAndAgesEjections(t *testing.T) {
	exits := newUnrelatedExits(4)
	withFixture(t, exits, func(r *fixture) {
		r.setOutcome(forbidden, r.ids[0])
		r.sendRequests(12)
		pin := r.sendRequest(cart).lastExit()
		soon := r.restartEngine(time.Second, exits)
		for _, id := range r.ids {
			expectEqual(r, "cell", soon.getCell(id), r.getCell(id))
		}
		expectEqual(r, "pin", soon.sendRequest(cart).lastExit(), pin)
		expectEqual(r, "hits on the resting pair", soon.sendRequests(12)[r.ids[0]], 0)
		checkQuiescent(r.t, soon.Engine)

		expectEqual(r, "state after a longer stop", r.restartEngine(time.Minute, exits).getCell(r.ids[0]).State, api.StateHalfOpen)
		status := r.restartEngine(outcome.Lifetime+time.Hour, exits).Status()
		expectEqual(r, "pairs and sessions after days", status.Pairs+status.Sessions, 0)
	})
}

func TestRestartRebuildsWhatFailureDomainsKnew(t *testing.T) {
	exits := newUnrelatedExits(200)
	for i := range exits {
		exits[i].ASN = uint32(1 + i/100)
	}
	withFixture(t, exits, func(r *fixture) {
		r.setOutcome(forbidden, r.ids[:100]...)
		r.sendRequests(40)
		next := r.restartEngine(time.Second, exits)
		next.sendRequest()
		scores := map[string]float64{}
		for _, class := range next.getOrigin().FailureDomains {
			scores[class.Name] = class.Score
		}
		expectEqual(r, "scores", fmt.Sprint(scores), "map[AS1:0 AS2:1]")
	})
}

func TestRestartRegeneratesASessionsGatewayExit(t *testing.T) {
	g := sticky
	g.Template.Scheme, g.Template.Host, g.Template.Port = exit.HTTP, "gate.test", 7000
	withGateway(t, g, func(r *fixture) {
		pin := r.sendRequest(cart, func(r *Request) { r.Country = "de" }).lastExit()
		next := r.restartEngine(9*time.Minute, nil, g)
		expectEqual(r, "pin", next.sendRequest(cart).lastExit(), pin)
		time.Sleep(time.Minute)
		expectEqual(r, "action at the end of its lifetime", next.sendRequest(cart).next.Action, api.Repin)
	})
}

func TestNodesAddUpTheirEvidenceAndShareEjections(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(a *fixture) {
		b := newFixture(a.t, Limits{}, newUnrelatedExits(2))
		sync := func() {
			fromA, fromB := a.DrainChanges(), b.DrainChanges()
			a.MergeRecords(fromB)
			b.MergeRecords(fromA)
		}
		a.SetPinStore(acceptingPinStore{})
		b.SetPinStore(acceptingPinStore{})
		a.sendRequests(10)
		b.sendRequests(6)
		sync()
		sync()
		for _, peer := range []*fixture{a, b} {
			expectEqual(a, "trials", peer.getCell(a.ids[0]).Trials, 8)
			for _, v := range peer.ReportUsage(usage.ByPool, usage.Filter{}) {
				expectEqual(a, "requests", v.Requests, 16)
			}
		}
		a.setOutcome(forbidden, a.ids[0])
		a.sendUntilExit(a.ids[0])
		b.sendRequests(2)
		sync()
		for _, peer := range []*fixture{a, b} {
			expectEqual(a, "hits on the pair that one node ejected", peer.sendRequests(6)[a.ids[0]], 0)
		}
	}, noCanary)
}

// firstWins is a store that several nodes claim pins in.
type firstWins map[api.SessionKey]SessionRecord

func (s firstWins) CommitPin(_ context.Context, pin SessionRecord) SessionRecord {
	if held, ok := s[pin.SessionKey]; !ok || held.Generation < pin.Generation {
		s[pin.SessionKey] = pin
	}
	return s[pin.SessionKey]
}

func TestSessionHasOnePinAcrossNodes(t *testing.T) {
	withFixture(t, newUnrelatedExits(9), func(a *fixture) {
		b, store := newFixture(a.t, Limits{}, newUnrelatedExits(9)), firstWins{}
		a.SetPinStore(store)
		b.SetPinStore(store)
		b.sendRequest(inSession("other"))
		b.sendRequest(inSession("another"))
		pin := a.sendRequest(cart).lastExit()
		requestResult := b.sendRequest(cart)
		expectEqual(a, "exit", requestResult.lastExit(), pin)
		expectEqual(a, "attempts", len(requestResult.exits), 1)
		checkQuiescent(a.t, b.Engine)
	})
}

func TestNodesDivideMaxConcurrentAndEachKeepsAPermit(t *testing.T) {
	for nodes, expected := range map[int]int{2: 2, 9: 1} {
		withFixture(t, newUnrelatedExits(1), func(r *fixture) {
			r.SetNodes(nodes)
			r.warmUp()
			for range expected {
				_, done := r.acquireLease()
				defer done()
			}
			expectEqual(r, "cause", r.sendRequest().rejection.Cause, api.TimedOut)
		})
	}
}

func TestIntervalInAPairRecordSpacesThatExitAlone(t *testing.T) {
	withFixture(t, newUnrelatedExits(2), func(r *fixture) {
		now := time.Now()
		r.MergeRecords(Records{Pairs: []PairRecord{{Origin: shop, Exit: r.ids[0], LastGood: now, Decided: now, Gap: 4 * time.Second}}})
		expectBetween(r, "requests by the exit within its interval", r.sendRequests(10)[r.ids[0]], 0, 1)
		expectEqual(r, "its rate", r.getCell(r.ids[0]).Rate, 0.25)
		expectEqual(r, "the other exit's rate", r.getCell(r.ids[1]).Rate, 0)
	})
}
