package upstream

import (
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/exitvane/exitvane/internal/outcome"
)

func TestRunningOutOfDescriptorsOrPortsIsNoFaultOfTheExit(t *testing.T) {
	for errno, expected := range map[syscall.Errno]outcome.Kind{
		syscall.EMFILE: outcome.Abandoned, syscall.EADDRINUSE: outcome.Abandoned, syscall.ECONNREFUSED: outcome.ExitUnreachable,
	} {
		got := newError(outcome.ExitUnreachable, "connecting", &net.OpError{Op: "dial", Err: os.NewSyscallError("connect", errno)})
		if got.Kind != expected || got.Local != (expected == outcome.Abandoned) {
			t.Errorf("%v: got %+v", errno, got)
		}
	}
}

func TestNoAddressIsOurFaultOnlyWhereTheMachineHasASourceForTheExit(t *testing.T) {
	// No machine has a source for a link-local address that names no link.
	for ip, expected := range map[string]outcome.Kind{"127.0.0.1": outcome.Abandoned, "fe80::1": outcome.ExitUnreachable} {
		err := &net.OpError{Op: "dial", Addr: &net.TCPAddr{IP: net.ParseIP(ip), Port: 3128}, Err: os.NewSyscallError("connect", syscall.EADDRNOTAVAIL)}
		if got := newError(outcome.ExitUnreachable, "connecting", err); got.Kind != expected || got.Local != (expected == outcome.Abandoned) {
			t.Errorf("%s: got %+v", ip, got)
		}
	}
}
