package integration_test

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/exitvane/exitvane/integration/harness"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// runProgram runs a client program that trusts the sites and knows the proxy and ann's
// login, and returns the lines of its output. Leading NAME=value words go
// into its environment, as in a shell.
func (s *fixture) runProgram(words ...string) []string {
	s.Helper()
	// The user's own proxy settings would send the test's traffic elsewhere.
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return strings.HasSuffix(strings.ToLower(name), "_proxy")
	})
	env = append(env, "EXITVANE="+s.proxy, "EXITVANE_AUTH=ann:ann-pass", "PYTHONDONTWRITEBYTECODE=1",
		"CURL_CA_BUNDLE="+s.caFile, "REQUESTS_CA_BUNDLE="+s.caFile, "SSL_CERT_FILE="+s.caFile)
	for ; strings.Contains(words[0], "="); words = words[1:] {
		env = append(env, words[0])
	}
	ctx, cancel := context.WithTimeout(s.Context(), 5*harness.Timeout)
	defer cancel()
	var stderr bytes.Buffer
	program := exec.CommandContext(ctx, words[0], words[1:]...)
	program.Env, program.Stderr, program.WaitDelay = env, &stderr, time.Second
	out, err := program.Output()
	if err != nil {
		s.Fatalf("%.200s: %v\n%s\n%s", strings.Join(words, " "), err, out, &stderr)
	}
	if stderr.Len() > 0 {
		s.Logf("%s said:\n%.4000s", filepath.Base(words[0]), &stderr)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

func getExamplePath(name string) string { return filepath.Join("..", "examples", name) }

// findPython finds an interpreter that has a module. The one on PATH is often not the one with the system's packages.
func (s *fixture) findPython(module string) string {
	s.Helper()
	const find = "import importlib.util, sys; sys.exit(not importlib.util.find_spec(sys.argv[1]))"
	for _, python := range []string{"python3", "/usr/bin/python3", "python"} {
		if exec.Command(python, "-c", find, module).Run() == nil {
			return python
		}
	}
	need.SkipOrFail(s, "Python with "+module)
	return ""
}

// runSpider runs one of the example spiders on a URL.
func (s *fixture) runSpider(env []string, name, url string, options ...string) []string {
	s.Helper()
	return s.runProgram(slices.Concat(env, []string{
		"PYTHONWARNINGS=ignore", "PYTHONPATH=" + getExamplePath("scrapy"), s.findPython("scrapy"), "-m", "scrapy", "runspider", getExamplePath("scrapy/" + name),
		"-a", "url=" + url, "-L", "WARNING", "-s", "TELNETCONSOLE_ENABLED=False",
	}, options)...)
}

// runPlaywright runs one of the example scripts.
func (s *fixture) runPlaywright(name string, urls ...string) []string {
	s.Helper()
	return s.runProgram(append([]string{"CHROMIUM=" + s.writeChromiumWrapper(), need.FindProgram(s, "node"), getExamplePath("playwright/" + name)}, urls...)...)
}

// writeChromiumWrapper returns the path of a Chromium for Playwright that accepts any
// certificate and can resolve no name, so that it reaches only what the proxy gives it.
func (s *fixture) writeChromiumWrapper() string {
	s.Helper()
	chromium := need.FindProgram(s, "chromium", "chromium-browser")
	if _, err := os.Stat("../node_modules/playwright-core"); err != nil {
		need.SkipOrFail(s, "playwright-core (npm ci)")
	}
	wrapper := filepath.Join(s.TempDir(), "chromium")
	s.expectNoError(os.WriteFile(wrapper, fmt.Appendf(nil, `#!/bin/sh
exec %q "$@" --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-component-update \
	--disable-sync --ignore-certificate-errors '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1'
`, chromium), 0o700))
	return wrapper
}
