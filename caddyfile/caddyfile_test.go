package caddyfile_test

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/exitvane/exitvane/caddyfile"
	"github.com/exitvane/exitvane/internal/policy"
)

var update = flag.Bool("update", false, "rewrite the golden files")

func adaptCaddyfile(text string) ([]byte, error) {
	config, _, err := caddyconfig.GetAdapter("caddyfile").Adapt([]byte(text), map[string]any{"filename": "Caddyfile"})
	return config, err
}

func readTextFile(t testing.TB, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(string(content), "\r\n", "\n")
}

func listExamplePaths(t testing.TB) []string {
	paths, _ := filepath.Glob("testdata/*.caddyfile")
	if len(paths) == 0 {
		t.Fatal("testdata has no Caddyfile")
	}
	return paths
}

func TestCaddyfilesAdaptToTheirGoldenJSON(t *testing.T) {
	for _, path := range listExamplePaths(t) {
		config, err := adaptCaddyfile(readTextFile(t, path))
		if err != nil {
			t.Fatalf("%s: %v", path, err)
		}
		var actual bytes.Buffer
		if err := json.Indent(&actual, append(config, '\n'), "", "\t"); err != nil {
			t.Fatal(err)
		}
		golden := strings.TrimSuffix(path, "caddyfile") + "json"
		if *update {
			if err := os.WriteFile(golden, actual.Bytes(), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if actual.String() != readTextFile(t, golden) {
			t.Errorf("%s differs from %s; if that is meant, run with -update:\n%s", path, golden, &actual)
		}
	}
}

// In these cases a semicolon ends a line, and ! marks the line to be reported.
func TestMistakesAreRejectedWithTheirLineAndRemedy(t *testing.T) {
	const pool = "pool main {; exits a.txt; }; "
	for _, c := range []struct{ global, handler, expected string }{
		{"", "!exist a.txt", `did you mean "exit`},
		{"", "!exit local://ann:hunter2@203.0.113.7:80", "no name, port or login"},
		{"", "!exit local://203.0.113.7 {; identities 5; }", "to a prefix such as"},
		{"", "!exit http://203.0.113.7:80 {; lifetime 5m; }", "belong to a gateway"},
		{"", "!gateway local://2001:db8::/64", `after "exit"`},
		{pool, "cache {; !max_size 2; }", "such as 2GB"},
		{pool, "cache {; !store statc; }", `did you mean "static"`},
		{pool, "!assets deny images", "expected image, font"},
		{pool, "!assets pool image", "assets pool NAME TYPE…"},
		{pool, "origin a.test {; !assets pool mian image; }", `did you mean "main"`},
		{pool, "assets deny image; !assets pool main image", "two different rules"},
		{"", "exits a.txt {; !price cheap; }", "such as 4.50/GB"},
		{"", "!exits local://", `did you mean "exit"`},
		{pool, "origin a.test {; !pool mian; }", `did you mean "main"`},
		{pool + "pool paid {; exits b.txt; }", "pool main; basic_auth ann hunter2 {; !pool paid; }", "add it to the handler's `pool` line"},
		{pool, "basic_auth ann hunter2 {; !rate fast; }", "such as 5/s"},
		{pool, "basic_auth ann hunter2 {; !budget 10GB/year; }", "month"},
		{"", "!exit proxies.txt", `did you mean "exits"`},
		{"", "!exit ./lists/may", `did you mean "exits"`},
		{"", "!exit https://vendor.example/list?token=hunter2", `did you mean "exits"`},
		{"", "!exits http://ann:hunter2@203.0.113.7:8080", `did you mean "exit"`},
		{"", "!exits 203.0.113.7:8080:ann:hunter2", `did you mean "exit"`},
		{"", "!exits socks5://ann:hunter2@gate.example:1080", `did you mean "exit"`},
		{"", "!exit http://ann-{id}:hunter2@gate.example:7000", `did you mean "gateway"`},
		{"", "!http://ann:hunter2@203.0.113.7:8080", "expected one of"},
		{"", "!exit http://ann:hunter2@203.0.113.7:80a", "port"},
		{"", "!exit http://ann:hunter2 two@203.0.113.7:80", "exit URL"},
		{"", "!exits", "exits FILE|URL"},
		{"", "!exits ftp://ann:hunter2@vendor.example/list", "https://"},
		{"", "exits a.txt {; !refesh 1m; }", `did you mean "refresh"`},
		{"", "exits a.txt {; !refresh 0s; }", "above 0"},
		{"", "exits a.txt {; !scheme sock5; }", "socks5"},
		{"", "!exits a.txt {; header A hunter2; }", "not to a file"},
		{"", "exit h.example:1 {; !country zz9; }", "country"},
		{"", "gateway u-{id}:hunter2@g.example:1 {; !identities 0; }", "from 1"},
		{"", "!gateway http://u:hunter2@g.example:1", "{id}"},
		{pool, "!basic_auth ann ${PW}", "{env.PW}"},
		{pool, "!basic_auth ann x${PW:-hunter2}", "{env.PW}"},
		{pool, "!basic_auth ann $PW", "{env.NAME}"},
		{"", "!exit http://ann:${PW}@203.0.113.7:80", "{env.PW}"},
		{"", `exits https://vendor.example/list {; !header Authorization "Bearer ${TOKEN}"; }`, "{env.TOKEN}"},
		{pool, "acl {; !deny 203.0.113.1-9; }", "a range such as"},
		{"", "exits a.txt {; !via local://; }", "expected one proxy"},
		{"", "exits a.txt {; !via http://ann:hunter2@front.example:80a; }", "port"},
		{"", "!exit local:// {; via front.example:3128; }", "takes no via"},
		{"", "exit h.example:1 {; !rotate_url ftp://h.example/hunter2; }", "rotate_url: expected"},
		{"", "!exit h.example:1-5 {; rotate_url http://h.example/hunter2; }", "one exit"},
		{"", "!exit h.example:1 {; rotate_interval 1m; }", "needs a rotate_url"},
		{pool + "!webhook chat.example/hunter2", "", "https://"},
		{pool + "webhook https://chat.example/hunter2 {; !level warm; }", "", `did you mean "warn"`},
		{pool, "!pool mian", `did you mean "main"`},
		{pool, "!policy cautios", `did you mean "cautious"`},
		{pool, "policy {; !retry_budgte 1; }", `did you mean "retry_budget"`},
		{pool, "policy {; !alpha 2; }", "up to 1"},
		{pool, "policy {; !quarantine 1h; max_quarantine 1m; }", "above max_quarantine"},
		{pool, "!retry_budget 2", "inside `policy"},
		{pool, "!retry_budgte 2", `"retry_budget"`},
		{pool, "!state off", "global options"},
		{pool, "origin a.example {; policy {; !max_concurrent 1; }; }", "belongs to exits"},
		{pool, "origin a.example {; !inspcet; }", `did you mean "inspect"`},
		{pool, "origin a.example; !origin A.example", "already"},
		{pool, "!origin https://a.example/", "origin"},
		{pool, "!block_if bdy x", `did you mean "body"`},
		{pool, "!block_unless body_regexp (?=x)", "expected RE2"},
		{pool, "!challenges off cloudflair", `did you mean "cloudflare"`},
		{pool, "!challenges cloudflare", "challenges off [VENDOR…]"},
		{pool, "!basic_auth ann hunter2 more", "USER PASSWORD"},
		{pool, `!basic_auth ann ""`, "password"},
		{pool, "basic_auth ann hunter2; !basic_auth ann hunter2", "twice"},
		{pool, "!basic_auth ann {evn.PASS}", "{env.NAME}"},
		{pool, "!allow_clients 10.0.0.0/33", "10.0.0.0/33"},
		{pool, "!ports 70000", "65535"},
		{pool, "acl {; !alow all; }", `did you mean "allow"`},
		{pool, "!require_session maybe", "on or off"},
		{pool, "exits b.txt; !fallback mian", `did you mean "main"`},
		{"!pool main {; }", "", "no exits"},
		{"!pool a/b {; exits a.txt; }", "", "letters"},
		{pool + "!pool main {; exits b.txt; }", "", "twice"},
		{"pool a {; exits a.txt; !fallback b; }; pool b {; exits b.txt; fallback a; }", "", "a -> b -> a"},
		{"pool a {; exits a.txt; fallback b; }; pool b {; exits b.txt; !fallback c; }", "", `unknown pool "c"`},
		{"pool a {; exits a.txt; !price cheap; }", "", "4.50/GB"},
		{"pool a {; exits a.txt; !budget 4GB/mnth; }", "", `did you mean "month"`},
		{"policy p {; !backoff 1m 1s; }", "", "above the cap"},
		{"!enviromnemt prod", "", `did you mean "environment"`},
		{"!state mysql://ann:hunter2@db.example", "", "valkey"},
		{"!basic_auth ann hunter2", "", "of a site"},
		// Among repeated directives the right one is found, and a placeholder defers only its own check.
		{"", "exit h.example:{env.PORT}; !exit h.example:80a; exit h.example:80", "port"},
		{"", "exit {env.LINE} {; scheme {env.SCHEME}; !country zz9; }", "country"},
		{pool, "acl {; !deny 203.0.113.1-9; deny {env.HOST}; }; acl {; deny all; }", "a range such as"},
		{pool, "policy {; !quarantine 1h; max_quarantine 1m; alpha {env.ALPHA}; }; policy {; prior 1; }", "above max_quarantine"},
		{pool, "allow_clients 10.0.0.0/8; !allow_clients {env.NET} 10.0.0.0/33; allow_clients ::1", "10.0.0.0/33"},
	} {
		text := strings.ReplaceAll(fmt.Sprintf("{;exitvane {;%s;};};:8080 {;exitvane {;%s;};}", c.global, c.handler), ";", "\n")
		before, _, _ := strings.Cut(text, "!")
		position := fmt.Sprintf("Caddyfile:%d", 1+strings.Count(before, "\n"))
		_, err := adaptCaddyfile(strings.Replace(text, "!", "", 1))
		if err == nil || !strings.Contains(err.Error(), c.expected) || !strings.HasSuffix(err.Error(), position) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s%s\n actual: %v\nwant: %s, at %s, without the password", c.global, c.handler, err, c.expected, position)
		}
	}
}

func TestHandlerRequiresAnUnambiguousPool(t *testing.T) {
	const one, two = "pool a {\nexits a.txt\n}\n", "pool b {\nexits b.txt\n}\n"
	for pools, expected := range map[string]string{"": "no exits", one: "", one + two: "choose with `pool NAME`"} {
		_, err := adaptCaddyfile("{\nexitvane {\n" + pools + "}\n}\n:8080 {\nexitvane\n}\n")
		if (err == nil) != (expected == "") || err != nil && !strings.Contains(err.Error(), expected) {
			t.Errorf("with %q: actual %v, expected %q", pools, err, expected)
		}
	}
}

func findCodeBlocks(text, language string) (blocks []string) {
	for _, match := range regexp.MustCompile("(?ms)^ *```(?i:"+language+")\n(.*?)^ *```").FindAllStringSubmatch(text, -1) {
		blocks = append(blocks, match[1])
	}
	return blocks
}

func TestEveryCaddyfileInTheDocsAdapts(t *testing.T) {
	pages, _ := filepath.Glob("../README.md")
	err := filepath.WalkDir("../docs", func(path string, _ fs.DirEntry, err error) error {
		if strings.HasSuffix(path, ".md") {
			pages = append(pages, path)
		}
		return err
	})
	found := 0
	for _, page := range pages {
		for _, text := range findCodeBlocks(readTextFile(t, page), "caddyfile") {
			found++
			if _, err := adaptCaddyfile(text); err != nil {
				t.Errorf("%s: %v\n%s", page, err, text)
			}
		}
	}
	if err != nil || found == 0 {
		t.Fatalf("found %d Caddyfiles: %v", found, err)
	}
}

func TestTheReferencesJSONIsValid(t *testing.T) {
	blocks := findCodeBlocks(readTextFile(t, "../docs/caddyfile.md"), "json")
	if len(blocks) == 0 {
		t.Fatal("the reference has no JSON")
	}
	for _, text := range blocks {
		var config caddy.Config
		if err := caddy.StrictUnmarshalJSON([]byte(text), &config); err != nil {
			t.Fatal(err)
		}
		if err := caddy.Validate(&config); err != nil {
			t.Error(err)
		}
	}
}

func TestTheReferenceGivesEveryPolicySettingWithItsDefault(t *testing.T) {
	page := readTextFile(t, "../docs/caddyfile.md")
	for _, f := range policy.Default().ListFields() {
		if row := fmt.Sprintf("| `%s` | `%s` |", f.Name, f.Default); !strings.Contains(page, row) {
			t.Errorf("docs/caddyfile.md lacks the row: %s", row)
		}
	}
}

func FuzzNoCaddyfilePanics(f *testing.F) {
	for _, path := range listExamplePaths(f) {
		f.Add(readTextFile(f, path))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "import") {
			t.Skip("it would read this machine's files")
		}
		if config, err := adaptCaddyfile(text); err == nil && !json.Valid(config) {
			t.Errorf("adapted to %s", config)
		}
	})
}
