package resolve

import (
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/config"
)

// resolveTestHandler resolves a handler that has one exit and the given JSON members.
func resolveTestHandler(t *testing.T, members string) (Handler, error) {
	t.Helper()
	var c config.Handler
	if err := config.Decode([]byte(`{"exit": "192.0.2.1:80", `+members+`}`), &c); err != nil {
		t.Fatal(err)
	}
	app, _ := NewApp(new(config.App))
	return app.AddHandler(&c, "the handler", "default")
}

func TestInvalidJSONSettingIsReportedWithItsLocation(t *testing.T) {
	t.Setenv("EXITVANE_TEST_UNSET", "")
	for members, expected := range map[string]string{
		`"policy": {"probe_url": "https://ip.example/?key=${KEY}"}`:                           "policy: probe_url: the variable KEY",
		`"basic_auth": {"user": "ann", "password": "{$PW}"}`:                                  "basic_auth number 1: the variable PW",
		`"gateway": ["u-{id}:p@g.example:1", "u-{id}:{env.EXITVANE_TEST_UNSET}@g.example:1"]`: "gateway number 2: {env.EXITVANE_TEST_UNSET} is empty",
		`"origins": {"hosts": "a.test", "policy": {"alpha": 7}}`:                              `origin a.test: policy: alpha: "7"`,
		`"origins": {"hosts": "a.test", "assets": {"pool": {"nowhere": "font"}}}`:             "origin a.test: assets nowhere: unknown pool",
		`"fallback": "default"`: "fallback: unknown pool",
	} {
		if _, err := resolveTestHandler(t, members); err == nil || !strings.HasPrefix(err.Error(), expected) {
			t.Errorf("%s: error is %v, expected %q", members, err, expected)
		}
	}
}

func TestShellVariableIsKeptInABlockRule(t *testing.T) {
	h, err := resolveTestHandler(t, `"block_if": {"body": "${name}"}`)
	if err != nil || h.Proxy.Blocks.BlockIf[0].Body != "${name}" {
		t.Errorf("the rules are %+v, %v", h.Proxy.Blocks, err)
	}
}

func TestPolicyPlaceholdersAreParsedAfterExpansion(t *testing.T) {
	t.Setenv("N", "7")
	h, err := resolveTestHandler(t, `"policy": {"retry_budget": "{env.N}", "backoff": {"base": "{env.N}s"}}`)
	if p := h.Proxy.Policy; err != nil || p.RetryBudget != 7 || p.Backoff.Base.Seconds() != 7 {
		t.Errorf("the policy is %+v, %v", p, err)
	}
}

func TestOriginBlockOverridesTheHandlersInspect(t *testing.T) {
	h, err := resolveTestHandler(t, `"inspect": ["*.example"], "origins": [
		{"hosts": "*.bank.example", "inspect": false}, {"hosts": "www.bank.example"}, {"hosts": "Shop.test", "inspect": true}]`)
	if err != nil {
		t.Fatal(err)
	}
	for host, expected := range map[string]bool{
		"a.b.example": true, "example": false, "login.bank.example": false, "www.bank.example": true, "shop.test": true, "other.test": false,
	} {
		if actual := h.Proxy.Inspects(host); actual != expected {
			t.Errorf("%s: inspected is %v", host, actual)
		}
	}
}
