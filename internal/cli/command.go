// Package cli implements the subcommands of `caddy exitvane`.
package cli

import (
	"encoding/json"
	"fmt"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/version"
)

func init() {
	caddycmd.RegisterCommand(caddycmd.Command{
		Name:  "exitvane",
		Short: "Turns a list of upstream proxies into one dependable forward proxy",
		Long: `exitvane spreads requests over a list of upstream proxies (exits) and learns,
for each exit and each site, what works.

Start with "demo", which needs no proxies, or with "serve --exits FILE".`,
		CobraFunc: func(parent *cobra.Command) {
			c := &client{send: caddycmd.AdminAPIRequest}
			addSubcommands(parent, append(c.newCommands(), newCACommand(), newCheckCommand(), newDemoCommand(), newServeCommand(), newVersionCommand())...)
		},
	})
}

func addSubcommands(parent *cobra.Command, subcommands ...*cobra.Command) *cobra.Command {
	// Without Args and RunE, cobra responds to a misspelt subcommand with help and status 0.
	parent.Args = cobra.NoArgs
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	parent.AddCommand(subcommands...)
	return parent
}

func newVersionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Prints the release and commit", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "Print JSON")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(version.ReadInfo())
		}
		_, err := fmt.Fprintln(cmd.OutOrStdout(), version.ReadInfo())
		return err
	}
	return cmd
}
