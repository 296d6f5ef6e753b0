// Package integration_test drives a real Caddy process with real clients.
// Set EXITVANE_BINARY to test a binary that is already built.
package integration_test

import (
	"testing"

	"github.com/exitvane/exitvane/integration/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
