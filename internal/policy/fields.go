package policy

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"

	"github.com/exitvane/exitvane/internal/suggest"
)

// Field is one setting, bound to its field in a Policy. docs/caddyfile.md describes each.
type Field struct {
	Name string
	// Default is written as in a Caddyfile.
	Default string
	value
}

// DefaultBlockProbe is the default of block_probe.
const DefaultBlockProbe = "/robots.txt"

// listExitFields returns the settings that belong to exits, and so cannot differ by origin.
func (p *Policy) listExitFields() []Field {
	return []Field{
		{"startup_validation", "off", flag.bindField(&p.StartupValidation)},
		{"probe_url", "none", probeURL.bindField(&p.ProbeURL)},
		{"expected_status", "200", statuses.bindField(&p.ExpectedStatus)},
		{"health_interval", "30s", positiveDuration.withKeyword(Forever, "unlimited", "off").bindField(&p.HealthInterval)},
		{"max_concurrent", "4", countLimit.bindField(&p.MaxConcurrent)},
	}
}

// ListFields returns every setting.
func (p *Policy) ListFields() []Field {
	return append(p.listExitFields(), []Field{
		{"request_timeout", "20s", durationLimit.bindField(&p.RequestTimeout)},
		{"connect_timeout", "12s", positiveDuration.bindField(&p.ConnectTimeout)},
		{"idle_timeout", "10m", durationLimit.bindField(&p.IdleTimeout)},

		{"max_session_requests", "1", countLimit.bindField(&p.MaxSessionRequests)},
		{"max_session_age", "300s", durationLimit.bindField(&p.MaxSessionAge)},
		{"max_session_bytes", "50MB", sizeLimit.bindField(&p.MaxSessionBytes)},
		{"sticky_by_host", "off", flag.bindField(&p.StickyByHost)},

		{"failure_threshold", "2", countLimit.bindField(&p.FailureThreshold)},
		{"retry_budget", "1", count.withKeyword(Unlimited, "unlimited").bindField(&p.RetryBudget)},
		{"retry_methods", "GET HEAD OPTIONS", methods.bindField(&p.RetryMethods)},
		{"retry_backoff", "off", flag.bindField(&p.RetryBackoff)},
		{"rotate_on", "403 429 502 503 504", failureStatuses.bindField(&p.RotateOn)},
		{"infer_blocks", "on", flag.bindField(&p.InferBlocks)},
		{"block_probe", DefaultBlockProbe, probePath.bindField(&p.BlockProbe)},
		{"cooldown", "30s", duration.bindField(&p.Cooldown)},
		{"quarantine", "300s", duration.bindField(&p.Quarantine)},
		{"max_quarantine", "15m", duration.withKeyword(Forever, "unlimited").bindField(&p.MaxQuarantine)},
		{"fallback", "on", flag.bindField(&p.Fallback)},
		{"ban_scope", "pair", newEnumCodec(BanPair, BanExit).bindField(&p.BanScope)},

		{"alpha", "0.15", positiveShare.bindField(&p.Alpha)},
		{"prior", "0.85", share.bindField(&p.Prior)},
		{"min_trials", "8", count.bindField(&p.MinTrials)},
		{"min_score", "0.70", share.bindField(&p.MinScore)},
		{"explore", "0.05", share.bindField(&p.Explore)},
		{"backoff", "250ms 30s", compoundValue{{"base", positiveDuration.bindField(&p.Backoff.Base)}, {"cap", positiveDuration.bindField(&p.Backoff.Cap)}}},
		{"isolate_range", "30% 60s", compoundValue{
			{"share", share.withAlias(1, "off").bindField(&p.IsolateRange.Share)}, {"window", positiveDuration.bindField(&p.IsolateRange.Window)},
		}},
		{"rate", "learned", rateLimit.bindField(&p.Rate)},
		{"exit_rate", "learned", rateLimit.bindField(&p.ExitRate)},
		{"exit_quota", "learned", quotas.bindField(&p.ExitQuota)},
		{"exit_concurrent", "learned", countLimit.withKeyword(Learned, "learned").withAlias(Unlimited, "off").bindField(&p.ExitConcurrent)},
		{"origin_concurrent", "unlimited", countLimit.bindField(&p.OriginConcurrent)},

		{"affinity", "evidence", newEnumCodec(ByEvidence, ByTimer, ByOperator).bindField(&p.Affinity)},
		{"max_soft_blocks", "2", countLimit.bindField(&p.MaxSoftBlocks)},
		{"min_hold", "5m", duration.bindField(&p.MinHold)},
		{"max_hold", "2h", durationLimit.bindField(&p.MaxHold)},
		{"session_idle", "24h", durationLimit.bindField(&p.SessionIdle)},
		{"exclusive_pins", "off", flag.bindField(&p.ExclusivePins)},
		{"pin_grace", "0", duration.bindField(&p.PinGrace)},
	}...)
}

// ListNames lists the names of the settings.
func ListNames() (names []string) {
	for _, f := range new(Policy).ListFields() {
		names = append(names, f.Name)
	}
	return names
}

// LookupField finds a setting by name.
func LookupField(name string) (Field, error) { return new(Policy).findField(name) }

func (p *Policy) findField(name string) (Field, error) {
	for _, f := range p.ListFields() {
		if f.Name == name {
			return f, nil
		}
	}
	return Field{}, suggest.NewUnknownNameError("policy setting", name, ListNames())
}

// Error is an invalid value of one setting.
type Error struct {
	Field string
	Err   error
}

func (e *Error) Error() string { return e.Field + ": " + e.Err.Error() }

var getDefaults = sync.OnceValue(func() (p Policy) {
	for _, f := range p.ListFields() {
		raw, err := f.FromWords(strings.Fields(f.Default))
		if err != nil || f.set(raw) != nil {
			panic("invalid default of " + f.Name)
		}
	}
	return p
})

// Default returns the balanced policy.
func Default() *Policy {
	p := getDefaults()
	p.RetryMethods = slices.Clone(p.RetryMethods)
	return &p
}

// MarshalJSON writes every setting as the config accepts it, with any credentials in probe_url masked.
func (p Policy) MarshalJSON() ([]byte, error) {
	p.ProbeURL = maskURL(p.ProbeURL)
	var members []string
	for _, f := range p.ListFields() {
		members = append(members, fmt.Sprintf("%q:%s", f.Name, toJSON(f.get())))
	}
	return []byte("{" + strings.Join(members, ",") + "}"), nil
}

// FindExitDifference returns the name of the first setting of exits on which a and b differ, or "".
func FindExitDifference(a, b *Policy) string {
	for i, f := range a.listExitFields() {
		if !reflect.DeepEqual(f.get(), b.listExitFields()[i].get()) {
			return f.Name
		}
	}
	return ""
}
