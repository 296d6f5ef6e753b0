package cli

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	caddycmd "github.com/caddyserver/caddy/v2/cmd"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/exitvane/exitvane/internal/admin"
)

// client implements the commands that call a running server's admin endpoint.
type client struct {
	// send may, as Caddy's client does, return an HTTP error status as an error whose text ends with the body.
	send       func(address, method, uri string, header http.Header, body io.Reader) (*http.Response, error)
	address    string
	out        io.Writer
	printsJSON bool
}

func (c *client) newCommands() []*cobra.Command {
	return []*cobra.Command{c.newExitsCommand(), c.newExplainCommand(), c.newLimitsCommand(), c.newMatrixCommand(), c.newRequestsCommand(), c.newStatusCommand()}
}

// bindCommand adds the flags that locate the admin endpoint, as for `caddy reload`, and a string flag for each
// entry of usageByFlag. run gets the values of those, and of any flag added later, as a query.
func (c *client) bindCommand(cmd *cobra.Command, usageByFlag map[string]string, run func(query url.Values, args []string) error) *cobra.Command {
	clientFlags := pflag.NewFlagSet("", pflag.ContinueOnError)
	address := clientFlags.String("address", "", "The admin endpoint, if it is not $CADDY_ADMIN or localhost:2019")
	configFile := clientFlags.StringP("config", "c", "", "A config file from which to take the admin endpoint's address")
	adapter := clientFlags.StringP("adapter", "a", "", "The adapter for --config")
	clientFlags.BoolVar(&c.printsJSON, "json", false, "Print the server's response as JSON")
	cmd.Flags().AddFlagSet(clientFlags)
	for name, usage := range usageByFlag {
		cmd.Flags().String(name, "", usage)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		c.out = cmd.OutOrStdout()
		if c.address, err = caddycmd.DetermineAdminAPIAddress(strings.TrimSuffix(strings.TrimPrefix(*address, "http://"), "/"), nil, *configFile, *adapter); err != nil {
			return err
		}
		query := url.Values{}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if value := f.Value.String(); clientFlags.Lookup(f.Name) == nil && value != "" && (f.Value.Type() != "bool" || value == "true") {
				query.Set(f.Name, value)
			}
		})
		return run(query, args)
	}
	return cmd
}

// getAndPrint prints the response to a GET of uri, as JSON or through render.
func getAndPrint[Response any](c *client, uri string, render func(*printer, *Response)) error {
	return sendAndPrint(c, http.MethodGet, uri, nil, render)
}

func sendAndPrint[Response any](c *client, method, uri string, body io.Reader, render func(*printer, *Response)) error {
	var response Response
	raw, err := c.fetchJSON(method, uri, body, &response)
	if err != nil {
		return err
	}
	var p printer
	if c.printsJSON {
		p.printJSON(raw)
	} else {
		render(&p, &response)
	}
	_, err = p.WriteTo(c.out)
	return err
}

// fetchJSON decodes the response into target and also returns its body. uri is relative to admin.Prefix.
func (c *client) fetchJSON(method, uri string, requestBody io.Reader, target any) ([]byte, error) {
	response, err := c.send(c.address, method, admin.Prefix+uri, nil, requestBody)
	if err != nil {
		return nil, c.translateError(err.Error())
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, fmt.Errorf("the response from %s was truncated: %w", c.address, err)
	} else if response.StatusCode != http.StatusOK || json.Unmarshal(body, target) != nil {
		return nil, c.translateError(fmt.Sprintf("HTTP %d: %s", response.StatusCode, body))
	}
	return bytes.TrimSpace(body), nil
}

// translateError works on the text of an error, since Caddy's client wraps no cause.
func (c *client) translateError(text string) error {
	var body struct{ Error string }
	switch start := strings.Index(text, `{"error"`); {
	case start >= 0 && json.Unmarshal([]byte(text[start:]), &body) == nil:
		text = body.Error
	case strings.Contains(text, ": dial "):
		cause := strings.TrimSpace(text[strings.LastIndex(text, ":")+1:])
		text = fmt.Sprintf("no server responds at %s (%s); start one with `caddy exitvane serve --exits FILE` or `caddy run`, "+
			"or name its admin endpoint with --address", c.address, cause)
	case strings.Contains(text, "HTTP "):
		text = c.address + " is not the admin endpoint of a Caddy with exitvane; name that with --address"
	}
	return errors.New(sanitizeForTerminal(text))
}
