package upstream

import (
	"context"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
)

// frontProxyReplyTimes maps each front proxy to the time of its last reply to a request for a tunnel.
var frontProxyReplyTimes sync.Map

// dialVia connects to x through its front proxy. A failure is attributed to x
// only if the front proxy is shown to work, and could not reach x.
func (d Dialer) dialVia(ctx context.Context, x *exit.Exit) (net.Conn, error) {
	front, started, requested := x.FrontProxy(), time.Now(), false
	conn, err := d.connectExit(ctx, front, "", func(ctx context.Context, conn net.Conn) (net.Conn, error) {
		requested = true
		return requestTunnel(ctx, conn, front, x.Addr())
	})
	if err == nil {
		frontProxyReplyTimes.Store(x.Via, time.Now())
		return conn, nil
	}
	cause := AsError(err)
	if cause.Kind == outcome.Abandoned {
		return nil, err
	}
	exitFailed := false
	switch {
	case !requested:
	case cause.Kind == outcome.NoResponse:
		// A front proxy that is still dialling x looks like one that hangs, unless it has replied to another request.
		lastReply, replied := frontProxyReplyTimes.Load(x.Via)
		exitFailed = replied && lastReply.(time.Time).After(started)
	case cause.Status != 0:
		exitFailed = cause.Status >= http.StatusInternalServerError
	default:
		exitFailed = cause.Kind == outcome.TargetRefused && !cause.deniedByRule
	}
	if exitFailed {
		frontProxyReplyTimes.Store(x.Via, time.Now())
		return nil, &Error{Kind: outcome.ExitUnreachable, Detail: "the front proxy cannot reach the exit: " + cause.Detail, cause: cause.cause}
	}
	return nil, &Error{Kind: outcome.FrontProxyFailed, Detail: "the front proxy " + front.Addr() + " failed: " + cause.Detail, cause: cause.cause}
}
