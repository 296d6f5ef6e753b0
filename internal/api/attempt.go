package api

import (
	"fmt"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// Receipt says what feedback led to.
type Receipt struct {
	Exit    exit.ID         `json:"exit"`
	Origin  string          `json:"origin"`
	Verdict outcome.Verdict `json:"verdict"`
	// Action is a session's action. For rotating traffic it is KEEP, RETRY_SAME while the pair is paused, or REPIN once it is ejected.
	Action Action    `json:"action"`
	State  PairState `json:"state"`
	// Blamed and Because are as in an Attempt.
	Blamed  Party  `json:"-"`
	Because string `json:"-"`
}

// Party is who a failure is attributed to, as the request log names it.
type Party string

// Attempt describes one attempt of a request.
type Attempt struct {
	Exit exit.ID `json:"exit"`
	// Why is the reason for which this exit was chosen.
	Why        string  `json:"why"`
	Result     string  `json:"result"`
	DurationMS float64 `json:"duration_ms"`
	// Blamed is the party that a failure is attributed to, and Because the rule that says so.
	Blamed  Party  `json:"blamed,omitempty"`
	Because string `json:"because,omitempty"`
	// Review is set where later traffic may change the attribution, and returns the current one.
	Review func() (Party, string) `json:"-"`
}

// Milliseconds converts d for a field whose name ends in _ms.
func Milliseconds(d time.Duration) float64 { return float64(d.Microseconds()) / 1000 }

// DescribeResult returns the Result of an attempt that has no failure. verdict is empty while it is under way.
func DescribeResult(verdict outcome.Verdict, status int) string {
	switch {
	case status != 0:
		return fmt.Sprint("status ", status)
	case verdict == outcome.Good:
		return "the tunnel responded"
	}
	return "given up before it had a result"
}
