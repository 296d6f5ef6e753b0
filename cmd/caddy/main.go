// Command caddy is Caddy with its standard modules and exitvane built in.
package main

import (
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	_ "github.com/caddyserver/caddy/v2/modules/standard"

	_ "github.com/exitvane/exitvane"
)

func main() {
	caddycmd.Main()
}
