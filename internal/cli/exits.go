package cli

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/exitvane/exitvane/internal/admin"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/source/list"
)

func (c *client) newExitsCommand() *cobra.Command {
	parent := &cobra.Command{Use: "exits", Short: "Adds exits to a running server, and removes them"}
	parent.PersistentFlags().String("pool", "", "The pool, if the server has several")
	add := c.bindCommand(&cobra.Command{
		Use:   "add [--pool NAME] [FILE|EXIT|-]...",
		Short: "Adds exits to a pool of a running server",
		Long: `Adds the exits in a file, on standard input (-, or no argument), or in an
argument. They are kept with the state, and reach a cluster's other nodes.`,
		Example: "  caddy exitvane exits add new.txt\n  echo 203.0.113.7:3128:ann:secret | caddy exitvane exits add --pool main",
	}, map[string]string{
		"scheme":  "The protocol of lines that name none (default http)",
		"country": "The country of lines that name none",
		"cohort":  "A label for these exits",
	}, func(query url.Values, sources []string) error { return c.addExits(query, sources, parent.InOrStdin()) })
	remove := c.bindCommand(&cobra.Command{
		Use:   "remove [--pool NAME] ID...",
		Short: "Removes exits that were added with `exits add`",
		Args:  cobra.MinimumNArgs(1),
	}, nil, c.removeExits)
	return addSubcommands(parent, add, remove)
}

// addExits adds the exits in each source: a file, "-" for stdin, or one exit written as a line of a list.
func (c *client) addExits(query url.Values, sources []string, stdin io.Reader) error {
	route, err := c.findExitsRoute(query.Get("pool"))
	if err != nil {
		return err
	}
	if query.Del("pool"); len(sources) == 0 {
		sources = []string{"-"}
	}
	// Every source is read first, so that a mistyped one adds nothing.
	bodies := make([][]byte, len(sources))
	for i, source := range sources {
		if bodies[i], err = readExitSource(source, stdin); err != nil {
			return fmt.Errorf("argument %d: %w", i+1, err)
		}
	}
	for _, body := range bodies {
		if err := sendAndPrint(c, http.MethodPost, route+"?"+query.Encode(), bytes.NewReader(body), (*printer).printAddedExits); err != nil {
			return err
		}
	}
	return nil
}

// readExitSource does not quote source in its error, as it may hold a password.
func readExitSource(source string, stdin io.Reader) ([]byte, error) {
	if source == "-" {
		return list.ReadAll(stdin)
	}
	file, openErr := os.Open(source)
	if openErr == nil {
		defer file.Close()
		return list.ReadAll(file)
	}
	if _, err := list.ParseLine(source, list.Defaults{}); err != nil {
		return nil, fmt.Errorf("it is neither a readable file (%w) nor an exit (%w)", errors.Unwrap(openErr), err)
	}
	return []byte(source), nil
}

func (p *printer) printAddedExits(response *admin.AddedExits) {
	for _, id := range response.Exits {
		p.printLine("%s", id)
	}
	for _, problem := range response.Problems {
		p.printLine("Skipped %s", problem)
	}
	p.printLine("Added %s to pool %s; %d had been added before.", formatCount(response.Added, "exit"), response.Pool, len(response.Exits)-response.Added)
	p.printUnstoredWarning(response.Stored)
}

func (p *printer) printUnstoredWarning(stored bool) {
	if !stored {
		p.printLine("State is off or cannot be saved now, so a restart would undo this.")
	}
}

func (c *client) removeExits(query url.Values, ids []string) error {
	route, err := c.findExitsRoute(query.Get("pool"))
	for ; err == nil && len(ids) > 0; ids = ids[1:] {
		// A line with credentials must not reach the server's log as part of a path.
		if exits, err := list.ParseLine(ids[0], list.Defaults{}); err == nil && len(exits) == 1 {
			ids[0] = string(exits[0].ID())
		}
		err = sendAndPrint(c, http.MethodDelete, route+"/"+url.PathEscape(ids[0]), nil, func(p *printer, response *admin.RemovedExit) {
			p.printLine("Removed %s from pool %s.", response.Exit, response.Pool)
			p.printUnstoredWarning(response.Stored)
		})
	}
	return err
}

// findExitsRoute takes an empty pool to mean the server's only one.
func (c *client) findExitsRoute(pool string) (string, error) {
	if pool == "" {
		var status api.Status
		if _, err := c.fetchJSON(http.MethodGet, "status", nil, &status); err != nil {
			return "", err
		}
		var names []string
		for _, view := range status.Pools {
			names = append(names, view.Name)
		}
		if len(names) != 1 {
			return "", fmt.Errorf("the server has the pools %s; choose one with --pool", english.WordSeries(names, "and"))
		}
		pool = names[0]
	}
	return "pools/" + url.PathEscape(pool) + "/exits", nil
}
