// Package harness runs Caddy with exitvane as a real process, for tests.
package harness

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"
)

// Timeout bounds every wait. It is long, as a loaded machine is no failure.
const Timeout = 30 * time.Second

var buildDir string

var build = sync.OnceValues(func() (path string, err error) {
	if path = os.Getenv("EXITVANE_BINARY"); path != "" {
		return filepath.Abs(path)
	}
	if buildDir, err = os.MkdirTemp("", "exitvane-binary-"); err != nil {
		return "", err
	}
	// Windows needs the suffix, and the others do not mind it.
	path = filepath.Join(buildDir, "caddy.exe")
	out, err := exec.Command("go", "build", "-ldflags=-s -w", "-o", path, "github.com/exitvane/exitvane/cmd/caddy").CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("building Caddy: %w\n%s", err, out)
	}
	return path, nil
})

// Main runs a package's tests and then removes the binary. Call it from TestMain.
func Main(m *testing.M) {
	m.Run()
	if buildDir != "" {
		os.RemoveAll(buildDir)
	}
}

// EnsureBinary is the path of $EXITVANE_BINARY, or else of cmd/caddy, built once.
func EnsureBinary(t testing.TB) string {
	t.Helper()
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

var portsGiven sync.Map

// FreePort finds a loopback port that is free, and never gives it out again.
// It lies below the range that systems use for outgoing connections, so that
// it is still free when a server binds it, or binds it again after a restart.
func FreePort(t testing.TB) int {
	t.Helper()
	for range 1000 {
		port := 12000 + rand.IntN(20000)
		if _, given := portsGiven.LoadOrStore(port, true); given {
			continue
		}
		if l, err := net.Listen("tcp", formatLoopback(port)); err == nil {
			l.Close()
			return port
		}
	}
	t.Fatal("found no free port")
	return 0
}

func formatLoopback(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }

// WaitUntil waits until a condition holds, and fails the test after Timeout.
func WaitUntil(t testing.TB, description string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out after %s waiting for: %s", Timeout, description)
		}
	}
}
