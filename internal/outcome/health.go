package outcome

import (
	"cmp"
	"net/netip"
)

// Health is whether an exit can be used for any origin, and if not, why not.
type Health uint8

// The states of health.
const (
	Up Health = iota
	Unreachable
	// Denied exits reject the login, or their quota is spent.
	Denied
	// Busy exits have asked for a lower request rate.
	Busy
	// Unresponsive exits accept connections, and return no response or an unexpected one.
	Unresponsive
	// BadCertificate exits present false certificates.
	BadCertificate
	// Banned exits are blocked on one origin, under ban_scope exit.
	Banned
	// Undetermined is the result of a check that was canceled, or that failed before the exit.
	Undetermined
)

var failureHealth = map[Kind]Health{
	Abandoned:        Undetermined,
	FrontProxyFailed: Undetermined,
	ExitUnreachable:  Unreachable,
	ExitDenied:       Denied,
	ExitBusy:         Busy,
	FalseCertificate: BadCertificate,
}

// Health returns what a failure of this kind shows about the exit.
func (k Kind) Health() Health { return cmp.Or(failureHealth[k], Unresponsive) }

// CheckResult is the result of a health check.
type CheckResult struct {
	Health Health
	Detail string
	// Egress, Country and ASN are set if the probe's response named them.
	Egress  netip.Addr
	Country string
	ASN     uint32
}
