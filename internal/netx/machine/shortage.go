package machine

import (
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
)

// Shortage names a resource that this machine has run out of.
type Shortage uint8

// The shortages.
const (
	NoShortage Shortage = iota
	// OutOfDescriptors also covers buffers and memory.
	OutOfDescriptors
	OutOfPorts
)

// DetectShortage reports which shortage, if any, caused a failed dial.
func DetectShortage(err error) Shortage {
	errno, isErrno := errors.AsType[syscall.Errno](err)
	switch {
	case isErrno && slices.Contains(descriptorErrnos, errno):
		return OutOfDescriptors
	case errno == addressInUse, errno == addressNotAvailable && hasSourceAddress(err):
		return OutOfPorts
	}
	// The resolver keeps only the text of the error that stopped it.
	dns, isDNS := errors.AsType[*net.DNSError](err)
	if isDNS && slices.ContainsFunc(descriptorErrnos, func(e syscall.Errno) bool { return strings.Contains(dns.Err, e.Error()) }) {
		return OutOfDescriptors
	}
	return NoShortage
}

// hasSourceAddress tells the two causes of EADDRNOTAVAIL apart: a machine that has a source address
// for the destination lacks a port. Connecting a UDP socket tests that, and sends nothing.
func hasSourceAddress(err error) bool {
	dial, _ := errors.AsType[*net.OpError](err)
	call, _ := errors.AsType[*os.SyscallError](err)
	// Windows names the system call connectex.
	if dial == nil || dial.Addr == nil || call == nil || !strings.HasPrefix(call.Syscall, "connect") {
		return false
	}
	probe, err := net.Dial("udp", dial.Addr.String())
	if err != nil {
		return false
	}
	_ = probe.Close()
	return true
}
