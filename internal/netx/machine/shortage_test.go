package machine

import (
	"net"
	"os"
	"syscall"
	"testing"
)

func TestShortagesAreDetectedByTheSystemsOwnCodes(t *testing.T) {
	expectedByErrno := map[syscall.Errno]Shortage{addressInUse: OutOfPorts, addressNotAvailable: OutOfPorts, syscall.ECONNREFUSED: NoShortage}
	for _, errno := range descriptorErrnos {
		expectedByErrno[errno] = OutOfDescriptors
	}
	for errno, expected := range expectedByErrno {
		for _, call := range []string{"connect", "connectex"} {
			err := &net.OpError{Op: "dial", Addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 3128}, Err: os.NewSyscallError(call, errno)}
			if actual := DetectShortage(err); actual != expected {
				t.Errorf("%v: detected shortage %d, expected %d", err, actual, expected)
			}
		}
	}
}
