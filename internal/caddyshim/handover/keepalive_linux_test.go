package handover

import (
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func TestInheritedKeepAliveIsWhatNetWouldSet(t *testing.T) {
	for _, probes := range []net.KeepAliveConfig{
		{Enable: true},
		{Enable: true, Idle: 1500 * time.Millisecond, Interval: time.Minute, Count: 3},
		{Enable: true, Idle: -1, Interval: 100 * time.Hour, Count: -1},
		{Interval: -1},
	} {
		config := net.ListenConfig{KeepAliveConfig: probes}
		expected := acceptedOptions(t, config)
		InheritKeepAlive(&config)
		if got := acceptedOptions(t, config); got != expected {
			t.Errorf("%+v: a connection has %v, expected %v", probes, got, expected)
		}
	}
}

func acceptedOptions(t *testing.T, config net.ListenConfig) (values [4]int) {
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	l, err := config.Listen(t.Context(), "tcp", "127.0.0.1:0")
	must(err)
	defer l.Close()
	client, err := net.Dial("tcp", l.Addr().String())
	must(err)
	defer client.Close()
	conn, err := l.Accept()
	must(err)
	defer conn.Close()
	socket, err := conn.(*net.TCPConn).SyscallConn()
	must(err)
	must(socket.Control(func(fd uintptr) {
		for i, option := range [][2]int{
			{unix.SOL_SOCKET, unix.SO_KEEPALIVE}, {unix.IPPROTO_TCP, unix.TCP_KEEPIDLE},
			{unix.IPPROTO_TCP, unix.TCP_KEEPINTVL}, {unix.IPPROTO_TCP, unix.TCP_KEEPCNT},
		} {
			values[i], err = unix.GetsockoptInt(int(fd), option[0], option[1])
			must(err)
		}
	}))
	return values
}
