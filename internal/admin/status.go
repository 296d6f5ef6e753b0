package admin

import (
	"net/http"
	"slices"
	"strconv"
	"time"

	"github.com/exitvane/exitvane/internal/admin/analysis"
	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/source"
	"github.com/exitvane/exitvane/internal/store"
)

// Status is the response of the status route.
type Status struct {
	api.Status
	// Started is when the counts began: at the start of the process, or with a new environment.
	Started  time.Time       `json:"started"`
	Handlers []Handler       `json:"handlers"`
	Sources  []source.Status `json:"sources"`
	State    store.Status    `json:"state"`
	// Notices are the findings that need no scan of the matrix.
	Notices []analysis.Finding `json:"notices"`
}

func showStatus(r *request) (any, error) { return collectStatus(r), nil }

func collectStatus(r *request) Status {
	s := Status{Status: r.Engine.Status(), Sources: ensureNonNil(r.Sources()), State: r.Store()}
	s.Pools, s.Started, s.Handlers = ensureNonNil(s.Pools), r.Events.startTime, ensureNonNil(r.Handlers())
	for i := range s.Handlers {
		s.Handlers[i].Ports = ensureNonNil(s.Handlers[i].Ports)
	}
	s.Notices = analysis.ListNotices(r.Engine, &s.Status, s.Sources, &s.State)
	return s
}

func listSources(r *request) (any, error) {
	type indexedSource struct {
		source.Status
		// index distinguishes two URLs that differ only in what Source omits.
		index int
	}
	var rows []indexedSource
	pool := r.parsePoolParam()
	for i, status := range r.Sources() {
		if matchesFilter(pool, status.Pool) {
			rows = append(rows, indexedSource{status, i})
		}
	}
	return newTable("sources", "", func(s *indexedSource) rowID { return rowID{s.Pool, s.Source, strconv.Itoa(s.index)} }).serveRows(r, slices.Values(rows))
}

func refreshSources(r *request) (any, error) {
	r.RefreshSources(r.Context())
	return listSources(r)
}

// backupWriter begins the response at its first write, so that an earlier error can be sent as JSON.
type backupWriter struct{ *request }

func (w backupWriter) Write(p []byte) (int, error) {
	return w.beginResponse("application/octet-stream").Write(p)
}

func sendBackup(r *request) (any, error) {
	err := r.WriteBackup(backupWriter{r})
	if err != nil && r.hasResponded {
		// Aborting the connection keeps a truncated backup from looking complete.
		panic(http.ErrAbortHandler)
	}
	return nil, err
}

func listPolicies(r *request) (any, error) {
	matchesSearch := r.parseSearch("q")
	rows := filterSeq(slices.Values(r.Policies()), func(p *Policy) bool { return matchesSearch(p.Name) })
	return newTable("policies", "", func(p *Policy) rowID { return rowID{p.Name} }).serveRows(r, rows)
}

func showPolicy(r *request) (any, error) {
	var names []string
	name := r.PathValue("id")
	for _, p := range r.Policies() {
		if p.Name == name || slices.Contains(p.Aliases, name) {
			return p, nil
		}
		names = append(names, p.Name)
	}
	return nil, newStatusError(http.StatusNotFound, "no policy %q; there are %s", name, joinWords(names))
}

func listUsers(r *request) (any, error) {
	matchesSearch := r.parseSearch("q")
	rows := filterSeq(slices.Values(r.Users()), func(u *User) bool { return matchesSearch(u.Name) })
	return newTable("users", "", func(u *User) rowID { return rowID{u.Name, u.Handler} }).serveRows(r, rows)
}

func showCache(r *request) (any, error) { return r.Cache.Status(), nil }

func purgeCache(r *request) (any, error) {
	return map[string]int{"purged": r.Cache.Cache().PurgeOrigin(r.getOriginParam())}, nil
}
