package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/source"
)

const trustUsage = "PEM file with roots to trust for origins and https exits, beside the system's (repeatable)"

// The environment variables from which serve takes credentials.
const (
	authVariable     = "EXITVANE_AUTH"
	passwordVariable = "EXITVANE_PASSWORD"
)

func newServeCommand() *cobra.Command {
	s := standaloneServer{logLevel: "INFO"}
	var lists []string
	var auth, scheme string
	var hasCache bool
	cmd := &cobra.Command{
		Use:   "serve --exits FILE [--listen ADDR] [--auth USER:PASS] [--inspect] [--cache]",
		Short: "Runs one forward proxy over a list of exits, without a Caddyfile",
		Long: `Runs a forward proxy that spreads requests over the exits in a list. HTTP
clients, SOCKS5 clients and the dashboard share one port.

Only clients on this machine are served, unless --auth or --allow-clients is
given. To keep the password off the command line, write --auth USER and set
` + passwordVariable + `, or set ` + authVariable + ` to USER:PASS.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(lists) == 0 {
				return errors.New("--exits FILE is required; to try exitvane without a list, run `caddy exitvane demo`")
			}
			for _, source := range lists {
				s.handler.Lists = append(s.handler.Lists, config.List{Source: source, SourceOptions: config.SourceOptions{Scheme: scheme}})
			}
			if hasCache {
				s.handler.Cache = new(config.Cache)
			}
			return s.runServe(cmd, auth)
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&lists, "exits", nil, "File or URL with a list of exits (repeatable)")
	flags.StringVar(&scheme, "scheme", "", "Protocol of the exits whose lines name none (default http)")
	s.addAddressFlags(cmd)
	flags.StringVar(&auth, "auth", "", "USER:PASS that clients must give")
	flags.StringSliceVar(&s.handler.AllowClients, "allow-clients", nil, "CIDRs that clients must come from")
	flags.BoolVar(&s.handler.Inspect.All, "inspect", false, "Open TLS tunnels, to see statuses and block pages; clients must trust the CA")
	flags.BoolVar(&hasCache, "cache", false, "Keep scripts, stylesheets, images, fonts and media in a shared cache of 1GB; HTTPS needs --inspect")
	flags.StringArrayVar(&s.handler.Trust, "trust", nil, trustUsage)
	flags.StringVar(&s.handler.Policy.Name, "policy", "", "Built-in policy: balanced (default), one-strike or cautious")
	flags.StringVar(&s.app.State, "state", "", "Directory or valkey:// URL for what is learned, or off (default: Caddy's data directory)")
	return cmd
}

func (s *standaloneServer) runServe(cmd *cobra.Command, auth string) error {
	if err := s.configureAccount(auth); err != nil {
		return err
	}
	if !s.hasAccessControl() && s.excludesLoopback() {
		return fmt.Errorf("no client could use --listen %s, since only loopback clients are served without a login; add --auth USER:PASS or --allow-clients CIDR", s.listen)
	}
	caddy.TrapSignals()
	if err := s.startServer(cmd.ErrOrStderr()); err != nil {
		return err
	}
	lists, err := waitForFirstLists()
	if err != nil {
		return errors.Join(err, caddy.Stop())
	}
	var p printer
	p.printLists(lists)
	s.printAddresses(&p)
	s.printExamples(&p)
	p.printParagraph("Press Ctrl-C to stop.")
	_, _ = p.WriteTo(cmd.OutOrStdout())
	select {}
}

func (s *standaloneServer) hasAccessControl() bool {
	return len(s.handler.BasicAuth)+len(s.handler.AllowClients) > 0
}

// configureAccount adds the account that --auth and the environment describe, if any.
func (s *standaloneServer) configureAccount(template string) error {
	auth, err := caddyshim.ExpandPlaceholders(template)
	if err := cmp.Or(caddyshim.RejectShellVariable(template), err); err != nil {
		return fmt.Errorf("--auth: %w", err)
	}
	auth = cmp.Or(auth, os.Getenv(authVariable))
	user, password, _ := strings.Cut(auth, ":")
	switch password = cmp.Or(password, os.Getenv(passwordVariable)); {
	case auth == "" && password == "":
		return nil
	case user == "":
		return errors.New("there is a password but no user; write --auth USER, with the password in " + passwordVariable)
	case password == "":
		return errors.New("--auth has no password; write --auth USER:PASS, or put the password in " + passwordVariable)
	}
	// Passing the password through the environment keeps it out of the config that the admin API shows.
	s.handler.BasicAuth = []config.User{{Name: user, Password: "{env." + passwordVariable + "}"}}
	return os.Setenv(passwordVariable, password)
}

// waitForFirstLists waits until each list has been read once. A refresh would fetch a URL twice in a row, which providers limit.
func waitForFirstLists() ([]source.Status, error) {
	app, err := caddy.ActiveContext().AppIfConfigured(appID)
	for ; err == nil; time.Sleep(20 * time.Millisecond) {
		lists := app.(interface{ Sources() []source.Status }).Sources()
		for _, l := range lists {
			if l.Error != "" && l.Exits == 0 {
				return nil, fmt.Errorf("cannot use %s: %s", l.Source, l.Error)
			}
		}
		if !slices.ContainsFunc(lists, func(l source.Status) bool { return l.Loaded.IsZero() }) {
			return lists, nil
		}
	}
	return nil, err
}

func (p *printer) printLists(lists []source.Status) {
	const maxProblemsShown = 5
	for _, l := range lists {
		skipped := ""
		if l.Skipped > 0 {
			skipped = ", and skipped " + formatCount(l.Skipped, "line")
		}
		p.printLine("Read %s from %s%s.", formatCount(l.Exits, "exit"), l.Source, skipped)
		for _, problem := range l.Problems[:min(len(l.Problems), maxProblemsShown)] {
			p.printLine("  %s", problem)
		}
	}
}

func (s *standaloneServer) printAddresses(p *printer) {
	p.printParagraph("Proxy      http://%[1]s (also socks5h://%[1]s)", s.getLocalAddress())
	if !s.excludesLoopback() {
		p.printLine("Dashboard  http://%s%s", s.getLocalAddress(), admin.Prefix)
	}
	if s.boundAdmin != "" {
		p.printLine("Status     caddy exitvane status --address %s", s.boundAdmin)
	}
	if s.bound.IP.IsUnspecified() && !s.hasAccessControl() {
		p.printParagraph("The port is open on all interfaces, but other machines are refused until you add --auth or --allow-clients.")
	}
}

func (s *standaloneServer) printExamples(p *printer) {
	proxy, curlFlags, pythonFlags := "http://"+s.getLocalAddress(), "", ""
	if len(s.handler.BasicAuth) == 0 {
		p.printParagraph("Try:")
	} else {
		p.printParagraph("Try, with your password in place of PASSWORD:")
		proxy = "http://" + url.UserPassword(s.handler.BasicAuth[0].Name, "PASSWORD").String() + "@" + s.getLocalAddress()
	}
	if s.handler.Inspect.All {
		p.printLine("  curl -x %s -o exitvane-ca.pem http://exitvane.internal/ca.pem", proxy)
		curlFlags, pythonFlags = " --cacert exitvane-ca.pem", `, verify="exitvane-ca.pem"`
	}
	p.printLine("  curl -x %s%s -I https://example.com/", proxy, curlFlags)
	p.printLine(`  python3 -c 'import requests; print(requests.get("https://example.com/", proxies={"all": "%s"}%s).status_code)'`, proxy, pythonFlags)
}
