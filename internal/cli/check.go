package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/moby/sys/atomicwriter"
	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/source/list"
	"github.com/exitvane/exitvane/internal/upstream"
)

// errNoExitWorks gives the exit status 2.
var errNoExitWorks = errors.New("no exit works")

// checker probes the exits of a list. Most of its fields are the command's flags.
type checker struct {
	// source is a path, a URL, or "-" for stdin.
	source, scheme, outPath           string
	urls, trustFiles                  []string
	timeout                           time.Duration
	concurrency                       int
	requiresAll, printsJSON, isDryRun bool

	stdin          io.Reader
	stdout, stderr io.Writer
	dialer         upstream.Dialer
}

func newCheckCommand() *cobra.Command {
	var c checker
	cmd := &cobra.Command{
		Use:   "check --exits FILE [--url URL]... [--json] [--dry-run] [--out FILE]",
		Short: "Tries each exit of a list, and says which work and why the others do not",
		Long: `Fetches each URL through each exit, and prints the latency or the reason for
the failure. Without --url it only connects to the exits and sends nothing
through them. Passwords are never printed.

The exit status is 0 if an exit works, 2 if none does, and 1 for any other error.`,
		Example: `  caddy exitvane check --exits proxies.txt --dry-run
  caddy exitvane check --exits proxies.txt --url https://shop.example/ --out working.txt`,
		Args: cobra.NoArgs,
	}
	flags := cmd.Flags()
	lists := flags.StringArray("exits", nil, "The list: a file, a URL, or - for standard input")
	flags.StringArrayVar(&c.urls, "url", nil, "A URL to fetch through each exit; may be repeated")
	flags.StringVar(&c.scheme, "scheme", "", "The scheme for lines that name none (default http)")
	flags.StringArrayVar(&c.trustFiles, "trust", nil, trustUsage)
	flags.DurationVar(&c.timeout, "timeout", 10*time.Second, "How long one probe may take")
	flags.IntVar(&c.concurrency, "concurrency", 64, "How many probes run at once")
	flags.BoolVar(&c.requiresAll, "all", false, "Count an exit as working only if every URL works, not just one")
	flags.BoolVar(&c.printsJSON, "json", false, "Print the report as JSON")
	flags.BoolVar(&c.isDryRun, "dry-run", false, "Only print what was read")
	flags.StringVar(&c.outPath, "out", "", "Write the exits that work to this file")
	cmd.RunE = caddycmd.WrapCommandFuncForCobra(func(caddycmd.Flags) (int, error) {
		// serve takes several, and keeping only the last would silently omit exits from --out.
		if len(*lists) > 1 {
			return 1, errors.New("--exits is given more than once; check reads one list, so run it for each")
		}
		c.source = strings.Join(*lists, "")
		c.stdin, c.stdout, c.stderr = cmd.InOrStdin(), cmd.OutOrStdout(), cmd.ErrOrStderr()
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		// A second signal ends even a read of standard input.
		context.AfterFunc(ctx, stop)
		err := c.checkList(ctx)
		if errors.Is(err, errNoExitWorks) {
			return 2, err
		}
		return 0, err
	})
	return cmd
}

// checkList reads the list, probes it and prints the report.
func (c *checker) checkList(ctx context.Context) error {
	defaults, err := c.validateFlags()
	if err != nil {
		return err
	}
	if c.dialer.Roots, err = upstream.LoadRoots(c.trustFiles...); err != nil {
		return err
	}
	l, err := c.readList(ctx)
	if err != nil {
		return err
	}
	report := c.newReport(l, defaults)
	if c.isDryRun {
		return c.printReport(report)
	}
	var out io.WriteCloser
	if c.outPath != "" {
		// Before the probes, so that a wrong path does not waste them.
		target, _ := filepath.EvalSymlinks(c.outPath) // It fails for a new file. A link stays, and its target is replaced.
		if out, err = atomicwriter.New(cmp.Or(target, c.outPath), 0o600); err != nil {
			return fmt.Errorf("--out %s: %w", c.outPath, err)
		}
		defer out.Close() // Without a write, it leaves the file unchanged.
	}
	if err := c.probeAll(ctx, report); err != nil {
		return err
	}
	if err := c.printReport(report); err != nil {
		return err
	}
	return c.writeWorkingExits(report, out)
}

func (c *checker) validateFlags() (defaults list.Defaults, err error) {
	switch {
	case c.source == "":
		return defaults, errors.New("--exits is missing; give a file, a URL, or - for standard input")
	case c.timeout <= 0:
		return defaults, errors.New("--timeout must be above 0, such as 10s")
	case c.concurrency < 1:
		return defaults, errors.New("--concurrency must be at least 1")
	case c.isDryRun && c.outPath != "":
		return defaults, errors.New("--dry-run tries no exit, so --out would have none to write; drop one of the two")
	case c.outPath == "-":
		return defaults, errors.New("--out needs a file, as it holds passwords")
	}
	for i, target := range c.urls {
		if !policy.IsHTTPURL(target) {
			return defaults, fmt.Errorf("--url number %d must begin with http:// or https:// and name a host", i+1)
		}
	}
	err = defaults.ParseOptions(c.scheme, "", "")
	return defaults, err
}

func (c *checker) getSourceName() string {
	if c.source == "-" {
		return "standard input"
	}
	return source.Source{Location: c.source}.Name()
}

func (c *checker) readList(ctx context.Context) (l *list.List, err error) {
	if c.source != "-" {
		return source.ReadList(ctx, source.Source{Location: c.source})
	}
	data, err := list.ReadAll(c.stdin)
	if err == nil {
		l, err = list.Parse(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", c.getSourceName(), err)
	}
	return l, nil
}

// writeWorkingExits writes the working exits to out, which may be nil.
func (c *checker) writeWorkingExits(report *checkReport, out io.WriteCloser) error {
	switch working := *report.Working; {
	case out == nil && working == 0:
		return errNoExitWorks
	case out == nil:
		return nil
	case working == 0:
		return fmt.Errorf("%w, so %s was left as it is", errNoExitWorks, c.outPath)
	case report.hasResult(func(_ checkRow, cell checkCell) bool { return cell.isLocalError }):
		return fmt.Errorf("some probes failed on this machine, so %s was left as it is; lower --concurrency", c.outPath)
	}
	var lines []byte
	for _, row := range report.Exits {
		if *row.Works {
			lines = append(lines, list.FormatExit(row.exit)+"\n"...)
		}
	}
	_, err := out.Write(lines)
	if err := errors.Join(err, out.Close()); err != nil {
		return fmt.Errorf("--out: %w", err)
	}
	fmt.Fprintf(c.stderr, "Wrote %s to %s.\n", formatCount(*report.Working, "exit"), c.outPath)
	return nil
}
