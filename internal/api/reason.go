package api

// PickReason is why an exit was chosen.
type PickReason uint8

// The reasons.
const (
	PickRoundRobin PickReason = iota
	PickExploreUntried
	PickExploreHalfOpen
	PickEarlyProbe
	PickBestEstimate
	PickOutageProbe
	PickPanic
	PickFallback
	PickNewPin
	PickSameAddress
	PickCanary
	PickSticky
	PickPinned
	PickInTunnel
)

var pickReasonTexts = [...]string{
	PickRoundRobin:      "its turn among the pairs that work",
	PickExploreUntried:  "an untried exit's turn",
	PickExploreHalfOpen: "another trial of a pair that has failed",
	PickEarlyProbe:      "an early trial of a pair in its cooldown",
	PickBestEstimate:    "the free exit that is most likely to work",
	PickOutageProbe:     "an exit outside the rotation, to tell an outage from a block",
	PickPanic:           "the least bad exit, as all rest",
	PickFallback:        "a fallback's exit, as the pool before it is unlikely to work or has none free",
	PickNewPin:          "the best exit for a new pin",
	PickSameAddress:     "it has the egress address of the exit that the session lost",
	PickCanary:          "the canary, which goes ahead of the others to find the site's limit",
	PickSticky:          "the exit of its run or slot",
	PickPinned:          "the session's pin",
	PickInTunnel:        "the exit of its tunnel",
}

// String returns the reason as the request log words it.
func (r PickReason) String() string { return pickReasonTexts[r] }

// FailureCause is what a failure is attributed to.
type FailureCause uint8

// The causes.
const (
	CausePending FailureCause = iota
	CausePairBlocked
	CausePairUnreliable
	CauseTransient
	CauseForbiddenURL
	CauseOutage
	CauseUnexplained
	CauseFalseCertificate
	CauseUnmetRule
	CauseExitDown
	CauseExitThrottled
	CauseRelayedError
	CauseSessionPending
	CausePairThrottled
	CauseOriginThrottled
	CauseQuotaBan
	CauseFrontProxyDown
)

var causeTexts = [...]struct {
	party Party
	text  string
}{
	CausePending:          {"not yet known", "No later request has shown yet whether the origin works"},
	CausePairBlocked:      {"pair", "Another exit works, or the client reports a block"},
	CausePairUnreliable:   {"pair", "Another exit works, but such failures seldom last on this origin"},
	CauseTransient:        {"nobody", "The same exit has worked since"},
	CauseForbiddenURL:     {"request", "The URL is probably refused on every exit"},
	CauseOutage:           {"origin", "The origin was failing on every exit"},
	CauseUnexplained:      {"nobody", "No exit that is known to work has been compared with it"},
	CauseFalseCertificate: {"exit", "A false certificate, where another exit shows the true one"},
	CauseUnmetRule:        {"request", "A page fails a `block_unless` rule that no exit is known to meet"},
	CauseExitDown:         {"exit", "The exit cannot be reached, or refuses the login"},
	CauseExitThrottled:    {"exit's pace", "The exit itself returns 429"},
	CauseRelayedError:     {"request", "Three exits that were working give one URL an error of their own, such as 407"},
	CauseSessionPending:   {"not yet known", "A session's request fails, and the session has not worked elsewhere since"},
	CausePairThrottled:    {"pair's pace", "The address is over a rate limit"},
	CauseOriginThrottled:  {"origin's pace", "All exits together are over a rate limit"},
	CauseQuotaBan:         {"pair", "The address went over a quota"},
	CauseFrontProxyDown:   {"nobody", "The proxy in front of the exit failed"},
}

// Describe returns the party that the cause blames, and why.
func (c FailureCause) Describe() (blamed Party, because string) {
	return causeTexts[c].party, causeTexts[c].text
}
