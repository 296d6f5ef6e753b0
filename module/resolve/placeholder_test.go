package resolve

import (
	"net/url"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/config"
)

func FuzzPasswordFromTheEnvironmentArrivesUnchanged(f *testing.F) {
	for _, password := range []string{"plain", "p@ss:w/rd#?", "100%40", ` a b"\ `, "{env.X}{", "пароль", "exitvanebyte41", "a@host.example:80"} {
		f.Add(password)
	}
	f.Fuzz(func(t *testing.T, password string) {
		if password == "" || len(password) > 200 || strings.Contains(password, "\x00") || gatewayPlaceholder.MatchString(password) {
			t.Skip()
		}
		t.Setenv("PASS", password)
		t.Setenv("HOST", "gate.example")
		t.Setenv("PORT", "7000")
		var r resolver
		for _, line := range []string{
			"http://ann:{env.PASS}@gate.example:7000", "ann:{env.PASS}@{env.HOST}:{env.PORT}", "{env.HOST}:7000:ann:{env.PASS}",
		} {
			var pool Pool
			r.addExit(&pool, config.Exit{URL: line})
			if exits := pool.Lists.Inline; r.err != nil || len(exits) != 1 || exits[0].User != "ann" || exits[0].Password != password || exits[0].Addr() != "gate.example:7000" {
				t.Errorf("%s gave %v, %v", line, exits, r.err)
			}
		}
		gateway := r.resolveGateway(config.Gateway{URL: "http://ann-{COUNTRY}-{id}:{env.PASS}@gate.example:7000"})
		if generated := gateway.GenerateExit(12345678, "de"); r.err != nil || generated.User != "ann-DE-12345678" || generated.Password != password {
			t.Errorf("the gateway gave %q, %q, %v", generated.User, generated.Password, r.err)
		}
		text := r.expandURL("valkey://ann:{env.PASS}@cache.example/0")
		if u, err := url.Parse(text); err != nil || u.User.String() != url.UserPassword("ann", password).String() {
			t.Errorf("the URL became %s", text)
		}
	})
}

func TestPlaceholderMayHoldMoreThanAPassword(t *testing.T) {
	t.Setenv("LINE", "socks5://ann-{id}:p%40ss@gate.example:7000")
	t.Setenv("LOGIN", "ann-{id}:p@ss")
	t.Setenv("USER", "ann-{id}")
	t.Setenv("PASS", "p@ss")
	for _, line := range []string{"{env.LINE}", "socks5://{env.LOGIN}@gate.example:7000", "{env.USER}:{env.PASS}@gate.example:7000"} {
		var r resolver
		if actual := r.resolveGateway(config.Gateway{URL: line}).Template; r.err != nil || actual.User != "ann-{id}" || actual.Password != "p@ss" {
			t.Errorf("%s gave %q, %q, %v", line, actual.User, actual.Password, r.err)
		}
	}
}
