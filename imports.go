// Package exitvane registers the plugin with Caddy, so that xcaddy needs only
// the module path.
package exitvane

import (
	_ "github.com/exitvane/exitvane/caddyfile"    // the Caddyfile syntax
	_ "github.com/exitvane/exitvane/internal/cli" // the commands
	_ "github.com/exitvane/exitvane/module"       // the app and handlers
)
