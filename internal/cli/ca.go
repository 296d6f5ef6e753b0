package cli

import (
	"cmp"
	"encoding/json"
	"encoding/pem"
	"fmt"

	"github.com/caddyserver/caddy/v2"
	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/caddyshim"
)

const trustAdvice = `
This CA signs the certificates that clients see under inspect. It is installed nowhere.
Save it with "caddy exitvane ca > exitvane-ca.pem", and give it only to clients of the proxy:

  curl      curl --cacert exitvane-ca.pem …
  Python    export REQUESTS_CA_BUNDLE=$PWD/exitvane-ca.pem   (requests)
            export SSL_CERT_FILE=$PWD/exitvane-ca.pem        (httpx, urllib)
  Node      export NODE_EXTRA_CA_CERTS=$PWD/exitvane-ca.pem
  Chromium  certutil -d sql:$HOME/.pki/nssdb -A -t C,, -n exitvane -i exitvane-ca.pem   (Linux)
            or import it at chrome://certificate-manager

The curl and Python settings replace the usual roots. If only some origins are
inspected, append the file to a copy of your system's bundle.
`

func newCACommand() *cobra.Command {
	var configFile, adapter string
	cmd := &cobra.Command{
		Use:   "ca [--config FILE [--adapter NAME]]",
		Short: "Prints the CA that clients must trust under inspect",
		Long: `Prints the certificate of the CA that inspect signs with, as PEM on standard
output, and advice for common clients on standard error. The CA is created if
there is none yet. Run this as the user who runs the server.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var config caddy.Config
			if configFile != "" {
				raw, _, _, err := caddycmd.LoadConfig(configFile, adapter)
				if err := cmp.Or(err, json.Unmarshal(raw, &config)); err != nil {
					return fmt.Errorf("reading %s: %w", configFile, err)
				}
			}
			ctx, err := caddy.ProvisionContext(&caddy.Config{StorageRaw: config.StorageRaw, Logging: newQuietLogging("ERROR")})
			if err != nil {
				return err
			}
			ca, err := caddyshim.OpenAuthority(ctx)
			if err != nil {
				return err
			}
			if err := pem.Encode(cmd.OutOrStdout(), &pem.Block{Type: "CERTIFICATE", Bytes: ca.RootCertificate().Raw}); err != nil {
				return err
			}
			cmd.PrintErr(trustAdvice)
			return nil
		},
	}
	cmd.Flags().StringVarP(&configFile, "config", "c", "", "Config whose storage holds the CA, if that is not Caddy's default")
	cmd.Flags().StringVarP(&adapter, "adapter", "a", "", "Name of the config's adapter")
	return cmd
}
