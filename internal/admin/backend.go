// Package admin serves the routes under /exitvane/: what the engine has
// learned, reports drawn from it, and an operator's controls.
package admin

import (
	"context"
	"encoding/json"
	"io"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/proxy/access"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/source/added"
	"github.com/exitvane/exitvane/internal/store"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

// Backend is what the routes need from the running config. Every field must
// be set, and no response or error may hold credentials.
type Backend struct {
	Engine *engine.Engine
	// Events and Requests should live as long as Engine, so that what they hold survives a reload.
	Events   *EventBroadcaster
	Requests *requestlog.Log
	Cache    *cache.Manager

	// Sources describes the lists of all pools.
	Sources func() []source.Status
	// RefreshSources reads the lists again, and waits for that.
	RefreshSources func(context.Context)
	// EditAddedExits runs edit, and returns once the pool and the state store have its change.
	// Its error for an unknown pool wraps engine.ErrNotFound.
	EditAddedExits func(ctx context.Context, pool string, edit func(added.Store) error) error
	// ProbeExit runs one exit's health check and reports it to the engine.
	ProbeExit func(context.Context, exit.ID) (outcome.CheckResult, error)
	// Store describes where state is kept.
	Store func() store.Status
	// WriteBackup writes a state file, or fails having written nothing.
	WriteBackup func(io.Writer) error
	Handlers    func() []Handler
	Policies    func() []Policy
	Users       func() []User
	// ResolveOrigin returns the origin to which the config assigns a host.
	ResolveOrigin func(host string) string
	// ResolveRequest returns the request that a handler would pass to the engine.
	ResolveRequest func(url string, client access.Client) (engine.Request, error)
	// SubmitFeedback takes a JSON report, as the proxy port does, on behalf of a user.
	// An error that wraps engine.ErrNotFound gives 404, any other 400.
	SubmitFeedback func(user string, report []byte) (api.Receipt, error)
}

// Handler says what a client needs in order to use one of the proxy's handlers.
type Handler struct {
	// Ports is empty where it listens only on Unix sockets.
	Ports        []uint16 `json:"ports"`
	NeedsLogin   bool     `json:"needs_login"`
	NeedsSession bool     `json:"needs_session"`
}

// Policy describes a policy that has a name.
type Policy struct {
	Name    string   `json:"name"`
	Aliases []string `json:"aliases,omitempty"`
	BuiltIn bool     `json:"built_in"`
	// UsedBy names the handlers and origin blocks that use it.
	UsedBy []string `json:"used_by"`
	// Settings is a JSON object with every setting, as the config accepts it.
	Settings json.RawMessage `json:"settings"`
}

// User describes a basic_auth account of one handler.
type User struct {
	Name    string `json:"name"`
	Handler string `json:"handler"`
	// Pools are those that the user may use; the first is the default.
	Pools []string `json:"pools"`
	// Rate is in requests a second.
	Rate float64 `json:"rate,omitempty"`
	// Budget is the one of Budgets that is nearest to stopping the user.
	Budget  *api.Budget  `json:"budget,omitempty"`
	Budgets []api.Budget `json:"budgets,omitempty"`
	// Refused counts requests past the rate or budget, on this node since it started.
	Refused uint64 `json:"refused"`
}
