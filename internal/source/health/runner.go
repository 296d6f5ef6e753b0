// Package health runs the checks of exits that the engine schedules.
package health

import (
	"context"
	"crypto/x509"
	"errors"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/source/geoip"
)

const (
	pollInterval = 100 * time.Millisecond
	// A check holds one of maxRecentChecks permits until it ends or slowAfter has
	// passed, so that exits that hang hold up the others only briefly.
	maxRecentChecks = 128
	slowAfter       = 500 * time.Millisecond
	// Checks hold at most maxChecks sockets, and at most one descriptor in
	// descriptorShare, so that requests have the rest. At the bound, checks older
	// than preemptAfter are cancelled for waiting ones, and count as timed out.
	maxChecks       = 1024
	descriptorShare = 4
	preemptAfter    = 4 * time.Second
)

var errPreempted = errors.New("no response while other checks were waiting")

// Scheduler says which checks are due and takes their results. *engine.Engine is one.
type Scheduler interface {
	DueChecks(limit int) []engine.Check
	CheckWakeup() <-chan struct{}
	CheckNow(id exit.ID) (engine.Check, error)
	ReportCheck(engine.Check, outcome.CheckResult)
}

// Runner runs health checks. Two may share a scheduler, as during a reload.
type Runner struct {
	// Roots verifies https exits and probe URLs; nil means the system's. Set it before Start.
	Roots *x509.CertPool

	scheduler Scheduler
	// limit is how many checks may run at once.
	limit int
	probe func(context.Context, engine.Check) outcome.CheckResult

	// ctx ends with Stop.
	ctx    context.Context
	cancel context.CancelFunc
	wg     sync.WaitGroup
}

// NewRunner makes a runner and starts nothing. geo may be nil.
func NewRunner(s Scheduler, geo *geoip.DB) *Runner {
	r := &Runner{scheduler: s, limit: computeCheckLimit(getDescriptorLimit())}
	r.probe = func(ctx context.Context, c engine.Check) outcome.CheckResult { return RunCheck(ctx, c, geo, r.Roots) }
	r.ctx, r.cancel = context.WithCancel(context.Background())
	return r
}

func computeCheckLimit(descriptors uint64) int {
	return int(max(1, min(maxChecks, descriptors/descriptorShare)))
}

// Start runs due checks until Stop.
func (r *Runner) Start() { r.wg.Go(r.runDueChecks) }

// Stop cancels the running checks and waits for them. It may be called twice, or without Start.
func (r *Runner) Stop() {
	r.cancel()
	r.wg.Wait()
}

// runningCheck is a check under way.
type runningCheck struct {
	startTime time.Time
	cancel    context.CancelCauseFunc
}

func (r *Runner) runDueChecks() {
	ticker := time.NewTicker(pollInterval)
	defer ticker.Stop()
	// checks is in the order in which they began. Only this goroutine touches it.
	var checks []*runningCheck
	ended := make(chan *runningCheck, r.limit)
	for r.ctx.Err() == nil {
		if freePermits := countFreePermits(checks, r.limit); freePermits > 0 {
			for _, check := range r.scheduler.DueChecks(freePermits) {
				checks = append(checks, r.startCheck(check, ended))
			}
		}
		select {
		case <-r.ctx.Done():
		case <-ticker.C:
		case <-r.scheduler.CheckWakeup():
		case done := <-ended:
			checks = slices.DeleteFunc(checks, func(c *runningCheck) bool { return c == done })
		}
	}
}

// countFreePermits returns how many checks may begin. If it is the total that allows
// none, it cancels the oldest, whose permits are free by the next call.
func countFreePermits(checks []*runningCheck, limit int) int {
	now := time.Now()
	slow := sort.Search(len(checks), func(i int) bool { return now.Sub(checks[i].startTime) < slowAfter })
	freePermits := maxRecentChecks - (len(checks) - slow)
	if len(checks) >= limit {
		for _, c := range checks[:min(max(freePermits, 0), len(checks))] {
			if now.Sub(c.startTime) >= preemptAfter {
				c.cancel(errPreempted)
			}
		}
	}
	return min(freePermits, limit-len(checks))
}

func (r *Runner) startCheck(check engine.Check, ended chan<- *runningCheck) *runningCheck {
	ctx, cancel := context.WithCancelCause(r.ctx)
	c := &runningCheck{startTime: time.Now(), cancel: cancel}
	r.wg.Go(func() {
		defer cancel(nil)
		result := r.probe(ctx, check)
		if result.Health == outcome.Undetermined && errors.Is(context.Cause(ctx), errPreempted) {
			result = outcome.CheckResult{Health: outcome.Unresponsive, Detail: errPreempted.Error()}
		}
		r.scheduler.ReportCheck(check, result)
		ended <- c
	})
	return c
}

// CheckNow checks one exit at once and reports the result to the scheduler too.
// The error is the scheduler's, for an unknown exit.
func (r *Runner) CheckNow(ctx context.Context, id exit.ID) (outcome.CheckResult, error) {
	check, err := r.scheduler.CheckNow(id)
	if err != nil {
		return outcome.CheckResult{}, err
	}
	result := r.probe(ctx, check)
	r.scheduler.ReportCheck(check, result)
	return result, nil
}
