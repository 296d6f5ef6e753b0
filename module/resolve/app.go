package resolve

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2"
	"golang.org/x/net/http/httpguts"

	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/store"
	"github.com/exitvane/exitvane/internal/suggest"
	"github.com/exitvane/exitvane/internal/webhook"
)

// App is a config.App resolved for the running server.
type App struct {
	Environment string
	State       store.Location
	Policies    *policy.Catalog
	GeoIPFiles  []string
	Webhooks    []webhook.Receiver
	// Pools also receives the own pools of handlers, which sharedPoolNames omits.
	Pools           map[string]*Pool
	sharedPoolNames []string
}

// NewApp resolves c. It does not read the pools' lists.
func NewApp(c *config.App) (*App, error) {
	var r resolver
	app := r.resolveApp(c)
	return app, r.err
}

// CheckApp validates c offline.
func CheckApp(c *config.App) error {
	r := resolver{isOffline: true}
	r.resolveApp(c)
	return r.err
}

func (r *resolver) resolveApp(c *config.App) *App {
	app := &App{Policies: policy.NewCatalog(), Pools: map[string]*Pool{}, sharedPoolNames: slices.Sorted(maps.Keys(c.Pools))}
	app.Environment = resolveText(r, "environment", cmp.Or(c.Environment, "default"), func(name string) (string, error) { return name, CheckName(name) })
	app.State = r.resolveStateLocation(c.State)
	app.GeoIPFiles = resolveArgs(r, "geoip", c.GeoIP, acceptAny)
	forEach(r, "webhook", c.Webhooks, func(w config.Webhook) { app.Webhooks = append(app.Webhooks, r.resolveWebhook(w)) })
	for _, name := range slices.Sorted(maps.Keys(c.Policies)) {
		leave := r.enterStep(Step{Directive: "policy", Arg: name})
		r.recordError(cmp.Or(CheckName(name), app.Policies.DefinePolicy(name, r.expandOverrides(c.Policies[name]))))
		leave()
	}
	for _, name := range app.sharedPoolNames {
		leave := r.enterStep(Step{Directive: "pool", Arg: name})
		r.recordError(CheckName(name))
		r.addPool(app, name, c.Pools[name])
		leave()
	}
	for _, name := range app.sharedPoolNames {
		chain := app.listFallbackChain(name)
		if next := c.Pools[chain[len(chain)-1]].Fallback; slices.Contains(chain, next) {
			err := fmt.Errorf("the fallbacks form a cycle: %s -> %s", strings.Join(chain, " -> "), next)
			r.recordError(err, Step{Directive: "pool", Arg: name}, Step{Directive: "fallback"})
		}
	}
	return app
}

// listFallbackChain returns the named pool and its fallbacks. It ends at an unknown name or a cycle.
func (a *App) listFallbackChain(name string) (chain []string) {
	for ; a.Pools[name] != nil && !slices.Contains(chain, name); name = a.Pools[name].Engine.Fallback {
		chain = append(chain, name)
	}
	return chain
}

var namePattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$`)

// CheckName validates the name of a pool, policy or environment, which appears in proxy user names, URLs, metric labels and state keys.
func CheckName(name string) error {
	if !namePattern.MatchString(name) {
		return errors.New("a name has up to 64 letters, digits, dots, hyphens and underscores, and begins with a letter or digit")
	}
	return nil
}

func (r *resolver) resolveStateLocation(template string) store.Location {
	if template == "" {
		return store.NewDirectoryLocation(filepath.Join(caddy.AppDataDir(), "exitvane"))
	}
	defer r.enterStep(Step{Directive: "state"})()
	location, err := store.ParseLocation(r.expandURL(template))
	r.recordError(err)
	return location
}

func (r *resolver) resolveWebhook(w config.Webhook) webhook.Receiver {
	checkLevel := func(level string) (string, error) { return level, suggest.CheckName("level", level, webhook.Levels) }
	return webhook.Receiver{
		MinLevel: resolveText(r, "level", cmp.Or(w.Level, "warn"), checkLevel),
		Header:   r.resolveHeader(w.Header),
		URL:      r.resolveHTTPURL(w.URL),
	}
}

// resolveHTTPURL does not quote the URL in its error, as any part of it may be a token.
func (r *resolver) resolveHTTPURL(template string) string {
	text := r.expandURL(template)
	r.rejectIf(!policy.IsHTTPURL(text), "expected a well-formed http:// or https:// URL")
	return text
}

func (r *resolver) resolveHeader(templates http.Header) http.Header {
	defer r.enterStep(Step{Directive: "header"})()
	header := http.Header{}
	for name, values := range templates {
		for _, value := range values {
			value = r.expandText(value)
			r.rejectIf(!httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value),
				"it has a character that HTTP does not allow; expected a name without a colon, then a value on one line")
			header.Add(name, value)
		}
	}
	return header
}
