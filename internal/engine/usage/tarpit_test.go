package usage

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOnlyRefusalsAboveTheTarpitRateAreDelayed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ann := new(Accounts).Account("ann")
		measureDelay := func(refusals int) time.Duration {
			began := time.Now()
			for range refusals {
				ann.DelayRefusal(t.Context())
			}
			return time.Since(began)
		}
		if burst, excess := measureDelay(tarpitBurst), measureDelay(1100); burst != 0 || excess != 50*time.Second {
			t.Errorf("a burst was delayed for %s, and 1,100 more for %s", burst, excess)
		}
	})
}
