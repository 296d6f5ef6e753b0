package resolve

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"golang.org/x/net/http/httpguts"

	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy"
	"github.com/exitvane/exitvane/internal/suggest"
	"github.com/exitvane/exitvane/internal/upstream"
)

// Handler is a config.Handler resolved for the running server.
type Handler struct {
	// Proxy has the fields that the config alone determines. Its Inspects is nil if nothing is inspected.
	Proxy      proxy.Config
	TrustFiles []string
}

type handlerResolver struct {
	resolver
	Handler
	app  *App
	name string
	// acceptsAnyPool is set offline for a handler with its own pool, whose name is not known until provision.
	acceptsAnyPool bool
}

// AddHandler resolves c, and applies its policy to the pools that it uses. name identifies the handler in errors.
// If c has exits of its own, they are added to a.Pools as ownPoolName.
func (a *App) AddHandler(c *config.Handler, name, ownPoolName string) (Handler, error) {
	r := handlerResolver{app: a, name: name}
	r.resolveHandler(c, ownPoolName)
	return r.Handler, r.err
}

// CheckHandler validates c offline. app must have passed CheckApp.
func CheckHandler(app *config.App, c *config.Handler) error {
	r := handlerResolver{resolver: resolver{isOffline: true}, acceptsAnyPool: c.HasSources()}
	r.app = r.resolveApp(app)
	r.resolveHandler(c, "(own)")
	return r.err
}

func (r *handlerResolver) resolveHandler(c *config.Handler, ownPoolName string) {
	p := &r.Proxy
	p.Policy = r.resolvePolicy(c.Policy, r.app.Policies.ForHandler)
	r.resolvePools(c, ownPoolName)
	r.resolveAccess(c)
	p.Assets, p.Blocks, p.Cache = r.resolveAssets(c.Assets), r.resolveBlocks(c.Rules), r.resolveCache(c.Cache)
	r.resolveOrigins(c)
	r.TrustFiles = resolveArgs(&r.resolver, "trust", c.Trust, acceptAny)
	if !r.isOffline {
		var err error
		p.Roots, err = upstream.LoadRoots(r.TrustFiles...)
		r.recordError(err)
		p.UserAgents = resolveText(&r.resolver, "user_agents", c.UserAgents, readUserAgents)
	}
}

// resolvePolicy returns the default policy after an error.
func (r *resolver) resolvePolicy(choice policy.Choice, build func(policy.Choice) (*policy.Policy, error)) *policy.Policy {
	defer r.enterStep(Step{Directive: "policy"})()
	p, err := build(policy.Choice{Name: choice.Name, Overrides: r.expandOverrides(choice.Overrides)})
	r.recordError(err)
	return cmp.Or(p, policy.Default())
}

// resolvePools sets the pools that clients may select.
func (r *handlerResolver) resolvePools(c *config.Handler, ownPoolName string) {
	shared := r.app.sharedPoolNames
	r.Proxy.Pools = c.Pools
	for _, name := range c.Pools {
		r.recordError(suggest.CheckName("pool", name, shared), Step{Directive: "pool", Arg: name})
	}
	r.rejectIf(!c.HasSources() && (c.Fallback != "" || c.Price != "" || len(c.Budget) > 0),
		"fallback, price and budget belong to a pool, and this handler has no exits of its own; move them into the pool's block")
	if c.HasSources() {
		r.addPool(r.app, ownPoolName, c.Pool)
		r.Proxy.Pools = slices.Concat([]string{ownPoolName}, c.Pools)
	} else if len(c.Pools) == 0 {
		r.rejectIf(len(shared) == 0, "no exits; add `exits FILE`, `exit URL` or `gateway URL`, or define a pool in the global options")
		r.rejectIf(len(shared) > 1, "several pools are defined ("+strings.Join(shared, ", ")+"); choose with `pool NAME`")
		r.Proxy.Pools = shared
	}
	for _, name := range r.Proxy.Pools {
		r.assignPolicy(name)
	}
}

// assignPolicy gives a pool and its fallbacks the handler's settings of exits.
func (r *handlerResolver) assignPolicy(poolName string) {
	for _, name := range r.app.listFallbackChain(poolName) {
		if p := r.app.Pools[name]; p.firstHandler == "" {
			p.firstHandler, p.Engine.Policy = r.name, r.Proxy.Policy
		} else if setting := policy.FindExitDifference(p.Engine.Policy, r.Proxy.Policy); setting != "" {
			r.recordError(fmt.Errorf("%s and %s share pool %s but differ in %s, which belongs to exits; give both the same value, or separate pools",
				p.firstHandler, r.name, name, setting))
		}
	}
}

// routeToPool validates the pool that an origin or an assets rule names, and reports whether it ignores a client's country.
func (r *handlerResolver) routeToPool(directive, name string) (ignoresCountry bool) {
	if !r.acceptsAnyPool && !slices.Contains(r.Proxy.Pools, name) {
		r.recordError(suggest.CheckName("pool", name, r.app.sharedPoolNames), Step{Directive: directive, Arg: name})
	}
	r.assignPolicy(name)
	return r.app.Pools[name] != nil && r.app.Pools[name].hasNoLocation()
}

func (r *resolver) resolveCache(c *config.Cache) cache.Settings {
	if !c.IsOn() {
		return cache.Settings{}
	}
	defer r.enterStep(Step{Directive: "cache"})()
	parseStore := func(mode string) (bool, error) {
		return mode == "all", suggest.CheckName("store value", mode, []string{"static", "all"})
	}
	return cache.Settings{MaxSize: resolveText(r, "max_size", cmp.Or(c.MaxSize, "1GB"), parseCacheSize), StoreAll: resolveText(r, "store", c.Store, parseStore)}
}

func parseCacheSize(text string) (int64, error) {
	size, err := policy.ParseSize(text)
	if err != nil || size < 100*humanize.KByte || size > humanize.PByte {
		return 0, policy.NewValueError(text, "a size from 100KB to 1PB, such as 2GB")
	}
	return int64(size), nil
}

func readUserAgents(path string) (agents []string, err error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	for i, line := range strings.Split(strings.TrimPrefix(string(content), "\ufeff"), "\n") {
		switch line = strings.TrimSpace(line); {
		case !httpguts.ValidHeaderFieldValue(line):
			return nil, fmt.Errorf("%s line %d has a control character; expected UTF-8 text with one User-Agent on each line", path, i+1)
		case line != "" && line[0] != '#':
			agents = append(agents, line)
		}
	}
	if len(agents) == 0 {
		return nil, fmt.Errorf("%s is empty; expected one User-Agent on each line", path)
	}
	return agents, nil
}
