package admin

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/telemetry/requestlog"
)

// queryValue matches a value in a URL's query, which a record holds as *.
var queryValue = regexp.MustCompile(`=[^&#]+`)

// newFieldFilter returns a test that a value equals exact, unless that is empty, and contains the search parameter.
func (r *request) newFieldFilter(exact, searchParam string) func(string) bool {
	matchesSearch := r.parseSearch(searchParam)
	return func(value string) bool { return matchesFilter(exact, value) && matchesSearch(value) }
}

func listRequests(r *request) (any, error) {
	text, id, failed := strings.TrimSpace(r.getParam("q")), strings.TrimSpace(r.getParam("id")), parseChoice(r, "failed", "true", "false")
	// The text may be part of a record's URL, or of the original with its values, as in a client's log.
	matchesText, matchesRedacted := newMatcher(text), newMatcher(requestlog.RedactQueryValues(text))
	matchesMasked := newMatcher(queryValue.ReplaceAllString(text, "=*"))
	matchesOrigin, matchesExit := r.newFieldFilter(r.getOriginParam(), "origin_q"), r.newFieldFilter(r.getParam("exit"), "exit_q")
	matchesUser, matchesSession := r.newFieldFilter(r.getParam("user"), "user_q"), r.newFieldFilter(r.getParam("session"), "session_q")
	rows := filterSeq(r.Requests.All(), func(record *requestlog.Request) bool {
		return matchesOrigin(record.Origin) && matchesUser(record.User) && matchesSession(record.Session) &&
			matchesFilter(id, record.ID) && matchesFilter(failed, strconv.FormatBool(record.Failed)) &&
			(matchesExit("") || slices.ContainsFunc(record.Attempts, func(a api.Attempt) bool { return matchesExit(string(a.Exit)) })) &&
			(slices.ContainsFunc([]string{record.URL, record.Origin, record.User, record.Session}, matchesText) || matchesRedacted(record.URL) || matchesMasked(record.URL))
	})
	table := newTable("requests", "-number", func(record *requestlog.Request) rowID { return rowID{strconv.FormatUint(record.Number, 10)} })
	return table.serveRows(r, mapSeq(rows, requestlog.Request.WithCurrentAttribution))
}

func showRequest(r *request) (any, error) {
	if number, err := strconv.ParseUint(r.PathValue("number"), 10, 64); err == nil {
		for record := range r.Requests.All() {
			if record.Number == number {
				return record.WithCurrentAttribution(), nil
			}
		}
	}
	return nil, newStatusError(http.StatusNotFound, "no request has the number %.80q; newer ones may have replaced it. For an attempt id, use requests?id=", r.PathValue("number"))
}
