package resolve

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/engine/usage"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy/access"
)

// placeholderLookalike matches {a.b}, {NAME}, $NAME and %NAME%. As a client's password, each would be guessable.
var placeholderLookalike = regexp.MustCompile(`^(\{[A-Za-z]+\.[^{}]+\}|\{[A-Z_][A-Z0-9_]*\}|\$[A-Z_][A-Z0-9_]*|%[A-Z_][A-Z0-9_]*%)$`)

// resolveAccess validates each value on its own, so that an error has an exact location.
func (r *handlerResolver) resolveAccess(c *config.Handler) {
	a := &r.Proxy.Access
	a.Ports, a.RequireSession, r.Proxy.Limits = c.Ports, c.RequireSession, map[string]usage.Limits{}
	forEach(&r.resolver, "basic_auth", c.BasicAuth, r.addUser)
	a.AllowClients = resolveArgs(&r.resolver, "allow_clients", c.AllowClients, func(client string) (string, error) {
		return client, validateAccess(access.Config{AllowClients: []string{client}})
	})
	checkSubject := func(subject string) (string, error) {
		return subject, validateAccess(access.Config{ACL: []config.ACLRule{{Deny: []string{subject}}}})
	}
	defer r.enterStep(Step{Directive: "acl"})()
	for _, rule := range c.ACL {
		rule.Allow, rule.Deny = resolveArgs(&r.resolver, "allow", rule.Allow, checkSubject), resolveArgs(&r.resolver, "deny", rule.Deny, checkSubject)
		a.ACL = append(a.ACL, rule)
	}
}

func validateAccess(c access.Config) error {
	_, err := access.New(c)
	return err
}

func (r *handlerResolver) addUser(user config.User) {
	limits := usage.Limits{Rate: resolveText(&r.resolver, "rate", user.Rate, policy.ParseRate), Budgets: r.resolveBudgets(user.Budget)}
	r.checkUserPools(user.Pools)
	r.rejectIf(placeholderLookalike.MatchString(user.Password) && !policy.Placeholder.MatchString(user.Password),
		"the password looks like a placeholder, but only {env.NAME} and {file.PATH} are substituted")
	user.Name, user.Password = r.expandText(user.Name), r.expandText(user.Password)
	r.recordError(validateAccess(access.Config{Users: []config.User{user}}))
	r.Proxy.Access.Users = append(r.Proxy.Access.Users, user)
	r.Proxy.Limits[user.Name] = limits
}

// checkUserPools requires the first pool to be one that the handler offers. The others may also be fallbacks of those.
func (r *handlerResolver) checkUserPools(names []string) {
	for i, name := range names {
		isReachable := func(offered string) bool {
			return offered == name || i > 0 && slices.Contains(r.app.listFallbackChain(offered), name)
		}
		if !r.acceptsAnyPool && !slices.ContainsFunc(r.Proxy.Pools, isReachable) {
			r.recordError(fmt.Errorf("the handler offers only: %s; add it to the handler's `pool` line", strings.Join(r.Proxy.Pools, ", ")), Step{Directive: "pool", Arg: name})
		}
	}
}
