package released_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/maxmind/mmdbwriter/mmdbtype"
	"github.com/tidwall/gjson"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/source/geoip/geoiptest"
)

func TestReleasedConfigsMeanTheSame(t *testing.T) {
	forEachRelease(t, func(t *testing.T) {
		c := harness.New(t)
		c.Env = append(c.Env, "TOKEN=t", "PASS=p", "ANN=a", "PROBE=https://ip.example/")
		c.WriteFile("proxies.txt", "203.0.113.1:8080\n")
		c.WriteFile("agents.txt", "Mozilla/5.0\n")
		c.WriteFile("secret", "s")
		c.WriteFile("roots.pem", string(mocknettest.New(t).CAPEM()))
		expectNoError(t, os.Rename(geoiptest.WriteFile(t, map[string]mmdbtype.Map{"203.0.113.0/24": geoiptest.MaxMind("DE", 64500)}), filepath.Join(c.Dir, "geo.mmdb")))

		caddyfile := string(readTestdata(t, "everything.caddyfile"))
		adapted := c.Run("adapt", "--pretty", "--config", c.WriteFile("Caddyfile", caddyfile))
		if *recording {
			record(t, "everything.json", []byte(adapted.Stdout))
		}
		var actual, expected any
		expectNoError(t, errors.Join(json.Unmarshal([]byte(adapted.Stdout), &actual), json.Unmarshal(readTestdata(t, "everything.json"), &expected)))
		if !reflect.DeepEqual(actual, expected) {
			t.Errorf("the Caddyfile gives other JSON than everything.json:\n%s%s", adapted.Stdout, adapted.Stderr)
		}
		// Validation fetches no URL and reaches no exit or store.
		for _, name := range []string{"everything.caddyfile", "everything.json", "shorthand.json"} {
			if out := c.Validate(string(readTestdata(t, name))); out.Status != 0 {
				t.Errorf("%s is refused: %s", name, out.Stderr)
			}
		}
	})
}

func TestReleasedSettingsKeepTheirValuesAndDefaults(t *testing.T) {
	forEachRelease(t, func(t *testing.T) {
		policy := regexp.MustCompile(`(?s)policy everything \{.*?\}`).Find(readTestdata(t, "everything.caddyfile"))
		c := harness.Start(t, harness.FormatSite(string(policy)+"\nstate off", "exit "+mocknettest.New(t).StartExit(mocknet.ExitConfig{}).URL()))
		f := facts{}
		for _, name := range []string{"everything", "balanced", "rotation-policy-balanced", "one-strike", "cautious"} {
			forEachLeaf(gjson.Parse(c.CallAdmin(http.MethodGet, "/exitvane/policies/"+name, "").Body), "", func(path string, leaf gjson.Result) {
				if !strings.HasPrefix(path, "used_by") {
					f.addFact("%s: %s = %s", name, path, leaf.Raw)
				}
			})
		}
		f.mustInclude(t, "settings.txt")
	})
}

var helpFlag = regexp.MustCompile(`(?m)^ +(-\w, )?(--[\w-]+)( \w+)?  .*?(\(default [^\s)]+\))?$`)

func TestReleasedCommandsKeepTheirFlags(t *testing.T) {
	forEachRelease(t, func(t *testing.T) {
		c, f := harness.New(t), facts{}
		c.Env = append(c.Env, "CADDY_ADMIN=") // The default of --admin shows it.
		for _, command := range []string{"serve", "check", "demo", "status", "matrix", "explain", "ca", "limits", "requests"} {
			for _, m := range helpFlag.FindAllStringSubmatch(c.Run("exitvane", command, "--help").Stdout, -1) {
				f.addFact("%s %s%s =%s %s", command, m[1], m[2], m[3], m[4])
			}
		}
		f.mustInclude(t, "flags.txt")
	})
}
