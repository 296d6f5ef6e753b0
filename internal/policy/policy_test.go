package policy

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

// parseOverrides turns Caddyfile lines, separated by semicolons, into overrides.
func parseOverrides(lines string) (Overrides, error) {
	o := Overrides{}
	for line := range strings.SplitSeq(lines, ";") {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		f, err := LookupField(words[0])
		if err != nil {
			return nil, err
		}
		if o[f.Name], err = f.FromWords(words[1:]); err != nil {
			return nil, &Error{f.Name, err}
		}
	}
	return o, nil
}

func parsePolicyLines(lines string) (*Policy, error) {
	o, err := parseOverrides(lines)
	if err != nil {
		return nil, err
	}
	return Default().WithOverrides(o)
}

func parsePolicyJSON(text string) (*Policy, error) {
	var o Overrides
	if err := json.Unmarshal([]byte(text), &o); err != nil {
		return nil, err
	}
	return Default().WithOverrides(o)
}

// haveEqualSettings leaves aside whether max_quarantine was written, as a printed policy has every setting.
func haveEqualSettings(a, b *Policy) bool {
	other := *b
	other.capsBans = a.capsBans
	return reflect.DeepEqual(a, &other)
}

func TestDefaultsAreTheDocumentedOnes(t *testing.T) {
	expected := &Policy{
		ExpectedStatus: StatusesOf(200), HealthInterval: 30 * time.Second, MaxConcurrent: 4,
		RequestTimeout: 20 * time.Second, ConnectTimeout: 12 * time.Second, IdleTimeout: 10 * time.Minute,
		MaxSessionRequests: 1, MaxSessionAge: 300 * time.Second, MaxSessionBytes: 50e6,
		FailureThreshold: 2, RetryBudget: 1, RetryMethods: []string{"GET", "HEAD", "OPTIONS"},
		RotateOn: StatusesOf(403, 429, 502, 503, 504), InferBlocks: true, BlockProbe: "/robots.txt",
		Cooldown: 30 * time.Second, Quarantine: 300 * time.Second, MaxQuarantine: 15 * time.Minute,
		Fallback: true, BanScope: BanPair,
		Alpha: 0.15, Prior: 0.85, MinTrials: 8, MinScore: 0.70, Explore: 0.05,
		Backoff:        Backoff{250 * time.Millisecond, 30 * time.Second},
		IsolateRange:   Isolation{0.30, time.Minute},
		ExitConcurrent: Learned, OriginConcurrent: Unlimited,
		Affinity: ByEvidence, MaxSoftBlocks: 2, MinHold: 5 * time.Minute, MaxHold: 2 * time.Hour, SessionIdle: 24 * time.Hour,
	}
	if actual := Default(); !reflect.DeepEqual(actual, expected) {
		t.Errorf("got %s\nwant %s", toJSON(actual), toJSON(expected))
	}
	settings := slices.DeleteFunc(reflect.VisibleFields(reflect.TypeFor[Policy]()), func(f reflect.StructField) bool { return !f.IsExported() })
	if actual, expected := len(ListNames()), len(settings); actual != expected {
		t.Errorf("%d settings are declared for %d fields of Policy", actual, expected)
	}
}

func TestEachSettingChangesItsOwnFieldInBothForms(t *testing.T) {
	cases := []struct {
		line, json string
		change     func(*Policy)
	}{
		{"startup_validation", `true`, func(p *Policy) { p.StartupValidation = true }},
		{"probe_url https://ip.example/?a=b", `"https://ip.example/?a=b"`, func(p *Policy) { p.ProbeURL = "https://ip.example/?a=b" }},
		{"expected_status 200, 204", `[200,204]`, func(p *Policy) { p.ExpectedStatus = StatusesOf(200, 204) }},
		{"health_interval 1.5d", `"36h"`, func(p *Policy) { p.HealthInterval = 36 * time.Hour }},
		{"max_concurrent unlimited", `"unlimited"`, func(p *Policy) { p.MaxConcurrent = Unlimited }},
		{"request_timeout 2s", `2000000000`, func(p *Policy) { p.RequestTimeout = 2 * time.Second }},
		{"connect_timeout 1m30s", `"90s"`, func(p *Policy) { p.ConnectTimeout = 90 * time.Second }},
		{"idle_timeout unlimited", `"unlimited"`, func(p *Policy) { p.IdleTimeout = Forever }},
		{"max_session_requests 1000000", `1e6`, func(p *Policy) { p.MaxSessionRequests = 1e6 }},
		{"max_session_age 10h", `"10h"`, func(p *Policy) { p.MaxSessionAge = 10 * time.Hour }},
		{"max_session_bytes 1 TiB", `1099511627776`, func(p *Policy) { p.MaxSessionBytes = 1 << 40 }},
		{"max_session_bytes 1234567", `"1234567B"`, func(p *Policy) { p.MaxSessionBytes = 1234567 }},
		{"sticky_by_host on", `"on"`, func(p *Policy) { p.StickyByHost = true }},
		{"failure_threshold 5", `5`, func(p *Policy) { p.FailureThreshold = 5 }},
		{"retry_budget 0", `0`, func(p *Policy) { p.RetryBudget = 0 }},
		{"retry_methods get PUT", `["GET","PUT"]`, func(p *Policy) { p.RetryMethods = []string{"GET", "PUT"} }},
		{"retry_methods none", `[]`, func(p *Policy) { p.RetryMethods = nil }},
		{"block_probe /item/1?a=b", `"/item/1?a=b"`, func(p *Policy) { p.BlockProbe = "/item/1?a=b" }},
		{"block_probe off", `"off"`, func(p *Policy) { p.BlockProbe = "" }},
		{"infer_blocks off", `false`, func(p *Policy) { p.InferBlocks = false }},
		{"retry_backoff", `true`, func(p *Policy) { p.RetryBackoff = true }},
		{"rotate_on 418 999", `[418,"999"]`, func(p *Policy) { p.RotateOn = StatusesOf(418, 999) }},
		{"rotate_on none", `[]`, func(p *Policy) { p.RotateOn = Statuses{} }},
		{"cooldown 0", `0`, func(p *Policy) { p.Cooldown = 0 }},
		{"quarantine 1m", `"1m"`, func(p *Policy) { p.Quarantine = time.Minute }},
		{"quarantine 1h", `"1h"`, func(p *Policy) { p.Quarantine, p.MaxQuarantine = time.Hour, time.Hour }},
		{"max_quarantine 1m", `"1m"`, func(p *Policy) { p.Quarantine, p.MaxQuarantine = time.Minute, time.Minute }},
		{"fallback off", `false`, func(p *Policy) { p.Fallback = false }},
		{"ban_scope exit", `"exit"`, func(p *Policy) { p.BanScope = BanExit }},
		{"alpha 1", `1`, func(p *Policy) { p.Alpha = 1 }},
		{"prior 50%", `0.5`, func(p *Policy) { p.Prior = 0.5 }},
		{"min_trials 0", `0`, func(p *Policy) { p.MinTrials = 0 }},
		{"min_score 0.2", `"20%"`, func(p *Policy) { p.MinScore = 0.2 }},
		{"explore 0", `0`, func(p *Policy) { p.Explore = 0 }},
		{"backoff 1s 2s", `{"base":"1s","cap":"2s"}`, func(p *Policy) { p.Backoff = Backoff{time.Second, 2 * time.Second} }},
		{"backoff 1s", `{"base":"1s"}`, func(p *Policy) { p.Backoff.Base = time.Second }},
		{"isolate_range 50% 2m", `{"share":0.5,"window":"2m"}`, func(p *Policy) { p.IsolateRange = Isolation{0.5, 2 * time.Minute} }},
		{"isolate_range off", `{"share":1}`, func(p *Policy) { p.IsolateRange.Share = 1 }},
		{"rate 300/min", `5`, func(p *Policy) { p.Rate = 5 }},
		{"exit_rate 1/10s", `"6/m"`, func(p *Policy) { p.ExitRate = 0.1 }},
		{"exit_quota 150/10m, 15/20s", `["15/20s","150/600s"]`, func(p *Policy) { p.ExitQuota.Set = []Quota{{15, 20 * time.Second}, {150, 10 * time.Minute}} }},
		{"exit_quota 60/h", `"60/1h"`, func(p *Policy) { p.ExitQuota.Set = []Quota{{60, time.Hour}} }},
		{"exit_quota off", `false`, func(p *Policy) { p.ExitQuota.Off = true }},
		{"exit_concurrent 2", `2`, func(p *Policy) { p.ExitConcurrent = 2 }},
		{"exit_concurrent off", `"unlimited"`, func(p *Policy) { p.ExitConcurrent = Unlimited }},
		{"origin_concurrent 8", `8`, func(p *Policy) { p.OriginConcurrent = 8 }},
		{"affinity timer", `"timer"`, func(p *Policy) { p.Affinity = ByTimer }},
		{"max_soft_blocks 3", `3`, func(p *Policy) { p.MaxSoftBlocks = 3 }},
		{"min_hold 0s", `"0s"`, func(p *Policy) { p.MinHold = 0 }},
		{"max_hold unlimited", `"unlimited"`, func(p *Policy) { p.MaxHold = Forever }},
		{"exclusive_pins", `true`, func(p *Policy) { p.ExclusivePins = true }},
		{"pin_grace 2m", `"2m"`, func(p *Policy) { p.PinGrace = 2 * time.Minute }},
		{"session_idle 7d", `"7d"`, func(p *Policy) { p.SessionIdle = 168 * time.Hour }},
	}
	covered := map[string]bool{}
	for _, c := range cases {
		name := strings.Fields(c.line)[0]
		covered[name] = true
		expected := Default()
		c.change(expected)
		check := func(form string, actual *Policy, err error) {
			if err != nil || !haveEqualSettings(actual, expected) {
				t.Errorf("%s, as %s: got %s, %v", c.line, form, toJSON(actual), err)
			}
		}
		actual, err := parsePolicyLines(c.line)
		check("a line", actual, err)
		actual, err = parsePolicyJSON(`{"` + name + `":` + c.json + `}`)
		check("JSON", actual, err)
		actual, err = parsePolicyJSON(string(toJSON(expected)))
		check("printed and read back", actual, err)
	}
	for _, name := range ListNames() {
		if !covered[name] {
			t.Errorf("no case for %s", name)
		}
	}
}

func TestInvalidValuesAreRejectedByName(t *testing.T) {
	for lines, expected := range map[string]string{
		"retry_budgte 1":                   `did you mean "retry_budget"`,
		"retry_budget -1":                  "retry_budget",
		"retry_budget":                     "takes one value",
		"max_concurrent 0":                 "from 1",
		"cooldown 30":                      "with its unit",
		"cooldown -1s":                     "cooldown",
		"request_timeout 0":                "request_timeout",
		"max_session_bytes 2TiB":           "1TiB",
		"max_session_bytes 1,5GB":          "max_session_bytes",
		"alpha 0":                          "above 0",
		"explore NaN":                      "explore",
		"min_score 70":                     "from 0 to 1",
		"rotate_on 40":                     `"40"`,
		"rotate_on 2xx":                    "every success",
		"expected_status none":             "expected_status",
		"retry_methods 3":                  "not an HTTP method",
		"rate 0/s":                         "above 0",
		"rate 5/0s":                        "above 0",
		"rate 5/fortnight":                 "rate",
		"ban_scope exits":                  `did you mean "exit"`,
		"fallback spare":                   "on or off",
		"probe_url ftp://u:hunter2@host":   "http://",
		"backoff 1m 1s":                    "above the cap",
		"backoff 1s 2s 3s":                 "backoff",
		"quarantine 1h; max_quarantine 1m": "1h is above max_quarantine 1m",
		"min_hold 2h; max_hold 1h":         "2h is above max_hold 1h",
	} {
		if _, err := parsePolicyLines(lines); err == nil || !strings.Contains(err.Error(), expected) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, expected %q", lines, err, expected)
		}
	}
	for text, expected := range map[string]string{
		`{"cooldown":30}`:           "with its unit",
		`{"retry_budget":1.5}`:      "whole number",
		`{"retry_budget":{}}`:       "not an object",
		`{"sticky_by_host":""}`:     "on or off",
		`{"backoff":["1s","2s"]}`:   `"base" and "cap"`,
		`{"backoff":{"bsae":"1s"}}`: `did you mean "base"`,
		`{"coldown":null}`:          `did you mean "cooldown"`,
	} {
		if _, err := parsePolicyJSON(text); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%s: got %v, expected %q", text, err, expected)
		}
	}
}

func newTestCatalog(t *testing.T, named map[string]string) *Catalog {
	t.Helper()
	c := NewCatalog()
	for name, lines := range named {
		if err := c.DefinePolicy(name, must(parseOverrides(lines))); err != nil {
			t.Fatal(err)
		}
	}
	return c
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestBuiltInPoliciesExistAndCanBeAdjusted(t *testing.T) {
	c := newTestCatalog(t, map[string]string{"cautious": "retry_budget 2"})
	for name, lines := range map[string]string{
		"":                         "",
		"rotation-policy-balanced": "",
		"one-strike":               "failure_threshold 1; quarantine 5m; max_quarantine 5m; rotate_on 403 429 5xx; retry_budget unlimited",
		"cautious":                 "failure_threshold 1; quarantine 15m; ban_scope exit; rotate_on 403 429 503; retry_budget 2; retry_backoff",
	} {
		if actual := must(c.Get(name)); !reflect.DeepEqual(actual, must(parsePolicyLines(lines))) {
			t.Errorf("%q is %s", name, toJSON(actual))
		}
	}
	if p := must(c.Get("one-strike")); !p.RotateOn.Has(599) || p.RotateOn.Has(404) {
		t.Error("5xx is not the statuses from 500 to 599")
	}
}

func TestOriginsInheritAndKeepTheHandlersExitSettings(t *testing.T) {
	c := newTestCatalog(t, map[string]string{"narrow": "max_concurrent 1"})
	handler := must(c.ForHandler(Choice{"cautious", must(parseOverrides("max_concurrent 9"))}))
	if p := must(c.ForOrigin(handler, Choice{Overrides: must(parseOverrides("rate 2/s"))})); p.Rate != 2 || p.BanScope != BanExit || handler.Rate != 0 {
		t.Errorf("overrides alone gave %s", toJSON(p))
	}
	if p := must(c.ForOrigin(handler, Choice{Name: "balanced"})); p.BanScope != BanPair || p.MaxConcurrent != 9 {
		t.Errorf("a name gave %s", toJSON(p))
	}
	for _, choice := range []Choice{{Name: "narrow"}, {Overrides: must(parseOverrides("max_concurrent 1"))}} {
		if _, err := c.ForOrigin(handler, choice); err == nil || !strings.Contains(err.Error(), "max_concurrent: belongs to exits") {
			t.Errorf("%s: got %v", toJSON(choice), err)
		}
	}
}

func TestPrintedPolicyHoldsNoCredentials(t *testing.T) {
	text := string(toJSON(must(parsePolicyLines("probe_url https://ann:hunter2@ip.example/?format=json&token=hunter3"))))
	if strings.Contains(text, "hunter") || !strings.Contains(text, "ip.example/?format=json") {
		t.Error(text)
	}
}

func FuzzAcceptedLinesSurviveJSON(f *testing.F) {
	for _, field := range Default().ListFields() {
		f.Add(field.Name + " " + field.Default)
	}
	f.Add("rate 7/13s; max_session_bytes 1.05kB; cooldown .5d")
	f.Fuzz(func(t *testing.T, lines string) {
		p, err := parsePolicyLines(lines)
		if err != nil || p.ProbeURL != "" {
			return
		}
		if back, err := parsePolicyJSON(string(toJSON(p))); err != nil || !haveEqualSettings(back, p) {
			t.Errorf("%s came back as %s, %v", toJSON(p), toJSON(back), err)
		}
	})
}
