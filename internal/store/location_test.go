package store

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/store/file"
)

func TestParseAcceptsCommonLocations(t *testing.T) {
	for value, expected := range map[string]Location{
		"off":                    {},
		"OFF":                    {},
		"./off":                  {directory: "off"},
		"/var/lib/exitvane/":     {directory: filepath.Clean("/var/lib/exitvane")},
		`C:\Users\me@work\state`: {directory: `C:\Users\me@work\state`},
		"redis-state":            {directory: "redis-state"},
	} {
		if got, err := ParseLocation(value); err != nil || got != expected {
			t.Errorf("ParseLocation(%q) = %v, %v; expected %v", value, got, err, expected)
		}
	}
}

func TestBadLocationIsRefusedWithItsCauseAndNoPassword(t *testing.T) {
	for value, cause := range map[string]string{
		" ":                             "empty",
		"postgres://me:hunter2@db":      `scheme "postgres"`,
		"valkey://:hunter2@":            "no host",
		"valkey://:hunter2@db:99999":    "port",
		"valkey://:hunter2@db:x":        "port",
		"valkey://:hunter2@db/main":     `database "main"`,
		"valkey://:hunter2@db/-1":       `database "-1"`,
		"valkey://me:12/hunter2@db":     "percent-encode",
		"valkey://me:12?hunter2@db":     "percent-encode",
		"valkey://me:hunter2#@db":       "percent-encode",
		"valkey://me:hunter2%@db":       "percent-encode",
		"valkey://db?password=hunter2":  `option "password" is unknown`,
		"valkey://db?ca=a.pem":          "valkeys://",
		"valkeys://db?cert=c.pem":       "go together",
		"valkeys://db?ca=":              "no file",
		"localhost:6379":                "valkey://",
		"me:hunter2@db":                 "valkey://",
		"redis:/:hunter2@db.example:80": "valkey://",
	} {
		_, err := ParseLocation(value)
		if err == nil || !strings.Contains(err.Error(), cause) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("ParseLocation(%q): %v; expected an error with %q and no password", value, err, cause)
		}
	}
}

func TestLocationPrintsWithoutCredentials(t *testing.T) {
	l, err := ParseLocation("valkeys://me:hunter2@db/2")
	if err != nil {
		t.Fatal(err)
	}
	for _, verb := range []string{"%s", "%v", "%+v", "%#v"} {
		if got := fmt.Sprintf(verb, l); got != "valkeys://db:6379/2" {
			t.Errorf("%s printed %s", verb, got)
		}
	}
}

func TestEnvironmentsGetDistinctFilesInsideTheDirectory(t *testing.T) {
	seen := map[string]bool{}
	for _, environment := range []string{"prod", "Prod", "%50rod", "../prod", `..\prod`, "a/b", "."} {
		path := file.JoinPath("state", environment)
		if filepath.Dir(path) != "state" || seen[strings.ToLower(path)] {
			t.Errorf("environment %q got %s", environment, path)
		}
		seen[strings.ToLower(path)] = true
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"off", "/var/lib/x", "valkey://u:p@h:1/2", "rediss://[::1]?ca=a", "h:1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		l, err := ParseLocation(value)
		if err == nil && l.directory == "" && strings.Contains(l.String(), "@") {
			t.Errorf("ParseLocation(%q) prints as %s", value, l)
		}
	})
}
