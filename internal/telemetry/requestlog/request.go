// Package requestlog keeps, in bounded memory, the recent requests that failed
// or needed more than one attempt.
package requestlog

import (
	"regexp"
	"strings"
	"time"

	"github.com/exitvane/exitvane/internal/api"
)

// Request is the record of a request, or of a tunnel whose contents cannot be seen.
type Request struct {
	// Number rises with each record. Log.Add sets it.
	Number uint64 `json:"number"`
	// Time is when the request arrived.
	Time time.Time `json:"time"`
	// ID is the Exitvane-Attempt-Id that the client was given, if any.
	ID     string `json:"id,omitempty"`
	Method string `json:"method"`
	// URL is without its query's values. A tunnel has HOST:PORT.
	URL     string `json:"url"`
	Origin  string `json:"origin"`
	User    string `json:"user,omitempty"`
	Session string `json:"session,omitempty"`
	// Probe marks a block probe, which exitvane sent by itself for that user.
	Probe bool `json:"probe,omitempty"`
	// Action is what the request led to for its session.
	Action api.Action `json:"action,omitempty"`

	// Status and Result are what the client got. Failed is false where a later attempt made up for the others.
	Status     int           `json:"status"`
	Result     string        `json:"result"`
	Failed     bool          `json:"failed"`
	DurationMS float64       `json:"duration_ms"`
	Attempts   []api.Attempt `json:"attempts"`
}

// WithCurrentAttribution is the record with its current attribution.
func (r Request) WithCurrentAttribution() Request {
	r.Attempts = append([]api.Attempt{}, r.Attempts...)
	for i, a := range r.Attempts {
		if a.Review != nil {
			r.Attempts[i].Blamed, r.Attempts[i].Because = a.Review()
		}
	}
	return r
}

// parameterList matches a query, a fragment, or a path's parameters such as ;jsessionid=….
var parameterList = regexp.MustCompile(`[?#]\S+|;[^\s/?#]+`)

// namedParameter matches a parameter that has a plain name. Anything else may be a bare token, or base64 with its padding.
var namedParameter = regexp.MustCompile(`^([\w.%\[\]-]{1,40})=[^=]`)

// RedactQueryValues puts * for each value in the query of a URL, also of one that stands in a sentence.
func RedactQueryValues(text string) string {
	return parameterList.ReplaceAllStringFunc(text, func(found string) string {
		parts := strings.Split(found[1:], "&")
		for i, part := range parts {
			parts[i] = "*"
			if match := namedParameter.FindStringSubmatch(part); match != nil {
				parts[i] = match[1] + "=*"
			}
		}
		return found[:1] + strings.Join(parts, "&")
	})
}

// maxTextLength bounds, in bytes, each text that a client or an exit can influence.
const maxTextLength = 1024

// truncateText also copies, as a short text may be a slice of a whole request head.
func truncateText(text string) string {
	if len(text) > maxTextLength {
		return strings.ToValidUTF8(text[:maxTextLength], "") + "…"
	}
	return strings.Clone(text)
}

// redactSecrets removes the secrets from a request, and bounds its size.
func (r *Request) redactSecrets() {
	r.URL, r.Result = RedactQueryValues(truncateText(r.URL)), RedactQueryValues(truncateText(r.Result))
	r.Method, r.Origin, r.User, r.Session = truncateText(r.Method), truncateText(r.Origin), truncateText(r.User), truncateText(r.Session)
	for i := range r.Attempts {
		r.Attempts[i].Result = RedactQueryValues(truncateText(r.Attempts[i].Result))
	}
}
