package proxy

import (
	"cmp"
	"net/http"
	"net/textproto"
	"slices"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/api"
	"github.com/exitvane/exitvane/internal/h1"
)

// isHopByHop reports whether a field is meant for one hop only, whatever Connection lists.
// Transfer-Encoding is left to the codec, which writes its own in that field's position.
func isHopByHop(f h1.Field) bool {
	return f.Is("Connection") || f.Is("Keep-Alive") || f.Is("TE") || f.Is("Upgrade") || f.HasPrefix("Proxy-") || f.HasPrefix("Exitvane-")
}

// stripHopByHop removes the hop-by-hop fields in place, except those that options names. Connection keeps only those options.
func stripHopByHop(h h1.Header, options ...string) h1.Header {
	var listed []string
	for i := range h {
		if h[i].Is("Connection") {
			h[i].Value, listed = filterOptions(h[i].Value, options, listed)
		}
	}
	return slices.DeleteFunc(h, func(f h1.Field) bool {
		switch {
		case f.Is("Connection"):
			return f.Value == ""
		case isHopByHop(f):
			return f.Is("Keep-Alive") || !slices.ContainsFunc(options, f.Is)
		}
		return slices.ContainsFunc(listed, f.Is)
	})
}

// filterOptions returns the value of Connection with only the allowed options, and appends the field names among the others to listed.
func filterOptions(value string, allowed, listed []string) (string, []string) {
	var kept string
	for element := range strings.SplitSeq(value, ",") {
		switch option := (h1.Field{Name: textproto.TrimString(element)}); {
		case slices.ContainsFunc(allowed, option.Is) && kept == "":
			kept = option.Name
		case slices.ContainsFunc(allowed, option.Is):
			kept += "," + element
		case !option.Is("keep-alive") && !option.Is("close") && len(listed) < maxListedFields:
			listed = append(listed, option.Name)
		}
	}
	return kept, listed
}

// maxListedFields bounds the work for a Connection field of thousands of options.
const maxListedFields = 128

// stripTrailer removes the hop-by-hop fields, and those that would frame or route a message.
func stripTrailer(trailer h1.Header) h1.Header {
	return slices.DeleteFunc(slices.Clone(trailer), func(f h1.Field) bool {
		return isHopByHop(f) || f.Is("Transfer-Encoding") || f.Is("Content-Length") || f.Is("Host")
	})
}

// prepareRequestHeader turns a client's header into the one for the origin, and reports whether it asks for an upgrade.
func prepareRequestHeader(r *h1.Request, inspected bool) (upgrade bool) {
	options := make([]string, 0, 4)
	// After an upgrade to h2c no request could be seen; declining one is always allowed.
	if upgrade = r.Major == 1 && r.Minor > 0 && r.ContentLength == 0 && r.Header.Has("Upgrade") &&
		r.Header.HasToken("Connection", "upgrade") && !r.Header.HasToken("Upgrade", "h2c"); upgrade {
		options = append(options, "upgrade")
	}
	if r.Header.HasToken("TE", "trailers") {
		r.Header.Set("TE", "trailers")
		options = append(options, "te")
	}
	// An inspected client takes the origin for its next hop, and origins compare these with the User-Agent.
	if inspected {
		options = append(options, "keep-alive", "close")
	}
	r.Header = stripHopByHop(r.Header, options...)
	return upgrade
}

// decrementMaxForwards applies RFC 9110, section 7.6.2, and reports whether the request may be forwarded.
func decrementMaxForwards(r *h1.Request) bool {
	if r.Method != http.MethodOptions && r.Method != http.MethodTrace {
		return true
	}
	remaining, err := strconv.ParseUint(r.Header.Get("Max-Forwards"), 10, 64)
	if err == nil && remaining > 0 {
		r.Header.Set("Max-Forwards", strconv.FormatUint(remaining-1, 10))
	}
	return err != nil || remaining > 0
}

// appendAttemptFields appends the Exitvane-* fields for a, or for the last attempt if a is nil.
func (c *requestState) appendAttemptFields(h h1.Header, a *upstreamAttempt) h1.Header {
	h.Add("Exitvane-Attempts", strconv.Itoa(c.Attempts()))
	if a = cmp.Or(a, c.last); a == nil {
		return h
	}
	id := a.lease.ExitID()
	h.Add("Exitvane-Exit", string(id))
	c.attemptID = c.encodeAttemptID(id)
	h.Add("Exitvane-Attempt-Id", c.attemptID)
	if c.Session == "" {
		return h
	}
	h.Add("Exitvane-Action", string(cmp.Or(c.action, api.Keep)))
	if expires, _ := a.lease.Pin(); !expires.IsZero() {
		h.Add("Exitvane-Pin-Expires", expires.UTC().Format(http.TimeFormat))
	}
	return h
}
