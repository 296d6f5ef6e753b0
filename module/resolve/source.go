package resolve

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
	"time"
	"unique"

	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/netx/machine"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/source/list"
	"github.com/exitvane/exitvane/internal/source/rotation"
)

var (
	looksLikeProxy = regexp.MustCompile(`(?i)^socks\w*://|^([^/\\]*@)?(\[[0-9a-f:.]+\]|[a-z0-9.-]{2,}):\d+(-\d+)?(:|$)|^https?://[^/?]+:\d+$`)
	looksLikeList  = regexp.MustCompile(`(?i)^[^:@]+\.(txt|csv|tsv|json|jsonl|list|lst)$|^(\.{0,2}/|[a-z]:\\)|^https?://[^/@]+/[^/@][^@]*$`)
)

func (r *resolver) resolveDefaults(o config.SourceOptions) list.Defaults {
	d := list.Defaults{Cohort: resolveText(r, "cohort", o.Cohort, acceptAny)}
	resolveText(r, "scheme", o.Scheme, func(scheme string) (any, error) { return nil, d.ParseOptions(scheme, "", "") })
	resolveText(r, "country", o.Country, func(country string) (any, error) { return nil, d.ParseOptions("", country, "") })
	resolveText(r, "asn", o.ASN, func(asn string) (any, error) { return nil, d.ParseOptions("", "", asn) })
	d.Price.PerGB, d.Price.IsSet = resolveText(r, "price", o.Price, r.parsePrice), o.Price != ""
	if o.Via != "" {
		defer r.enterStep(Step{Directive: "via"})()
		line := r.expandExitLine(o.Via)
		r.rejectIf(exit.IsLocalURL(line), "expected one proxy, not an address of this machine")
		proxies := r.parseProxyLine(line, list.Defaults{})
		r.rejectIf(len(proxies) != 1, "expected one proxy, such as http://proxy.example:3128")
		d.Via = unique.Make(append(proxies, exit.Exit{})[0])
	}
	return d
}

// resolveInterval returns d, which must be 0 or at least 100 ms.
func (r *resolver) resolveInterval(directive string, d config.Duration) time.Duration {
	defer r.enterStep(Step{Directive: directive})()
	r.rejectIf(d != 0 && time.Duration(d) < 100*time.Millisecond, "it is too short; expected a duration from 100ms up, such as 10m")
	return time.Duration(d)
}

func (r *resolver) resolveList(l config.List) source.Source {
	s := source.Source{Refresh: r.resolveInterval("refresh", l.Refresh), Defaults: r.resolveDefaults(l.SourceOptions), Header: r.resolveHeader(l.Header)}
	s.Location = r.expandURL(l.Source)
	isRemote := policy.IsHTTPURL(s.Location)
	r.rejectIf(s.Location == "", "needs the path or URL of a list")
	r.rejectIf(exit.IsLocalURL(s.Location), `this is an address of this machine, not a list; did you mean "exit"?`)
	// With options that only a list has, http://host:port is accepted as a list.
	r.rejectIf(looksLikeProxy.MatchString(s.Location) && (!isRemote || l.Refresh == 0 && len(l.Header) == 0),
		`this looks like one proxy, not a list of them; did you mean "exit"? (A list at the root of a server needs a / after the port.)`)
	r.rejectIf(!isRemote && strings.Contains(s.Location, "://"), "expected the path of a file, or a well-formed http:// or https:// URL")
	r.rejectIf(!isRemote && len(l.Header) > 0, "header applies to a URL, not to a file")
	return s
}

// addExit adds what one exit directive stands for: exits, or the gateway of a local prefix.
func (r *resolver) addExit(p *Pool, c config.Exit) {
	defaults, line := r.resolveDefaults(c.SourceOptions), r.expandExitLine(c.URL)
	var exits []exit.Exit
	if !exit.IsLocalURL(line) {
		r.rejectIf(gatewayPlaceholder.MatchString(c.URL), `{id} and {country} have a meaning only in a gateway; did you mean "gateway"?`)
		exits = r.parseProxyLine(line, defaults)
	} else if local := r.resolveLocalExit(c, line, defaults); local.Prefix.IsValid() && !local.Prefix.IsSingleIP() {
		p.Engine.Gateways = append(p.Engine.Gateways, r.withIdentities(local, c.Identities, c.Lifetime))
	} else {
		exits = []exit.Exit{local.Template.WithSource(local.Prefix.Addr())}
	}
	r.rejectIf(len(exits) > 0 && (c.Identities != 0 || c.Lifetime != 0), "identities and lifetime belong to a gateway, or to a prefix such as local://2001:db8:1::/64")
	r.rejectIf(c.RotateURL == "" && c.RotateInterval != 0, "rotate_interval needs a rotate_url")
	r.rejectIf(c.RotateURL != "" && len(exits) != 1, "rotate_url belongs to one exit, not to a range of ports or a prefix")
	p.Lists.Inline = append(p.Lists.Inline, exits...)
	if c.RotateURL != "" && len(exits) == 1 {
		interval := cmp.Or(r.resolveInterval("rotate_interval", c.RotateInterval), rotation.DefaultInterval)
		defer r.enterStep(Step{Directive: "rotate_url"})()
		p.RotationLinks = append(p.RotationLinks, rotation.Link{Exit: exits[0].ID(), URL: r.resolveHTTPURL(c.RotateURL), Interval: interval})
	}
}

func (r *resolver) parseProxyLine(line string, d list.Defaults) []exit.Exit {
	r.rejectIf(looksLikeList.MatchString(line), `this looks like a list, not one proxy; did you mean "exits"?`)
	exits, err := list.ParseLine(line, d)
	r.recordError(err)
	for i := range exits {
		unescapeCredentials(&exits[i])
	}
	return exits
}

// resolveLocalExit returns a gateway whose Prefix is a prefix, one address, or invalid for the system's choice.
func (r *resolver) resolveLocalExit(c config.Exit, line string, d list.Defaults) exit.Gateway {
	prefix, err := exit.ParseLocal(line)
	r.recordError(err)
	r.rejectIf(c.Scheme != "", "a local exit is no proxy, so it takes no scheme")
	r.rejectIf(c.Via != "", "a local exit connects to origins itself, so it takes no via")
	if !r.isOffline {
		r.recordError(machine.CheckSource(prefix))
	}
	return exit.Gateway{Prefix: prefix, Template: exit.Exit{Scheme: exit.Local, Country: d.Country, ASN: d.ASN, Cohort: d.Cohort, Price: d.Price}}
}

func (r *resolver) withIdentities(g exit.Gateway, identities int, lifetime config.Duration) exit.Gateway {
	r.rejectIf(identities < 0 || identities > config.MaxIdentities, fmt.Sprintf("identities %d is not valid; expected 1 to %d", identities, config.MaxIdentities))
	g.Identities, g.Lifetime = identities, r.resolveInterval("lifetime", lifetime)
	return g
}

func (r *resolver) resolveGateway(c config.Gateway) exit.Gateway {
	defaults, line := r.resolveDefaults(c.SourceOptions), r.expandExitLine(c.URL)
	r.rejectIf(exit.IsLocalURL(line), `an address or prefix of this machine is written after "exit"`)
	gateway, err := list.ParseGateway(line, defaults, c.Rotating)
	r.recordError(err)
	unescapeCredentials(&gateway.Template)
	return r.withIdentities(gateway, c.Identities, c.Lifetime)
}
