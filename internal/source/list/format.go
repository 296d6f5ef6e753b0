package list

import (
	"fmt"
	"net/url"
	"strings"

	"github.com/exitvane/exitvane/internal/exit"
)

// FormatExit writes an exit, credentials included, as a line that reads the same:
// a URL that other tools take too, with what else is known in a comment.
func FormatExit(e exit.Exit) string {
	var line strings.Builder
	line.WriteString(string(e.Scheme) + "://")
	if e.User != "" || e.Password != "" {
		user := escapeCredential(e.User)
		// A user that looks like an IP address would be read as the host.
		if parseAddressCell(user).IsValid() {
			user = strings.ReplaceAll(user, ".", "%2E")
		}
		line.WriteString(user + ":" + escapeCredential(e.Password) + "@")
	}
	line.WriteString(e.Addr())
	if notes := FormatLabels(e); notes != "" {
		line.WriteString(" # " + notes)
	}
	return line.String()
}

// FormatLabels writes what is known of an exit besides its address, as key=value words.
func FormatLabels(e exit.Exit) string {
	var notes []string
	if e.Country != "" {
		notes = append(notes, "country="+e.Country)
	}
	if e.ASN != 0 {
		notes = append(notes, fmt.Sprint("asn=", e.ASN))
	}
	if e.Egress.IsValid() {
		notes = append(notes, "egress="+e.Egress.String())
	}
	if e.Cohort != "" {
		notes = append(notes, "cohort="+escapeCredential(e.Cohort))
	}
	return strings.Join(notes, " ")
}

// escapeCredential leaves no separator standing, which url.UserPassword would.
func escapeCredential(s string) string { return strings.ReplaceAll(url.QueryEscape(s), "+", "%20") }
