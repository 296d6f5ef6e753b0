package cost_test

import (
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
)

func TestCheaperProviderGetsTrafficUntilSiteBlocksIt(t *testing.T) {
	t.Parallel()
	const workerCount, requestCount = 4, 400
	f := newFixture(t, serveCacheable)
	cheap := f.world.StartExits(8)
	f.Start(harness.FormatSite("", fmt.Sprintf("%s {\ncohort cheap\nprice 1/GB\n}\n%s {\ncohort expensive\nprice 9/GB\n}", f.listExits(cheap...), f.listExits(f.world.StartExits(12)...))))
	client := f.NewClient("", nil)
	var pageCount atomic.Int64
	countFailures := func() int64 {
		var failureCount atomic.Int64
		var workers sync.WaitGroup
		for range workerCount {
			workers.Go(func() {
				for range requestCount / workerCount {
					page := pageCount.Add(1)
					if response, err := harness.Get(client, fmt.Sprintf("http://shop.test/%d?size=%d", page, 5000+page*7919%3000)); err != nil || response.Status != http.StatusOK {
						failureCount.Add(1)
					}
				}
			})
		}
		workers.Wait()
		return failureCount.Load()
	}

	failureCount, usage := countFailures(), f.getUsage("cohort")
	t.Logf("%d of %d requests took the cheap provider", usage["cheap"].Requests, requestCount)
	if failureCount > 0 || usage["cheap"].Requests < requestCount*80/100 {
		t.Errorf("%d requests failed, and usage is %+v; expected 80%% on the cheap provider", failureCount, usage)
	}
	f.site.Ban(mocknet.Status(http.StatusForbidden), cheap...)
	failureCount, usage = countFailures(), f.getUsage("cohort")
	t.Logf("%d of %d requests failed once the cheap provider was blocked", failureCount, requestCount)
	// With equal prices, too, a few requests fail while a block is being learned.
	if failureCount > requestCount*3/100 {
		t.Errorf("%d of %d requests failed once the cheap provider was blocked", failureCount, requestCount)
	}
	if ratio := usage["expensive"].CostPerThousand / usage["cheap"].CostPerThousand; ratio < 8 || ratio > 10 {
		t.Errorf("a delivered page costs %.1f times as much at the expensive provider, expected about 9: %+v", ratio, usage)
	}
}
