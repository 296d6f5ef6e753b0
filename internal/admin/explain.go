package admin

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/exitvane/exitvane/internal/proxy/access"
)

func explainRequest(r *request) (any, error) {
	target, ok := parseTarget(r.getParam("url"))
	if !ok {
		// The URL is not repeated, as it may hold a password.
		return nil, newBadRequestError("parameter url must be an http or https URL, such as https://shop.example/cart")
	}
	client := access.Client{
		User: r.getParam("user"), Session: r.getParam("session"), Slot: r.getParam("slot"),
		Pool: r.parsePoolParam(), Country: strings.ToLower(r.getParam("country")),
	}
	if client.Session != "" && client.Slot != "" {
		return nil, newBadRequestError("a request has a session or a slot, never both")
	}
	resolved, err := r.ResolveRequest(target.String(), client)
	if err != nil {
		return nil, wrapWithStatus(http.StatusBadRequest, err)
	}
	explanation := r.Engine.ExplainRequest(resolved)
	explanation.Steps, explanation.Candidates = ensureNonNil(explanation.Steps), ensureNonNil(explanation.Candidates)
	return explanation, nil
}

// parseTarget assumes https for a URL without a scheme.
func parseTarget(text string) (*url.URL, bool) {
	if scheme, _, found := strings.Cut(text, "://"); !found || strings.ContainsAny(scheme, "/?#") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, false
	}
	u.User = nil
	return u, true
}
