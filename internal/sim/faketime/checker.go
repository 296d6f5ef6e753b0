package faketime

import (
	"time"

	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/sim"
)

const (
	// As in package health, a check holds one of maxConcurrentChecks permits until it ends or slowCheckTimeout has passed.
	maxConcurrentChecks = 128
	slowCheckTimeout    = 500 * time.Millisecond
	pollInterval        = 100 * time.Millisecond
	// maxPollCount makes a long scenario poll less often, or polls would be most of its work.
	maxPollCount = 50_000
)

// A healthChecker runs the health checks that the engine asks for. It replaces package health.
type healthChecker struct {
	proxy   *engineProxy
	running int
}

func startChecker(v *engineProxy) *healthChecker {
	c := &healthChecker{proxy: v}
	interval := max(pollInterval, sim.Duration(v.world.Seconds)/maxPollCount)
	var poll func()
	poll = func() {
		c.startDueChecks()
		v.scheduleAfter(interval, poll)
	}
	poll()
	return c
}

func (c *healthChecker) startDueChecks() {
	for _, check := range c.proxy.engine.DueChecks(maxConcurrentChecks - c.running) {
		result, took := c.runCheck(check)
		took = c.proxy.addJitter(took)
		c.running++
		c.proxy.scheduleAfter(took, func() { c.proxy.engine.ReportCheck(check, result) })
		c.proxy.scheduleAfter(min(took, slowCheckTimeout), func() {
			c.running--
			c.startDueChecks()
		})
	}
}

func (c *healthChecker) runCheck(check engine.Check) (result outcome.CheckResult, took time.Duration) {
	switch via := c.proxy.resolveExit(check.Exit); {
	case via == nil:
		result.Health = outcome.Unreachable
	case check.TestLogin && check.ConnectOnly && via.Fault == sim.Stalled:
		result.Health, took = outcome.Undetermined, check.Policy.ConnectTimeout
	case check.TestLogin && check.ConnectOnly:
		took = via.Connect
	case check.ConnectOnly:
	case via.Fault == sim.Stalled:
		result.Health, took = outcome.Unresponsive, check.Policy.ConnectTimeout
	case via.Fault == sim.BadAuth:
		result.Health = outcome.Denied
	case c.proxy.world.DropsRequest(via):
		result.Health = outcome.Unresponsive
	default:
		result.Egress, took = via.Egress, via.Latency
	}
	return result, took
}
