// Package mocknettest ties a mocknet.World to a test.
package mocknettest

import (
	"io"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/mocknet"
)

// New makes a World that is closed when the test ends.
func New(t testing.TB) *mocknet.World {
	w := mocknet.New()
	t.Cleanup(w.Close)
	return w
}

// WriteListFile writes a list of exits and returns its path.
func WriteListFile(t testing.TB, exits ...*mocknet.Exit) string {
	t.Helper()
	return writeTempFile(t, "exits.txt", []byte(mocknet.FormatList(exits...)))
}

// WriteCAFile writes the World's CA and returns its path.
func WriteCAFile(t testing.TB, w *mocknet.World) string {
	t.Helper()
	return writeTempFile(t, "mocknet-ca.pem", w.CAPEM())
}

func writeTempFile(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// Get fetches a URL and reads the whole response, or fails the test. header is names and values in turn.
func Get(t testing.TB, client *http.Client, url string, header ...string) (response *http.Response, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	if err != nil {
		t.Fatal(err)
	}
	for i := 1; i < len(header); i += 2 {
		request.Header.Add(header[i-1], header[i])
	}
	response, err = client.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatalf("reading %s: %v", url, err)
	}
	return response, string(data)
}

// WaitUntil waits for a condition, and fails the test if it does not come about.
func WaitUntil(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(20 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}
