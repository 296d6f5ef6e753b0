package admin

import (
	"cmp"
	_ "embed"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
)

// Prefix is the path under which every route lies.
const Prefix = "/exitvane/"

//go:embed openapi.yaml
var openAPI []byte

// API serves the routes for one config. It checks no access: Caddy's admin endpoint or a Dashboard does.
type API struct {
	backend Backend
	// shutdowns maps each *http.Server that has served a stream to a channel that is closed when it shuts down.
	shutdowns sync.Map
	http.Handler
}

type route struct {
	method, path string
	// serve returns what to send as JSON, unless it has written a response itself.
	serve func(*request) (any, error)
	// params are the query parameters that it takes. Others are rejected, as a
	// misspelt filter would otherwise match, or delete, everything.
	params string
}

const (
	get  = http.MethodGet
	post = http.MethodPost
	del  = http.MethodDelete

	tableParams = " limit offset after sort format"
	classParams = " range asn gateway cohort"
)

var routes = []route{
	{get, "status", showStatus, ""},
	{get, "sources", listSources, "pool" + tableParams},
	{post, "sources/refresh", refreshSources, ""},
	{get, "backup", sendBackup, ""},
	{get, "policies", listPolicies, "q" + tableParams},
	{get, "policies/{id}", showPolicy, ""},
	{get, "users", listUsers, "q" + tableParams},

	{get, "exits", listExits, "q pool state country drop" + classParams + tableParams},
	{post, "exits/disable", disableExits, "all pool country drop" + classParams},
	{post, "exits/enable", enableExits, "all pool country drop" + classParams},
	{get, "exits/{id}", showExit, ""},
	{post, "exits/{id}/release", releaseExit, ""},
	{post, "exits/{id}/disable", disableExit, ""},
	{post, "exits/{id}/enable", enableExit, ""},
	{post, "exits/{id}/probe", probeExit, ""},

	{post, "pools/{name}/exits", addPoolExits, "scheme country cohort"},
	{del, "pools/{name}/exits/{id}", removePoolExit, ""},

	{get, "origins", listOrigins, "q diagnosis" + tableParams},
	{get, "origins/{id}", showOrigin, ""},
	{post, "origins/{id}/pause", pauseOrigin, "for"},
	{post, "origins/{id}/resume", resumeOrigin, ""},
	{post, "origins/{id}/release", releaseOrigin, ""},
	{del, "origins/{id}/limit", forgetLimit, ""},
	{del, "origins/{id}/shapes/{shape}", forgetSignature, ""},

	{get, "sessions", listSessions, "q user exit demoted" + tableParams},
	{get, "sessions/{name}", showSession, "user"},
	{del, "sessions/{name}", deleteSession, "user"},
	{post, "sessions/{name}/repin", repinSession, "user"},
	{post, "sessions/{name}/restore", restoreSession, "user"},
	{post, "feedback", acceptFeedback, "user"},

	{get, "requests", listRequests, "q origin user session exit id failed origin_q user_q session_q exit_q" + tableParams},
	{get, "requests/{number}", showRequest, ""},

	{get, "matrix", listCells, "origin exit by state" + classParams + tableParams},
	{del, "matrix", forgetCells, "origin exit all"},
	{post, "matrix/release", releasePair, "origin exit"},
	{get, "heatmap", showHeatmap, "by q pool country state sort limit offset origin origin_q origin_state origin_sort origin_limit origin_offset" + classParams},

	{get, "reports/findings", reportFindings, "level origin" + tableParams},
	{get, "reports/limits", reportLimits, "origin" + tableParams},
	{get, "reports/entropy", reportEntropy, "origin" + tableParams},
	{get, "reports/clusters", reportClusters, "origin by min" + tableParams},
	{get, "reports/recovery", reportRecovery, "origin exit" + tableParams},
	{get, "reports/wasted", reportWasted, "origin" + tableParams},
	{get, "reports/drop", reportDrop, "pool" + tableParams},
	{get, "reports/affinity", reportAffinity, "format"},
	{get, "reports/usage", reportUsage, "by q since until user pool" + tableParams},

	{get, "cache", showCache, ""},
	{del, "cache", purgeCache, "origin all"},

	{get, "explain", explainRequest, "url session slot user pool country"},
	{get, "events", streamEvents, "kind level origin exit session replay"},
	{get, "openapi.yaml", serveOpenAPI, ""},
}

// New returns the routes over a backend. It does not call the backend yet.
func New(b Backend) *API {
	a := &API{backend: b}
	a.Handler = a.newHandler(routes)
	return a
}

func (a *API) newHandler(routes []route) http.Handler {
	mux, methodsByPath := http.NewServeMux(), map[string]routesByMethod{}
	handle := func(pattern string, serve func(*request) (any, error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, httpRequest *http.Request) {
			w.Header().Set("Cache-Control", "no-store")
			w.Header().Set("X-Content-Type-Options", "nosniff")
			r := &request{Request: httpRequest, Backend: &a.backend, w: w, shutdowns: &a.shutdowns}
			if response, err := serve(r); !r.hasResponded {
				writeJSON(w, response, cmp.Or(r.err, err))
			}
		})
	}
	// The mux matches paths only, since its own 404 and 405 are not JSON.
	for _, route := range routes {
		if methodsByPath[route.path] == nil {
			methodsByPath[route.path] = routesByMethod{}
			handle(Prefix+route.path, methodsByPath[route.path].dispatchRequest)
		}
		methodsByPath[route.path][route.method] = route
	}
	handle("/", func(r *request) (any, error) {
		return nil, newStatusError(http.StatusNotFound, "no route %q; %sopenapi.yaml lists them, and a / in a name is written %%2F", r.URL.Path, Prefix)
	})
	return mux
}

// routesByMethod holds the routes of one path.
type routesByMethod map[string]route

func (routes routesByMethod) dispatchRequest(r *request) (any, error) {
	route, ok := routes[r.Method]
	if r.Method == http.MethodHead {
		route, ok = routes[get]
	}
	if !ok {
		allowed := strings.Join(slices.Sorted(maps.Keys(routes)), ", ")
		r.w.Header().Set("Allow", allowed)
		return nil, newStatusError(http.StatusMethodNotAllowed, "%s is not allowed here; use %s", r.Method, allowed)
	}
	if err := r.parseQuery(route); err != nil {
		return nil, err
	}
	return route.serve(r)
}

func serveOpenAPI(r *request) (any, error) {
	return r.beginResponse("application/yaml").Write(openAPI)
}
