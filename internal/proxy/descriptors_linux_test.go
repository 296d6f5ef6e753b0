package proxy

import (
	"net/http"
	"syscall"
	"testing"

	"github.com/exitvane/exitvane/internal/mocknet"
)

// The limit holds for the whole process, so this test must not be parallel.
func TestRunningOutOfDescriptorsIsOurOwn503(t *testing.T) {
	fx := newFixture(t)
	fx.AddSite("shop.test", mocknet.Page)
	fx.startProxy(fx.StartExits(2)...)
	w := fx.dialProxy("GET http://exitvane.internal/login HTTP/1.1\r\nHost: x\r\n\r\n")
	w.readResponse()
	var limit syscall.Rlimit
	fx.mustSucceed(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	restore := func() { fx.mustSucceed(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) }
	defer restore()
	fx.mustSucceed(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}))

	const request = "GET http://shop.test/ HTTP/1.1\r\nHost: shop.test\r\n\r\n"
	for range 3 {
		w.writeString(request)
		fx.expectResponse(w.readResponse(), http.StatusServiceUnavailable, "too many open files")
	}
	restore()
	w.writeString(request)
	fx.expectResponse(w.readResponse(), http.StatusOK, "Welcome")
	fx.expectNoFailures()
	if fx.logs.Len() != 1 {
		t.Errorf("logged %v", fx.logs.All())
	}
}
