package policy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"github.com/exitvane/exitvane/internal/suggest"
)

// Balanced is the policy of a handler that names none.
const Balanced = "balanced"

var builtIn = map[string]Overrides{
	Balanced: {},
	"one-strike": {
		"failure_threshold": toJSON(1), "quarantine": toJSON("5m"), "max_quarantine": toJSON("5m"),
		"rotate_on": toJSON("403 429 5xx"), "retry_budget": toJSON("unlimited"),
	},
	"cautious": {
		"failure_threshold": toJSON(1), "quarantine": toJSON("15m"), "ban_scope": toJSON(BanExit),
		"rotate_on": toJSON("403 429 503"), "retry_budget": toJSON(4), "retry_backoff": toJSON(true),
	},
}

const balancedAlias = "rotation-policy-balanced"

// ListAliases lists a policy's other names.
func ListAliases(name string) []string {
	if name == Balanced {
		return []string{balancedAlias}
	}
	return nil
}

// ResolveAlias resolves a policy's other name, and returns Balanced for none.
func ResolveAlias(name string) string {
	if name == balancedAlias {
		return Balanced
	}
	return cmp.Or(name, Balanced)
}

// IsBuiltIn reports whether a policy exists without being configured.
func IsBuiltIn(name string) bool { return builtIn[ResolveAlias(name)] != nil }

// Catalog holds the built-in and the configured policies.
type Catalog struct {
	policies   map[string]*Policy
	configured map[string]Overrides
}

// NewCatalog returns a catalog of the built-in policies.
func NewCatalog() *Catalog {
	c := &Catalog{policies: map[string]*Policy{}, configured: map[string]Overrides{}}
	for name, overrides := range builtIn {
		c.policies[name], _ = Default().WithOverrides(overrides)
	}
	return c
}

// DefinePolicy applies overrides to the built-in policy of that name, or else to the defaults.
func (c *Catalog) DefinePolicy(name string, overrides Overrides) error {
	name = ResolveAlias(name)
	if _, isDefined := c.configured[name]; isDefined {
		return fmt.Errorf("policy %s is defined under both of its names", name)
	}
	p, err := cmp.Or(c.policies[name], Default()).WithOverrides(overrides)
	if err == nil {
		c.policies[name], c.configured[name] = p, overrides
	}
	return err
}

// Names lists the policies in order.
func (c *Catalog) Names() []string { return slices.Sorted(maps.Keys(c.policies)) }

// Get finds a policy by name.
func (c *Catalog) Get(name string) (*Policy, error) {
	if p, ok := c.policies[ResolveAlias(name)]; ok {
		return p, nil
	}
	return nil, suggest.NewUnknownNameError("policy", name, c.Names())
}

// ForHandler resolves a handler's choice.
func (c *Catalog) ForHandler(choice Choice) (*Policy, error) {
	base, err := c.Get(choice.Name)
	if err != nil {
		return nil, err
	}
	return base.WithOverrides(choice.Overrides)
}

// ForOrigin resolves an origin block's choice. Without a name it builds on
// the handler's policy; either way the settings of exits are the handler's.
func (c *Catalog) ForOrigin(handler *Policy, choice Choice) (*Policy, error) {
	base := *handler
	if choice.Name != "" {
		named, err := c.Get(choice.Name)
		if err != nil {
			return nil, err
		}
		base = *named
	}
	for i, f := range base.listExitFields() {
		inherited := handler.listExitFields()[i].get()
		if choice.Overrides.Has(f.Name) {
			return nil, &Error{f.Name, errors.New("belongs to exits and cannot differ by origin; set it in the handler's policy")}
		}
		if c.configured[ResolveAlias(choice.Name)].Has(f.Name) && !reflect.DeepEqual(f.get(), inherited) {
			return nil, &Error{f.Name, fmt.Errorf("belongs to exits and cannot differ by origin, but policy %s sets it to another value than the handler has", choice.Name)}
		}
		_ = f.set(toJSON(inherited)) // A formatted value always parses.
	}
	return base.WithOverrides(choice.Overrides)
}
