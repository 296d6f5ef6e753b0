// Package need lets a test depend on a program that a fresh machine lacks.
package need

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// FindProgram returns the path of the first of the named programs that is
// installed, or skips or fails the test as Missing does.
func FindProgram(t testing.TB, names ...string) string {
	t.Helper()
	for _, name := range names {
		// Debian puts servers in /usr/sbin, which is not on a user's PATH.
		for _, candidate := range []string{name, filepath.Join("/usr/sbin", name)} {
			if path, err := exec.LookPath(candidate); err == nil {
				return path
			}
		}
	}
	SkipOrFail(t, names[0])
	return ""
}

// SkipOrFail skips the test because a dependency is missing, or fails it where
// EXITVANE_NO_SKIP is set, as it is in CI.
func SkipOrFail(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("EXITVANE_NO_SKIP") != "" {
		t.Fatalf("%s is not installed, and EXITVANE_NO_SKIP is set", what)
	}
	t.Skipf("%s is not installed", what)
}
