// Package caddyshim holds the code that depends on what Caddy does not guarantee: its
// private fields, the order in which it loads a config, and the wording of its
// errors. Read it again whenever Caddy is upgraded.
package caddyshim

import (
	"cmp"
	"errors"
	"reflect"
	"strings"

	"github.com/caddyserver/caddy/v2"
)

// AdminPort is the TCP port of the admin endpoint, or 0. Caddy has no accessor
// for it, so the config is read by reflection; should its layout change, the
// default address is protected, and an integration test fails.
func AdminPort(ctx caddy.Context) uint16 {
	getField := func(v reflect.Value, name string) reflect.Value {
		if v = reflect.Indirect(v); v.Kind() == reflect.Struct {
			return v.FieldByName(name)
		}
		return reflect.Value{}
	}
	config := getField(getField(reflect.ValueOf(ctx), "cfg"), "Admin")
	if disabled := getField(config, "Disabled"); disabled.Kind() == reflect.Bool && disabled.Bool() {
		return 0
	}
	var listen string
	if configured := getField(config, "Listen"); configured.Kind() == reflect.String {
		listen = caddy.NewReplacer().ReplaceAll(configured.String(), "")
	}
	address, _ := caddy.ParseNetworkAddress(cmp.Or(listen, caddy.DefaultAdminListen))
	return uint16(address.StartPort)
}

// TrimProvisionPrefix removes Caddy's list of the modules it was loading, which means
// nothing to someone who wrote no config.
func TrimProvisionPrefix(err error) error {
	for _, marker := range []string{"provision http.handlers.exitvane: ", "provision exitvane: "} {
		if _, rest, found := strings.Cut(err.Error(), marker); found {
			err = errors.New(rest)
		}
	}
	return err
}
