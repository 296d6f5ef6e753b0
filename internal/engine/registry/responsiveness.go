package registry

import (
	"time"

	"github.com/exitvane/exitvane/internal/outcome"
)

// responsiveness tells an exit that hangs from one that waits for a slow origin. Its check reaches no site and ejects no exit.
type responsiveness struct {
	// IsResponsive is set once the exit has replied to the check that began at askedAt, even with an error.
	IsResponsive bool
	askedAt      instant
}

// MeasureSilence starts a responsiveness check of x, unless there is a recent one, and returns the age of that check.
func (c *HealthChecker) MeasureSilence(x *Exit, now instant) time.Duration {
	if now.Sub(x.askedAt) > time.Minute {
		x.responsiveness = responsiveness{askedAt: now}
		c.responsivenessChecks = append(c.responsivenessChecks, Check{Exit: x.Listed, Policy: x.Policy(), ConnectOnly: true, TestLogin: true, target: x, testsResponsiveness: true})
		c.signalWakeup()
	}
	return now.Sub(x.askedAt)
}

func (r *responsiveness) recordFinding(finding outcome.Health) {
	r.IsResponsive = finding != outcome.Undetermined && finding != outcome.Unresponsive
}
