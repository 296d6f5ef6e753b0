package proxy

import (
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/engine"
)

func TestRejectionNamesTheLastFailureOnce(t *testing.T) {
	const failure = "the exit responded with 407"
	for _, reason := range []string{"no exit is usable", "no exit is usable; one says: " + failure} {
		if got := newRejectionError(&engine.Rejection{Reason: reason}, failure).Detail; strings.Count(got, failure) != 1 {
			t.Error(got)
		}
	}
}
