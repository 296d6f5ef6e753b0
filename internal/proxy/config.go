// Package proxy is the forward proxy: it admits a client, asks the engine for
// an exit, makes the attempts and reports how they went.
package proxy

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"go.uber.org/zap"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/asset"
	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/engine"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/h1"
	"github.com/exitvane/exitvane/internal/outcome"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy/access"
	"github.com/exitvane/exitvane/internal/proxy/intercept"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

// Config describes one handler. Engine, Accounts and Pools are required.
type Config struct {
	Engine *engine.Engine
	// Name tells this handler from the others of its config.
	Name string
	// Pools are the pools that clients may select. The first is the default.
	Pools []string
	// Policy is for origins without one of their own; nil means policy.Default.
	Policy *policy.Policy
	// Origins are the origin blocks. A host's own name wins over a pattern, and a longer pattern over a shorter.
	Origins []Origin
	// Blocks hold for every origin.
	Blocks classify.Config
	// Inspects reports whether a normalised host is inspected. It may be nil, and needs Issuer.
	Inspects func(host string) bool
	// Access says who may ask for what, require_session included. Its Pools are taken from above.
	Access access.Config
	// Limits are those of the users, by name.
	Limits   map[string]usage.Limits
	Accounts *usage.Accounts
	// Assets hold for every origin, except where its block has a pool or a rule for the type.
	Assets asset.Rules
	// CacheManager provides the cache that Cache asks for. It may be nil if that is off.
	Cache        cache.Settings
	CacheManager *cache.Manager
	// UserAgents replace the User-Agent of sessions, one for each pin.
	UserAgents []string

	// Issuer signs the leaves of inspected origins. It is required if any is inspected.
	Issuer intercept.Issuer
	// Roots verifies origins and https exits; nil means the system's. See upstream.LoadRoots.
	Roots *x509.CertPool
	// Logger and Requests may be nil.
	Logger   *zap.Logger
	Requests *requestlog.Log

	// Listener names where the handler listens, so that the next config's handler can take its connections over.
	Listener string
	// IsOwn, if set, reports whether a target is one of this server's own
	// listeners. Such a target is refused, whatever the acl says.
	IsOwn func(host string, port uint16) bool
	// HoldTunnels keeps Serve from returning until a tunnel has ended, so that
	// an access log gets its bytes, duration and verdict. It costs memory for
	// each tunnel: set it only if there is such a log.
	HoldTunnels bool
	// LogInside may be nil.
	LogInside InsideLogger
}

// InsideLogger gets each request inside an inspected tunnel, with the tunnel's
// CONNECT. It must call serve, which fills in the Served.
type InsideLogger func(connect *h1.Request, w h1.ResponseWriter, r *h1.Request, serve func(h1.ResponseWriter, *Served))

// Origin is an origin block.
type Origin struct {
	// Hosts are names and *.name patterns. The first names the origin.
	Hosts []string
	// Pool, if set, takes all of the origin's traffic. With Placeless it has no
	// countries to choose from, and a client's country is set aside.
	Pool           string
	IgnoresCountry bool
	// Policy is complete; nil means the handler's.
	Policy *policy.Policy
	Assets asset.Rules
	// Blocks adds to the handler's rules.
	Blocks classify.Config
}

// Served says how a request was served. Fields that do not apply are empty.
type Served struct {
	User, Session, Slot string
	Origin              string
	Exit                exit.ID
	Attempts            int
	Verdict             outcome.Verdict
	Action              api.Action
}

// Proxy serves the proxy requests of one handler. It holds nothing that needs closing.
type Proxy struct {
	config        Config
	shared        *Shared
	authorizer    *access.Authorizer
	origins       *originTable
	certificates  *intercept.CertificateCache
	sampledLogger *zap.Logger
}

// New checks a Config and makes a Proxy of it. It does no I/O and starts nothing.
func New(shared *Shared, c Config) (*Proxy, error) {
	if c.Engine == nil || c.Accounts == nil || len(c.Pools) == 0 {
		return nil, errors.New("a proxy needs an engine, accounts and at least one pool")
	}
	c.Policy, c.Logger = cmp.Or(c.Policy, policy.Default()), cmp.Or(c.Logger, zap.NewNop())
	c.Requests, c.CacheManager = cmp.Or(c.Requests, requestlog.New()), cmp.Or(c.CacheManager, new(cache.Manager))
	for i, agent := range c.UserAgents {
		if strings.ContainsAny(agent, "\r\n\x00") {
			return nil, fmt.Errorf("user agent %d holds a control character", i+1)
		}
	}
	c.Access.Pools = c.Pools
	p := &Proxy{sampledLogger: newSampledLogger(c.Logger), config: c, shared: shared}
	var err error
	if p.authorizer, err = access.New(c.Access); err != nil {
		return nil, err
	}
	if p.origins, err = newOriginTable(&c); err != nil {
		return nil, err
	}
	if c.Issuer != nil {
		p.certificates = intercept.NewCertificateCache(c.Issuer)
	}
	return p, nil
}
