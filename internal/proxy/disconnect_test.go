package proxy

import (
	"strings"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/mocknet"
)

func TestAConnectStopsWaitingWhenItsClientLeavesButNotWhenItHalfCloses(t *testing.T) {
	const connect = "CONNECT echo.test:7 HTTP/1.1\r\nHost: echo.test:7\r\n\r\n"
	fx := newParallelFixture(t)
	fx.AddRawSite("echo.test", mocknet.EchoBytes)
	fx.startProxy(fx.StartExit(mocknet.ExitConfig{}))
	fx.mustSucceed(fx.engine.PauseOrigin("echo.test", time.Hour))
	waiting := func(n int) func() bool { return func() bool { return fx.engine.Status().Queued == n } }

	stays := fx.dialProxy(connect + "early")
	fx.mustSucceed(stays.CloseWrite())
	leaves := fx.dialProxy(connect)
	fx.waitUntil("both tunnels wait", waiting(2))
	time.Sleep(time.Second)
	leaves.Close()
	fx.waitUntil("only one waits", waiting(1))

	fx.mustSucceed(fx.engine.PauseOrigin("echo.test", 0))
	if got := stays.readUntilClose(); !strings.HasSuffix(got, "\r\n\r\nearly") {
		t.Errorf("the client that half-closed got %q", got)
	}
	if attempts := fx.engine.Status().Counts.Attempts; attempts != 1 {
		t.Errorf("%d tunnels were opened", attempts)
	}
}
