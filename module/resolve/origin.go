package resolve

import (
	"maps"
	"slices"

	"github.com/exitvane/exitvane/internal/asset"
	"github.com/exitvane/exitvane/internal/blockrule"
	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/proxy"
	"github.com/exitvane/exitvane/internal/proxy/access"
)

// resolveOrigins sets the origin blocks, and which hosts are inspected: as the block
// that a host falls in says, if it has an inspect, and otherwise as the handler says.
func (r *handlerResolver) resolveOrigins(c *config.Handler) {
	byHandler, byOrigin := access.HostTable[bool]{}, access.HostTable[*bool]{}
	for _, pattern := range resolveArgs(&r.resolver, "inspect", c.Inspect.Hosts, access.ParsePattern) {
		byHandler[pattern] = true
	}
	inspectsAny := c.Inspect.All || len(byHandler) > 0
	for _, o := range c.Origins {
		origin := r.resolveOrigin(o)
		r.Proxy.Origins = append(r.Proxy.Origins, origin)
		inspectsAny = inspectsAny || o.Inspect != nil && *o.Inspect
		for _, pattern := range origin.Hosts {
			byOrigin[access.Pattern(pattern)] = o.Inspect
		}
	}
	if inspectsAny {
		r.Proxy.Inspects = func(host string) bool {
			if isInspected, _ := byOrigin.Find(host); isInspected != nil {
				return *isInspected
			}
			_, isListed := byHandler.Find(host)
			return c.Inspect.All || isListed
		}
	}
}

func (r *handlerResolver) resolveOrigin(c config.Origin) proxy.Origin {
	origin := proxy.Origin{Pool: c.Pool}
	for _, pattern := range resolveArgs(&r.resolver, "origin", c.Hosts, access.ParsePattern) {
		origin.Hosts = append(origin.Hosts, string(pattern))
	}
	defer r.enterStep(Step{Directive: "origin", Arg: append(slices.Clone(c.Hosts), "")[0]})()
	origin.Assets, origin.Blocks = r.resolveAssets(c.Assets), r.resolveBlocks(c.Rules)
	origin.IgnoresCountry = c.Pool != "" && r.routeToPool("pool", c.Pool)
	origin.Policy = r.resolvePolicy(c.Policy, func(choice policy.Choice) (*policy.Policy, error) {
		return r.app.Policies.ForOrigin(r.Proxy.Policy, choice)
	})
	return origin
}

func (r *handlerResolver) resolveAssets(c config.Assets) asset.Rules {
	rules := asset.Rules{}
	addRule := func(rule asset.Rule, types []asset.Type) {
		for _, assetType := range types {
			leave := r.enterStep(Step{Directive: "assets", Arg: string(assetType)})
			earlier, hasRule := rules[assetType]
			r.rejectIf(!slices.Contains(asset.Types, assetType), "unknown type; expected image, font, media, stylesheet or script")
			r.rejectIf(hasRule && earlier != rule, "the type has two different rules in one block; keep one")
			rules[assetType] = rule
			leave()
		}
	}
	addRule(asset.Rule{Deny: true}, c.Deny)
	addRule(asset.Rule{}, c.Allow)
	for _, pool := range slices.Sorted(maps.Keys(c.Pool)) {
		addRule(asset.Rule{Pool: pool, IgnoresCountry: r.routeToPool("assets", pool)}, c.Pool[pool])
	}
	return rules
}

func (r *resolver) resolveBlocks(c config.Rules) classify.Config {
	expandRules := func(directive blockrule.Directive, rules []blockrule.Rule) (expanded []blockrule.Rule) {
		forEach(r, string(directive), rules, func(rule blockrule.Rule) {
			rule.Body, rule.BodyRegexp, rule.Redirect = r.expandLiteral(rule.Body), r.expandLiteral(rule.BodyRegexp), r.expandLiteral(rule.Redirect)
			if rule.Header != nil {
				rule.Header = &blockrule.HeaderRule{Name: rule.Header.Name, Value: r.expandLiteral(rule.Header.Value)}
			}
			expanded = append(expanded, rule)
		})
		return expanded
	}
	return classify.Config{BlockIf: expandRules(blockrule.BlockIf, c.BlockIf), BlockUnless: expandRules(blockrule.BlockUnless, c.BlockUnless), Off: c.Challenges.Off}
}
