package resolve

import (
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/policy"
)

// expandText substitutes the placeholders in template, and rejects shell variables.
func (r *resolver) expandText(template string) string {
	r.recordError(caddyshim.RejectShellVariable(template))
	return r.expandLiteral(template)
}

// expandLiteral is expand for a text that is matched against pages, where ${name} is ordinary.
func (r *resolver) expandLiteral(template string) string {
	if r.isOffline {
		r.isDeferred = r.isDeferred || policy.Placeholder.MatchString(template)
		return template
	}
	text, err := caddyshim.ExpandPlaceholders(template)
	r.recordError(err)
	return text
}

// expandOverrides omits, if offline, the settings that hold a placeholder.
func (r *resolver) expandOverrides(overrides policy.Overrides) policy.Overrides {
	expanded := policy.Overrides{}
	for name, raw := range overrides {
		leave := r.enterStep(Step{Directive: name})
		r.recordError(caddyshim.RejectShellVariable(string(raw)))
		raw = policy.Placeholder.ReplaceAllFunc(raw, func(placeholder []byte) []byte {
			quoted, _ := json.Marshal(r.expandLiteral(string(placeholder)))
			return quoted[1 : len(quoted)-1]
		})
		if !r.isDeferred {
			expanded[name] = raw
		}
		leave()
	}
	return expanded
}

// A secret from the environment may hold any byte, and must not be parsed as
// part of an exit's line. It passes the parser with each such byte escaped
// in letters and digits, which no line format interprets.
const escapePrefix = "exitvanebyte"

var (
	gatewayPlaceholder = regexp.MustCompile(`\{(id|country|COUNTRY)\}`)
	unsafeByte         = regexp.MustCompile(gatewayPlaceholder.String() + `|[^A-Za-z0-9]|` + escapePrefix)
	escapedByte        = regexp.MustCompile(escapePrefix + `[0-9a-f]{2}`)
)

func escapeSecret(secret string) string {
	return unsafeByte.ReplaceAllStringFunc(secret, func(match string) (escaped string) {
		if gatewayPlaceholder.MatchString(match) {
			return match
		}
		for _, c := range []byte(match) {
			escaped += fmt.Sprintf("%s%02x", escapePrefix, c)
		}
		return escaped
	})
}

func unescapeCredentials(x *exit.Exit) {
	unescape := func(match string) string {
		c, _ := strconv.ParseUint(match[len(escapePrefix):], 16, 8)
		return string([]byte{byte(c)})
	}
	x.User, x.Password = escapedByte.ReplaceAllStringFunc(x.User, unescape), escapedByte.ReplaceAllStringFunc(x.Password, unescape)
}

// expandExitLine expands the line of an exit or gateway. Values that stand in its
// credentials are escaped; pass the parsed exit to unescapeCredentials.
func (r *resolver) expandExitLine(template string) (line string) {
	r.recordError(caddyshim.RejectShellVariable(template))
	masked := policy.Placeholder.ReplaceAllStringFunc(template, func(name string) string { return strings.Repeat("x", len(name)) })
	start, end := findCredentials(masked)
	copied := 0
	for _, span := range policy.Placeholder.FindAllStringIndex(template, -1) {
		value := r.expandLiteral(template[span[0]:span[1]])
		if span[0] >= start && span[1] <= end {
			// With no colon around it, the placeholder may hold both user and password.
			if user, password, hasBoth := strings.Cut(value, ":"); hasBoth && !strings.Contains(masked[start:end], ":") {
				value = escapeSecret(user) + ":" + escapeSecret(password)
			} else {
				value = escapeSecret(value)
			}
		}
		line, copied = line+template[copied:span[0]]+value, span[1]
	}
	return line + template[copied:]
}

// expandURL expands a path or URL, and percent-encodes the values that stand in a URL's credentials.
func (r *resolver) expandURL(template string) string {
	if !strings.Contains(template, "://") {
		return r.expandText(template)
	}
	return strings.ReplaceAll(r.expandExitLine(template), escapePrefix, "%")
}

// In a masked line, each placeholder is a run of x.
var hostPortFirst = regexp.MustCompile(`^(\[[^\]]*\]|[^:@]*):(x+|[\d-]+):`)

// findCredentials returns the span of user:password in user:password@host:port or host:port:user:password.
func findCredentials(masked string) (start, end int) {
	if i := strings.Index(masked, "://"); i >= 0 {
		start = i + len("://")
	}
	if address := hostPortFirst.FindString(masked[start:]); address != "" {
		return start + len(address), len(masked)
	}
	return start, max(start, strings.LastIndex(masked, "@"))
}
