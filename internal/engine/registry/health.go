package registry

import (
	"slices"
	"time"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/engine/backoff"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
)

// healthState is the part of an exit's state that says whether it works for any origin.
type healthState struct {
	// The exit failed at downSince, and is ejected for reason until ejectedUntil.
	Health                  outcome.Health
	reason                  string
	downSince, ejectedUntil instant
	// bannedAt is the start of an ejection that no health check can end.
	bannedAt instant
	// ejectionCount counts the ejections since the last successful request.
	ejectionCount int
	backoff       time.Duration
	// fault is the last failure. It outlasts the ejection, until a success clears it.
	fault fault
	// The origins that have had no response, and a connect error, through the exit since its last success.
	unresponsiveOrigins, refusedOrigins []string

	checkAt, checkedAt                   instant
	isChecking, isValidated, isReachable bool
	// wasReached is set permanently by the first successful check or request.
	wasReached bool
	// isUrgent marks a check that traffic cannot replace, and needsLoginCheck one that must test the login.
	isUrgent, needsLoginCheck bool
	// CheckFailures counts consecutive failed checks. If it is above 0, checks are known to detect the fault.
	CheckFailures int

	// An operator last set IsDisabled at toggledAt, and last ended an ejection at releasedAt.
	IsDisabled            bool
	toggledAt, releasedAt instant
	// mergedAt is when a record from a store or another node was last merged.
	mergedAt instant
}

type fault struct {
	health outcome.Health
	reason string
}

// IsUsable reports whether the exit may be given traffic.
func (x *Exit) IsUsable() bool { return x.isUsable }

// IsHealthy reports whether the exit is not ejected.
func (x *Exit) IsHealthy() bool { return x.Health == outcome.Up }

// Ejection returns the reason for the exit's ejection and its end, if that is known.
func (x *Exit) Ejection() (reason string, until instant) { return x.reason, x.ejectedUntil }

// IsBanned reports whether the exit is ejected for its behaviour, regardless of health checks.
func (x *Exit) IsBanned() bool { return x.bannedAt != 0 }

// IsValidating reports whether the exit only waits for startup_validation.
func (x *Exit) IsValidating() bool { return x.needsValidation() && x.IsHealthy() && !x.IsDisabled }

// IsExcluded reports whether the exit must not be used even in panic mode.
func (x *Exit) IsExcluded() bool {
	return x.IsDisabled || x.Health == outcome.BadCertificate || x.needsValidation()
}

func (x *Exit) needsValidation() bool {
	return !x.isValidated && !x.IsEphemeral() && x.Policy().StartupValidation
}

// updateUsable recomputes isUsable. Every change of healthState must call it.
func (x *Exit) updateUsable() {
	wasUsable := x.isUsable
	x.isUsable = x.InPool() && x.IsHealthy() && !x.IsExcluded()
	for _, s := range x.subsets {
		if x.isUsable && !wasUsable {
			s.UsableCount++
		} else if wasUsable && !x.isUsable {
			s.UsableCount--
		}
	}
}

func (x *Exit) setEjection(health outcome.Health, reason string, until instant) {
	x.Health, x.reason = health, reason
	if x.ejectedUntil != until {
		x.ejectedUntil = until
		x.registry.cooldowns.Add(x)
	}
	x.updateUsable()
}

// clearEjection ends an ejection. An empty reason raises no event.
func (x *Exit) clearEjection(reason string, now instant) {
	if x.IsHealthy() {
		return
	}
	if reason != "" && x.Health != outcome.Busy && x.InPool() {
		x.registry.env.RaiseEvent(api.Event{Kind: api.ExitReturned, Exit: x.id, Reason: reason}, now)
	}
	x.Health, x.reason, x.ejectedUntil, x.bannedAt, x.CheckFailures, x.unresponsiveOrigins = outcome.Up, "", 0, 0, 0, nil
	x.updateUsable()
}

func (x *Exit) raiseEjected(now instant) {
	x.registry.env.RaiseEvent(api.Event{Kind: api.ExitEjected, Exit: x.id, Reason: x.reason, Until: x.ejectedUntil.Time()}, now)
}

// markDown ejects an exit for a fault of its own. A failure during an ejection does not increase the failure count.
func (x *Exit) markDown(health outcome.Health, reason string, pol *policy.Policy, now instant) {
	if x.IsBanned() || !x.InPool() {
		return
	}
	isNew := x.IsHealthy() || x.Health == outcome.Busy
	if isNew {
		x.ejectionCount++
		x.downSince = now
		x.registry.HealthChecks.ScheduleCheck(x, now.Add(firstRecheckDelay))
	}
	cooldown := backoff.EjectionTime(x.ejectionCount, pol, x.registry.env.Rand)
	isLocalOutage := x.registry.outage.recordFailure(x, now)
	if isLocalOutage {
		cooldown = min(cooldown, pol.Cooldown)
	} else {
		x.fault = fault{health, reason}
	}
	x.HasResponded, x.isReachable = false, false
	x.setEjection(health, reason, max(x.ejectedUntil, now.Add(max(cooldown, firstRecheckDelay))))
	if isNew && !isLocalOutage {
		x.raiseEjected(now)
	}
}

// RecordFailure ejects an exit that was unreachable or rejected the login.
func (x *Exit) RecordFailure(sample *outcome.Sample, now instant) {
	if sample.Began < x.releasedAt || !x.InPool() {
		return
	}
	x.markDown(sample.Kind.Health(), sample.Describe(), sample.Policy, now)
	if g := x.gateway; g != nil {
		g.lastFailure.recordEvent(x, now)
		if g.failureCount++; !g.IsFailing() && g.reachedAt != 0 {
			x.ReplaceEphemeral(now) // The gateway's other exits work, so this one's device is offline.
		}
	}
}

// RecordBusy ejects an exit that has asked for a lower request rate.
func (x *Exit) RecordBusy(sample *outcome.Sample, now instant) {
	if sample.Began < x.releasedAt || !x.InPool() || !x.IsHealthy() {
		return
	}
	x.backoff = backoff.NextDelay(x.backoff, sample.Policy.Backoff, x.registry.env.Rand)
	x.setEjection(outcome.Busy, sample.Describe(), now.Add(sample.PauseDuration(x.backoff)))
	for _, s := range x.subsets {
		if s.ResumeAt <= now || x.ejectedUntil < s.ResumeAt {
			s.ResumeAt = x.ejectedUntil
		}
	}
}

// StartBan ejects an exit on all nodes, regardless of health checks.
func (x *Exit) StartBan(health outcome.Health, reason string, until, now instant) {
	x.bannedAt = now
	x.setEjection(health, reason, max(until, x.ejectedUntil))
	x.markUnsaved()
	x.raiseEjected(now)
}

// EndEjection ends the ejection on all nodes. An empty reason raises no event.
func (x *Exit) EndEjection(reason string, now instant) {
	x.releasedAt, x.ejectionCount = now, 0
	x.clearEjection(reason, now)
	x.markUnsaved()
}

// RevertFailure undoes an ejection whose cause was later attributed to a URL.
func (x *Exit) RevertFailure(now instant) {
	x.registry.outage.failed = deleteItem(x.registry.outage.failed, x)
	if !x.IsBanned() {
		x.HasResponded, x.ejectionCount, x.fault = true, 0, fault{}
		x.clearEjection("the error came with one URL, on every exit", now)
	}
}

// SetDisabled disables the exit until further notice, or enables it.
func (x *Exit) SetDisabled(disabled bool, now instant) {
	x.IsDisabled, x.toggledAt = disabled, now
	x.updateUsable()
	x.registry.HealthChecks.ScheduleCheck(x, now)
	x.markUnsaved()
}

// RecordSuccess records that an attempt reached its origin through the exit.
func (x *Exit) RecordSuccess(began, now instant) {
	x.succeededAt, x.refusedOrigins = now, nil
	x.recordLoginAccepted(began)
	if began < x.downSince {
		return
	}
	if x.CheckFailures > 0 && x.Health != outcome.Unreachable && x.Health != outcome.Denied && x.InPool() {
		// It carries a request although its probe fails. The probe counts only if other exits' probes pass.
		if x.registry.HealthChecks.probePassedAt >= x.downSince {
			return
		}
		x.registry.HealthChecks.distrustProbesUntil = now.Add(max(2*min(x.Policy().HealthInterval, time.Hour), time.Minute))
	}
	if !x.HasResponded || x.ejectionCount > 0 || x.unresponsiveOrigins != nil {
		x.HasResponded, x.isValidated, x.ejectionCount, x.backoff, x.unresponsiveOrigins, x.fault = true, true, 0, 0, nil, fault{}
		if !x.IsBanned() && x.Health != outcome.Busy {
			x.clearEjection("it carried a request", now)
		}
	}
	x.registry.outage.recordSuccess(x, began, now)
}

// The numbers of origins whose failures eject an exit. One origin can cause a timeout, but two rarely do. Resets need more, since
// origins reset blocked exits and the same exits are blocked on many. Providers deny some hosts to all customers.
const (
	timeoutsToEject, resetsToEject                       = 2, 3
	connectErrorsToEjectNew, connectErrorsToEjectWorking = 3, 8
)

// addOrigin adds origin to a set that holds at most limit, and returns the set's size.
func addOrigin(origins *[]string, origin string, limit int) int {
	if len(*origins) < limit && !slices.Contains(*origins, origin) {
		*origins = append(*origins, origin)
	}
	return len(*origins)
}

// RecordNoResponse counts an origin that gave no response through this exit, but did through another.
func (x *Exit) RecordNoResponse(origin string, sample *outcome.Sample, now instant) {
	if x.succeededAt > sample.Began || !x.InPool() || !x.KeepsAddress() {
		return
	}
	count, needed := addOrigin(&x.unresponsiveOrigins, origin, resetsToEject), timeoutsToEject
	switch {
	case !sample.Sent && !x.HasResponded:
		needed = 1 // No origin was involved.
	case sample.Kind == outcome.Reset && sample.Sent:
		needed = resetsToEject
	}
	switch {
	case x.Policy().ProbeURL != "" && !x.IsEphemeral() && count >= min(needed, timeoutsToEject):
		x.isUrgent = true
		x.registry.HealthChecks.ScheduleCheck(x, now)
	case count >= needed && (sample.Kind == outcome.NoResponse || !x.HasResponded):
		x.markDown(outcome.Unresponsive, "it accepts connections and does not respond", sample.Policy, now)
	}
}

// RecordConnectError counts an origin that this exit refused and another reached. Some SOCKS servers
// accept any login, and reveal a wrong one only by refusing every target.
func (x *Exit) RecordConnectError(origin string, sample *outcome.Sample, now instant) {
	if x.succeededAt > sample.Began || !x.IsHealthy() {
		return
	}
	count := addOrigin(&x.refusedOrigins, origin, connectErrorsToEjectWorking)
	if count >= connectErrorsToEjectWorking || !x.HasResponded && count >= connectErrorsToEjectNew {
		x.markDown(outcome.Denied, "it refuses every target, so its login may be wrong: "+sample.Describe(), sample.Policy, now)
	}
}

// OthersReachedAt returns when a control for x's failure was last reached: any other exit or, for an ephemeral
// exit, one of its gateway, since a fault of the whole gateway must move no session.
func (x *Exit) OthersReachedAt(failure outcome.Kind) instant {
	switch g := x.gateway; {
	case g == nil:
		return x.registry.outage.reached.lastExcluding(x)
	case failure == outcome.ExitUnreachable:
		return max(g.reachedAt, g.dialedAt)
	}
	return x.gateway.reachedAt
}
