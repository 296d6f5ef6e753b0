package ratelimit

import (
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

func TestLearnedAddressRateIsStoredUntilItIsForgotten(t *testing.T) {
	now := outcome.At(time.Unix(1.8e9, 0))
	source, peer := new(Limiter), new(Limiter)
	source.Configure(policy.Default(), 1)
	peer.Configure(policy.Default(), 1)
	source.ensureThresholds().rate = adaptiveRate{base: 2, decreasedAt: now}
	peer.Import(source.Export(now), now)
	if rate := peer.getLearnedRate(now); rate != 2 {
		t.Errorf("the imported rate is %g, expected 2", rate)
	}
	now = now.Add(time.Second)
	source.Forget(now)
	peer.Import(source.Export(now), now)
	if rate := peer.getLearnedRate(now); rate != 0 {
		t.Errorf("the rate after Forget is %g, expected 0", rate)
	}
}
