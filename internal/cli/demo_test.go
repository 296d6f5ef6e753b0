package cli

import (
	"net"
	"strings"
	"testing"
)

func TestDemoFallsBackFromABusyDefaultPortWithANotice(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer busy.Close()
	var notices strings.Builder
	if actual := fallBackToFreePort("localhost:0", &notices); actual != "localhost:0" || notices.Len() > 0 {
		t.Errorf("a free address became %s, with %q", actual, &notices)
	}
	if actual := fallBackToFreePort(busy.Addr().String(), &notices); actual != "127.0.0.1:0" || !strings.Contains(notices.String(), busy.Addr().String()) {
		t.Errorf("a busy address became %s, with %q", actual, &notices)
	}
}
