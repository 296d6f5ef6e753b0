// Package rotation calls a mobile proxy's link for a new address when the exit is blocked.
package rotation

import (
	"bytes"
	"context"
	"crypto/rand"
	"net/http"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/callback"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
)

// DefaultInterval is the default of rotate_interval.
const DefaultInterval = 2 * time.Minute

const (
	pollInterval = 100 * time.Millisecond
	// maxBlockStreak is the number of URLs blocked in a row that counts as a block where no other exit can be compared.
	maxBlockStreak = 5
	// callTimeout allows for a provider that responds only once its modem has reconnected.
	callTimeout = time.Minute
	// claimDelay is how long a node waits for a rival claim on a rotation to reach the server.
	claimDelay = 500 * time.Millisecond
)

// Link is the rotate_url of one exit. URL is a credential.
type Link struct {
	Exit     exit.ID
	URL      string
	Interval time.Duration
}

// Rotator rotates the exits of one config.
type Rotator struct {
	Engine *engine.Engine
	Log    *zap.Logger
	// SyncStore saves this node's changes and reads those of other nodes.
	SyncStore func(context.Context)
	// AfterRotation runs once an exit has a new address, before its record is reset.
	AfterRotation func()
}

// WatchLink follows one link until ctx ends.
func (r Rotator) WatchLink(ctx context.Context, link Link) {
	// suspects is the set of origins that may block the exit. Events name them, as polling every origin would be too costly.
	var suspects sync.Map
	defer r.Engine.Subscribe(func(e api.Event) {
		if e.Origin != "" && (e.Exit == link.Exit || e.Exit == "") {
			suspects.Store(e.Origin, nil)
		}
	})()
	for cell := range r.Engine.Cells("", link.Exit) {
		suspects.Store(cell.Origin, nil)
	}
	isBlocked := func() (blocked bool) {
		for origin := range suspects.Range {
			// It is deleted first, so that a concurrent event is not lost.
			if suspects.Delete(origin); r.Engine.IsBlocked(origin.(string), link.Exit) {
				suspects.Store(origin, nil)
				blocked = true
			}
		}
		return blocked || r.Engine.BlockStreak(link.Exit) >= maxBlockStreak
	}
	for ticks := time.Tick(pollInterval); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		if isBlocked() && r.isDue(link) && r.isUnpinned(link.Exit) && r.claimRotation(ctx, link) && r.isUnpinned(link.Exit) {
			r.callLink(ctx, link)
		}
	}
}

func (r Rotator) isUnpinned(id exit.ID) bool {
	view, err := r.Engine.Exit(id)
	return err == nil && view.Pins == 0 && view.State != api.ExitDisabled
}

// formatRegisterKey names the register whose time of writing is the exit's last rotation, on any node and before a restart.
func formatRegisterKey(id exit.ID) string { return "rotation/" + string(id) }

func (r Rotator) isDue(link Link) bool {
	return time.Since(r.Engine.Registers().Read(formatRegisterKey(link.Exit)).Written) >= link.Interval
}

// claimRotation reports whether this node is the one to call the link. Of concurrent claims the last written wins.
func (r Rotator) claimRotation(ctx context.Context, link Link) bool {
	if r.SyncStore(ctx); !r.isDue(link) {
		return false
	}
	token := []byte(rand.Text())
	r.Engine.Registers().Write(formatRegisterKey(link.Exit), token)
	r.SyncStore(ctx)
	if r.Engine.Status().Nodes > 1 {
		time.Sleep(claimDelay)
		r.SyncStore(ctx)
	}
	return bytes.Equal(r.Engine.Registers().Read(formatRegisterKey(link.Exit)).Value, token)
}

func (r Rotator) callLink(ctx context.Context, link Link) {
	err := callback.Send(ctx, callback.Request{Method: http.MethodGet, URL: link.URL, Timeout: callTimeout})
	// The interval runs from the end of the call, which may be long after the claim.
	r.Engine.Registers().Write(formatRegisterKey(link.Exit), []byte("called"))
	if err != nil {
		r.Log.Warn("rotate_url failed; retrying after rotate_interval if the exit is still blocked",
			zap.String("exit", string(link.Exit)), zap.String("host", callback.HostOf(link.URL)), zap.Error(err))
		return
	}
	r.AfterRotation()
	_ = r.Engine.ResetRotatedExit(link.Exit) // It fails only for an exit that has left its pool.
}
