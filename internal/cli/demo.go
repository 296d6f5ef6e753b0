package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"sync"
	"syscall"
	"time"

	"github.com/caddyserver/caddy/v2"
	"github.com/caddyserver/caddy/v2/caddyconfig"
	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/policy"
)

// demoCrawlTimeout bounds the first crawl on an overloaded machine, which then sends fewer requests.
const demoCrawlTimeout = 12 * time.Second

func newDemoCommand() *cobra.Command {
	s := standaloneServer{logLevel: "ERROR"}
	cmd := &cobra.Command{
		Use:   "demo [--listen ADDR]",
		Short: "Shows the proxy at work on mock exits and sites, with no network",
		Long: `Starts mock exits and mock sites that ban, challenge and rate-limit, sends
traffic through the real proxy, and prints what it has learned. It then stays
up, with its dashboard, until it is interrupted.

Nothing leaves this machine, and nothing is left on it.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("listen") {
				s.listen = fallBackToFreePort(s.listen, cmd.ErrOrStderr())
			}
			if s.excludesLoopback() {
				return fmt.Errorf("--listen %s: the demo serves only this machine; expected a loopback address such as 127.0.0.1:8080", s.listen)
			}
			return s.runDemo(cmd)
		},
	}
	s.addAddressFlags(cmd)
	return cmd
}

// fallBackToFreePort returns address, or any loopback port if address is in use.
func fallBackToFreePort(address string, notices io.Writer) string {
	if _, err := reserveAddress(address); err != nil {
		fmt.Fprintf(notices, "%s is not free, so the demo takes another port.\n", address)
		return "127.0.0.1:0"
	}
	return address
}

func (s *standaloneServer) runDemo(cmd *cobra.Command) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	dir, err := os.MkdirTemp("", "exitvane-demo-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	// Caddy keeps the inspection CA and an id of its own in its data directory, which is the user's.
	if err := os.Setenv("XDG_DATA_HOME", dir); err != nil {
		return err
	}
	caddy.DefaultStorage.Path = caddy.AppDataDir()

	world := &demoWorld{World: mocknet.New()}
	defer world.Close()
	world.startExits()
	world.startSites()
	if err := s.configureDemo(world, dir); err != nil {
		return err
	}
	if err := s.startServer(cmd.ErrOrStderr()); err != nil {
		return err
	}
	err = s.runDemoTraffic(ctx, world, cmd.OutOrStdout())
	stop() // A second Ctrl-C now ends the process at once.
	return errors.Join(err, caddy.Stop())
}

// configureDemo configures the proxy as a user would, with the default policy and a probe.
func (s *standaloneServer) configureDemo(world *demoWorld, dir string) error {
	list, roots := filepath.Join(dir, "exits.txt"), filepath.Join(dir, "sites.pem")
	s.app = config.App{State: "off", Environment: "demo", Pools: map[string]config.Pool{
		"datacenter": {Lists: []config.List{{Source: list}}, Fallback: demoGatewayPool, Price: "$0.60/GB"},
		demoGatewayPool: {
			Gateways: []config.Gateway{{URL: world.gateway.URL(), Identities: 4, Lifetime: config.Duration(demoIdentityLifetime)}},
			Price:    "$4.50/GB", Budget: []string{"5GB/day", "40GB/month"},
		},
	}}
	s.handler = config.Handler{
		Pools:   []string{"datacenter", demoGatewayPool},
		Rules:   config.Rules{Policy: policy.Choice{Overrides: policy.Overrides{"probe_url": caddyconfig.JSON("http://ip.test/", nil)}}},
		Inspect: config.Inspect{Hosts: []string{demoAssetHost}},
		Cache:   new(config.Cache),
		Trust:   []string{roots},
	}
	for _, site := range demoSites {
		if !site.opaque {
			s.handler.Inspect.Hosts = append(s.handler.Inspect.Hosts, site.Host)
		}
	}
	return errors.Join(os.WriteFile(list, world.list, 0o600), os.WriteFile(roots, world.CAPEM(), 0o600))
}

// runDemoTraffic crawls through the proxy, prints what that has learned, and continues traffic and faults until ctx ends.
func (s *standaloneServer) runDemoTraffic(ctx context.Context, world *demoWorld, out io.Writer) error {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	world.startRecurringFaults(ctx, &tasks)

	fmt.Fprintf(out, "This demo runs mocks of %d exits (%d of them broken), a gateway and %d sites.\n", demoGatewayID, len(demoFaults), len(demoSites))
	fmt.Fprintln(out, "Nothing leaves this machine. A crawler is using them through the real proxy,")
	fmt.Fprint(out, "which has not been told what works where...\n\n")
	var p printer
	traffic := &demoTraffic{world: world, proxy: s.getLocalAddress()}
	if err := traffic.reportFirstCrawl(ctx, &p); ctx.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	traffic.startShopping(ctx, &tasks)
	traffic.startCrawling(ctx, &tasks)
	s.printAddresses(&p)
	p.printLine("Try        curl -i -x http://%s http://shop.test/", traffic.proxy)
	p.printLine("Session    curl -x http://session-me:@%s http://shop.test/", traffic.proxy)
	p.printParagraph("The crawl goes on, %d accounts log in, and bans and outages come and go.", len(demoAccounts))
	p.printLine("Within a minute, the findings will name the quota of deal.test.")
	p.printLine("Press Ctrl-C to stop.")
	_, err := p.WriteTo(out)
	for err == nil && sleepUnlessCanceled(ctx, 10*time.Second) {
		world.ClearRecords() // Only tests read the mocks' records.
	}
	return err
}

// reportFirstCrawl crawls the sites, and prints the crawler's own count beside the proxy's findings.
func (t *demoTraffic) reportFirstCrawl(ctx context.Context, p *printer) error {
	if t.ca = []byte(fetchPage(ctx, t.newClient(""), "http://exitvane.internal/ca.pem", "")); len(t.ca) == 0 {
		return errors.New("the demo's proxy did not return its CA")
	}
	start := time.Now()
	results := t.runFirstCrawl(ctx, demoCrawlTimeout)
	elapsed := time.Since(start)

	var (
		origins  admin.Page[api.Origin]
		findings admin.Page[analysis.Finding]
		usage    struct{ Sum admin.Usage }
	)
	direct := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for route, target := range map[string]any{"origins": &origins, "reports/findings": &findings, "reports/usage?by=pool": &usage} {
		if err := json.Unmarshal([]byte(fetchPage(ctx, direct, "http://"+t.proxy+admin.Prefix+route, "")), target); err != nil {
			return fmt.Errorf("the demo's proxy did not return %s: %w", route, err)
		}
	}
	p.printCrawlResults(results, origins.Items, elapsed)
	p.printMainFindings(findings.Items)
	sum := usage.Sum
	p.printParagraph("The cache served %d assets, which saved %s of %s, and $%.3f of $%.3f.",
		sum.CacheHits, humanize.Bytes(sum.BytesSaved), humanize.Bytes(sum.Bytes+sum.BytesSaved), sum.CostSaved, sum.Cost+sum.CostSaved)
	return nil
}

// printMainFindings prints the most important finding about each origin, those about none, and the inferred blocks.
func (p *printer) printMainFindings(findings []analysis.Finding) {
	p.printParagraph("What exitvane has learned:")
	seenOrigins := map[string]bool{}
	for _, f := range findings {
		if f.Origin == "" || !seenOrigins[f.Origin] || f.Kind == analysis.KindInferredBlock {
			p.printLine("  - %s", f.Text)
		}
		seenOrigins[f.Origin] = true
	}
}

func (p *printer) printCrawlResults(results []*crawlResult, origins []api.Origin, elapsed time.Duration) {
	retriesByHost := map[string]uint64{}
	for _, o := range origins {
		retriesByHost[o.Name] = o.LastHour.Attempts - min(o.LastHour.Attempts, o.LastHour.Requests)
	}
	var sent, delivered int64
	for _, r := range results {
		sent, delivered = sent+r.sent.Load(), delivered+r.delivered.Load()
	}
	p.printLine("The crawler got %d of %d pages in %.1f s, with no retries of its own.", delivered, sent, elapsed.Seconds())
	printTable(p, "SITE BEHAVIOUR DELIVERED RETRIES", results, func(r *crawlResult) []any {
		return []any{r.site.Host, r.site.behavior, fmt.Sprintf("%d of %d", r.delivered.Load(), r.sent.Load()), retriesByHost[r.site.Host]}
	})
}
