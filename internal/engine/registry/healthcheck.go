package registry

import (
	"cmp"
	"time"

	"github.com/exitvane/exitvane/internal/engine/container"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// HealthChecker schedules the exits' health checks and applies their results.
type HealthChecker struct {
	registry *Registry
	due      container.Timeline[*Exit]
	wakeup   chan struct{}
	// responsivenessChecks go ahead of all others.
	responsivenessChecks []Check
	// probePassedAt is when a probe last passed. Before distrustProbesUntil, a failed probe is attributed to probe_url's site.
	probePassedAt, distrustProbesUntil instant
}

// Check is a health check that is due.
type Check struct {
	Exit *exit.Exit
	// Policy has ProbeURL, ExpectedStatus and the timeouts.
	Policy *policy.Policy
	// ConnectOnly forbids fetching ProbeURL, or there is none.
	ConnectOnly bool
	// TestLogin makes a ConnectOnly check also test whether the login is accepted.
	TestLogin bool

	target              *Exit
	startedAt           instant
	testsResponsiveness bool
	// passRate is set for an exit's first check.
	passRate *passRate
}

const (
	// firstRecheckDelay is the time from a failure to the next check. It doubles with each failed check.
	firstRecheckDelay = time.Second
	maxDoublings      = 12
	// outageRecheckInterval caps that delay while no exit works, so that traffic resumes with the network.
	outageRecheckInterval = 2 * time.Second
	// deadCheckRate is the checks per second that a pool's dead exits share. An exit is dead if it has
	// never worked, or has failed over maxQuickRechecks checks in a row.
	deadCheckRate    = 50
	maxQuickRechecks = 5
	// checkJitter is the fraction by which an interval varies, to spread the checks.
	checkJitter = 0.2
	// maxScannedDue bounds the exits that TakeDue scans under the lock.
	maxScannedDue = 1024
	// scannedPerExpedited is the number of exits that Expedite scans for each check.
	scannedPerExpedited = 16
)

// Wakeup receives when a check has been expedited.
func (c *HealthChecker) Wakeup() <-chan struct{} { return c.wakeup }

// TakeDue returns up to limit checks, each of which must be reported.
func (c *HealthChecker) TakeDue(limit int, now instant) (checks []Check) {
	count := min(max(limit, 0), len(c.responsivenessChecks))
	checks, c.responsivenessChecks = c.responsivenessChecks[:count:count], c.responsivenessChecks[count:]
	for scanned := 0; len(checks) < limit && scanned < maxScannedDue; scanned++ {
		x, ok := c.due.PopDue(now)
		if !ok {
			break
		}
		x.checkAt = 0
		switch isUnpinnedEphemeral := x.IsEphemeral() && x.PinCount == 0; {
		case !x.InPool() || x.IsDisabled || x.isChecking:
		case isUnpinnedEphemeral && x.IsHealthy() && !x.isUrgent:
		case isVerifiedByTraffic(x, now):
			c.scheduleNext(x, now)
		default:
			x.isChecking, x.isUrgent = true, false
			check := c.NewCheck(x, now)
			x.needsLoginCheck = false
			check.ConnectOnly = check.ConnectOnly || isUnpinnedEphemeral // A gateway's traffic is paid for.
			if x.checkedAt == 0 && !x.IsEphemeral() {
				check.passRate = &x.Pool().firstChecks
				check.passRate.recordStart(now)
			}
			checks = append(checks, check)
		}
	}
	return checks
}

// NewCheck returns a full check of one exit.
func (c *HealthChecker) NewCheck(x *Exit, now instant) Check {
	// A check must be able to detect the fault that the previous one found.
	testLogin := x.needsLoginCheck || x.Health == outcome.Denied && x.CheckFailures > 0
	return Check{Exit: x.Listed, Policy: x.Policy(), ConnectOnly: x.Policy().ProbeURL == "", TestLogin: testLogin, target: x, startedAt: now}
}

// isVerifiedByTraffic reports whether recent traffic replaces a check. Traffic does not show the location, which pinned sessions need.
func isVerifiedByTraffic(x *Exit, now instant) bool {
	pol := x.Policy()
	needsProbe := pol.ProbeURL != "" && (x.PinCount > 0 || x.checkedAt == 0)
	return x.isUsable && !x.isUrgent && !needsProbe && x.succeededAt != 0 && now.Sub(x.succeededAt) < pol.HealthInterval
}

// ReportResult applies the result of a check, and reports whether queued requests must be reconsidered.
func (c *HealthChecker) ReportResult(check Check, r outcome.CheckResult, now instant) (changed bool) {
	x := check.target
	if check.testsResponsiveness {
		x.recordFinding(r.Health)
		return false
	}
	x.isChecking = false
	if check.passRate != nil {
		check.passRate.recordResult(r.Health)
	}
	if !x.InPool() {
		return false
	}
	wasUsable := x.isUsable
	switch r.Health {
	case outcome.Undetermined:
		if !x.isValidated || !x.IsHealthy() {
			c.ScheduleCheck(x, now.Add(firstRecheckDelay))
		}
	case outcome.Up:
		c.recordPass(check, now)
		x.recordProbedLocation(location{r.Egress, r.Country, r.ASN}, now)
	default:
		c.recordFailure(x, r, now)
	}
	c.scheduleNext(x, now)
	return x.isUsable != wasUsable || !x.isValidated
}

func (c *HealthChecker) recordPass(check Check, now instant) {
	x, probed := check.target, !check.ConnectOnly
	// A ConnectOnly check detects neither a wrong password nor a hang, and a check that keeps
	// passing while requests fail does not detect the fault at all.
	seesFault := probed || x.Health == outcome.Unreachable
	if !x.IsBanned() && x.Health != outcome.Busy && (x.CheckFailures > 0 || seesFault && x.ejectionCount <= 1) {
		x.clearEjection("its check passed", now)
	}
	if x.IsHealthy() && (probed || x.fault.health == outcome.Unreachable && x.ejectionCount <= 1) {
		x.fault = fault{}
	}
	x.checkedAt, x.isValidated, x.CheckFailures = now, true, 0
	if probed {
		c.probePassedAt = check.startedAt
	}
	if probed || check.TestLogin {
		x.recordLoginAccepted(check.startedAt)
	}
	if x.IsHealthy() {
		x.isReachable, x.HasResponded = true, x.HasResponded || probed
		if probed || !x.IsEphemeral() {
			c.registry.outage.recordSuccess(x, check.startedAt, now)
		} else if x.gateway.config.LastPort != 0 && x.PinCount == 0 {
			x.gateway.dialedAt = check.startedAt
		}
	}
	x.updateUsable()
}

func (c *HealthChecker) recordFailure(x *Exit, r outcome.CheckResult, now instant) {
	x.checkedAt = now
	ownFault := r.Health == outcome.Unreachable || r.Health == outcome.Denied
	probeSiteBroken := now < c.distrustProbesUntil && now.Sub(c.probePassedAt) > x.Policy().HealthInterval
	if r.Health == outcome.Busy || !ownFault && x.isValidated && probeSiteBroken {
		return
	}
	x.CheckFailures++
	x.markDown(r.Health, "its check failed: "+cmp.Or(r.Detail, "no reason given"), x.Policy(), now)
}

// scheduleNext schedules the next check, with exponential backoff after failures.
func (c *HealthChecker) scheduleNext(x *Exit, now instant) {
	interval := x.Policy().HealthInterval
	if x.CheckFailures > 0 {
		all, delay := x.Pool().AllExits, firstRecheckDelay<<min(x.CheckFailures-1, maxDoublings)
		if c.registry.outage.isDown || all.UsableCount == 0 {
			delay = min(delay, outageRecheckInterval)
		}
		interval = min(delay, cmp.Or(interval, delay))
		cycle := time.Duration(len(all.Exits)-all.UsableCount) * time.Second / deadCheckRate
		if cycle > interval && (!x.isValidated || x.CheckFailures > maxQuickRechecks) {
			// This replaces any earlier check. Checks are spread over two cycles, so that exits that failed together are not checked together.
			x.checkAt = 0
			interval += time.Duration(2 * c.registry.env.Rand.Float64() * float64(cycle-interval))
		}
	}
	if interval > 0 && interval != policy.Forever {
		c.ScheduleCheck(x, now.Add(time.Duration(float64(interval)*(1-checkJitter+2*checkJitter*c.registry.env.Rand.Float64()))))
	}
}

// ScheduleCheck sets the next check of x to at, unless one is due earlier.
func (c *HealthChecker) ScheduleCheck(x *Exit, at instant) {
	if x.checkAt == 0 || at < x.checkAt {
		x.checkAt = at
		c.due.Add(x)
	}
}

// ExpediteChecks makes checks of up to n exits of s due immediately, because a decision depends on them.
func (c *HealthChecker) ExpediteChecks(s *Subset, n int, shouldCheck func(*Exit) bool, now instant) {
	if len(s.Exits) == 0 {
		return
	}
	start := c.registry.env.Rand.IntN(len(s.Exits))
	for i := 0; i < min(len(s.Exits), scannedPerExpedited*n) && n > 0; i++ {
		if x := s.Exits[(start+i)%len(s.Exits)]; shouldCheck(x) {
			x.isUrgent = true
			// Ahead of routine checks, of which a large pool may have a backlog.
			c.ScheduleCheck(x, min(now, cmp.Or(c.due.Next(), now)))
			n--
		}
	}
	c.signalWakeup()
}

func (c *HealthChecker) signalWakeup() {
	select {
	case c.wakeup <- struct{}{}:
	default:
	}
}

// ExpediteEjected checks the ejected exits of s, at most once in outageRecheckInterval, while requests find no usable exit.
func (c *HealthChecker) ExpediteEjected(s *Subset, now instant) {
	const batchSize = 64
	if now.Sub(s.expeditedAt) > outageRecheckInterval {
		s.expeditedAt = now
		c.ExpediteChecks(s, batchSize, func(x *Exit) bool { return !x.IsHealthy() && !x.IsBanned() }, now)
	}
}

// CheckCredentials expedites a login check of up to n other members of x's credential group.
func (c *HealthChecker) CheckCredentials(x *Exit, n int, now instant) {
	if x.credentialGroup == nil || !x.InPool() {
		return
	}
	c.ExpediteChecks(x.Pool().AllExits, n, func(y *Exit) bool {
		isControl := y != x && y.isUsable && y.credentialGroup == x.credentialGroup
		y.needsLoginCheck = y.needsLoginCheck || isControl
		return isControl
	}, now)
}
