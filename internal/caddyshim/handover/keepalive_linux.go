package handover

import (
	"cmp"
	"math"
	"net"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// These are what net takes for a zero in a KeepAliveConfig.
const (
	defaultProbeWait = 15 * time.Second
	defaultProbes    = 9
)

// InheritKeepAlive moves a config's keep-alive options to the listening socket, from which
// Linux copies them to each connection. net would set them on each, in four system calls.
func InheritKeepAlive(config *net.ListenConfig) {
	probes := config.KeepAliveConfig
	if !probes.Enable {
		return
	}
	config.KeepAlive, config.KeepAliveConfig = -1, net.KeepAliveConfig{}
	// The multipath sockets of older kernels do not take these options.
	config.SetMultipathTCP(false)
	config.Control = func(_, _ string, socket syscall.RawConn) error {
		// As in net, a value that is negative or too large leaves the system's own.
		return socket.Control(func(fd uintptr) {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1)
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, toProbeSeconds(probes.Idle))
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, toProbeSeconds(probes.Interval))
			_ = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPCNT, cmp.Or(probes.Count, defaultProbes))
		})
	}
}

func toProbeSeconds(wait time.Duration) int {
	return int(math.Ceil(cmp.Or(wait, defaultProbeWait).Seconds()))
}
