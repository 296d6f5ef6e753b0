package proxy

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"

	"golang.org/x/net/publicsuffix"

	"github.com/exitvane/exitvane/internal/asset"
	"github.com/exitvane/exitvane/internal/cache"
	"github.com/exitvane/exitvane/internal/classify"
	"github.com/exitvane/exitvane/internal/proxy/access"
)

// originSettings is an origin block completed with the handler's settings. Hosts outside all blocks have an empty one.
type originSettings struct {
	Origin
	// name is empty outside a block, where each host is its own origin.
	name     string
	detector *classify.Detector
	// blockRulesID changes when the rules of detector do.
	blockRulesID string
}

func newOriginSettings(o Origin, c *Config) (_ *originSettings, err error) {
	s := &originSettings{Origin: o}
	s.Policy, s.Blocks, s.Assets = cmp.Or(o.Policy, c.Policy), o.Blocks.AppendRules(c.Blocks), asset.Rules{}
	maps.Copy(s.Assets, c.Assets)
	// An origin's pool takes all of its traffic that its own block does not send elsewhere.
	maps.DeleteFunc(s.Assets, func(_ asset.Type, rule asset.Rule) bool { return rule.Pool != "" && o.Pool != "" })
	maps.Copy(s.Assets, o.Assets)
	rules, _ := json.Marshal(s.Blocks) // The rules were read from JSON.
	digest := cache.HashParts(string(rules))
	s.blockRulesID = string(digest[:])
	s.detector, err = classify.New(s.Blocks)
	return s, err
}

// originTable finds a host's settings.
type originTable struct {
	blocks   access.HostTable[*originSettings]
	defaults *originSettings
}

func newOriginTable(c *Config) (*originTable, error) {
	defaults, err := newOriginSettings(Origin{}, c)
	if err != nil {
		return nil, err
	}
	t := &originTable{access.HostTable[*originSettings]{}, defaults}
	for _, o := range c.Origins {
		if len(o.Hosts) == 0 {
			return nil, errors.New("an origin block needs at least one host")
		}
		if err := t.addOrigin(o, c); err != nil {
			return nil, fmt.Errorf("origin %s: %w", o.Hosts[0], err)
		}
	}
	return t, nil
}

func (t *originTable) addOrigin(o Origin, c *Config) error {
	s, err := newOriginSettings(o, c)
	if err != nil {
		return err
	}
	for _, text := range o.Hosts {
		pattern, err := access.ParsePattern(text)
		if err != nil {
			return err
		}
		if other := t.blocks[pattern]; other != nil && other != s {
			return fmt.Errorf("%s is already in origin %s; a host can be in one block only", pattern, other.name)
		}
		s.name, t.blocks[pattern] = cmp.Or(s.name, string(pattern)), s
	}
	return nil
}

// findSettings takes a host as access.NormalizeHost returns it.
func (t *originTable) findSettings(host string) *originSettings {
	s, _ := t.blocks.Find(host)
	return cmp.Or(s, t.defaults)
}

// OriginOf names the origin of a host, which is written as access.NormalizeHost returns it.
func (p *Proxy) OriginOf(host string) string { return cmp.Or(p.origins.findSettings(host).name, host) }

// findRegistrableDomain returns a host's eTLD+1, or the host itself if it has none.
func findRegistrableDomain(host string) string {
	if _, err := netip.ParseAddr(host); err == nil {
		return host
	}
	domain, _ := publicsuffix.EffectiveTLDPlusOne(host)
	return cmp.Or(domain, host)
}
