// Package config is the schema of exitvane's JSON config. It imports only leaf packages.
//
// A field's caddyfile tag is the syntax of its directive, from which package caddyfile parses it:
// a word in brackets is optional, "…" repeats, and "{ }" allows a block.
package config

import (
	"net/http"

	"github.com/exitvane/exitvane/internal/policy"
)

// App is what all exitvane handlers share.
type App struct {
	// Pools of exits, by name.
	Pools map[string]Pool `json:"pools,omitempty" caddyfile:"pool NAME { }"`

	// Policies by name, each as its differences from the defaults. One named
	// like a built-in policy (balanced, one-strike, cautious) adjusts it.
	Policies map[string]policy.Overrides `json:"policies,omitempty" caddyfile:"policy NAME { }"`

	// Where state is stored: a directory, a valkey:// or redis:// URL, or
	// "off". Default: the directory exitvane in Caddy's data directory.
	State string `json:"state,omitempty" caddyfile:"state DIRECTORY|URL|off"`

	// A name that separates this state from others in the same store. Default: "default".
	Environment string `json:"environment,omitempty" caddyfile:"environment NAME"`

	// MMDB files that give the country and ASN of an address.
	GeoIP []string `json:"geoip,omitempty" caddyfile:"geoip FILE…"`

	// Receivers to which warnings are posted.
	Webhooks []Webhook `json:"webhooks,omitempty" caddyfile:"webhook URL { }"`
}

// Webhook is a receiver of events. In JSON, a string stands for its URL.
type Webhook struct {
	// The http:// or https:// URL to which events are posted.
	URL string `json:"url" shorthand:"true"`

	// Headers for each request.
	Header http.Header `json:"header,omitempty" caddyfile:"header NAME VALUE"`

	// The lowest level of event that is posted: info, warn or error. Default: warn.
	Level string `json:"level,omitempty" caddyfile:"level info|warn|error"`
}
