// Package classify classifies responses: whether the origin has blocked us,
// and whether an error was written by the exit and not by the origin.
package classify

import (
	"errors"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/exitvane/exitvane/internal/blockrule"
	"github.com/exitvane/exitvane/internal/h1"
)

// Response is the head of a response, with the request's Method and Path if those are known.
type Response struct {
	Method, Path string
	Status       int
	Header       h1.Header
}

// isSuccessfulGet reports whether block_unless rules apply to the response.
func (r Response) isSuccessfulGet() bool {
	return r.Method == http.MethodGet && r.Status == http.StatusOK
}

// hasWholePage reports whether the response's body is meant to be a complete representation.
func (r Response) hasWholePage() bool {
	switch r.Status {
	case http.StatusNoContent, http.StatusResetContent, http.StatusPartialContent, http.StatusNotModified:
		return false
	}
	return r.Status >= http.StatusOK && r.Method != http.MethodHead
}

func (r Response) isRedirect() bool { return r.Status/100 == 3 }

// Config is the user's block rules for one origin.
type Config struct {
	BlockIf, BlockUnless []blockrule.Rule
	// Off are the vendors whose signals are ignored.
	Off []string
}

// AppendRules adds the rules of more, which are tried after those of c.
func (c Config) AppendRules(more Config) Config {
	return Config{slices.Concat(c.BlockIf, more.BlockIf), slices.Concat(c.BlockUnless, more.BlockUnless), slices.Concat(c.Off, more.Off)}
}

// matcher is a compiled rule.
type matcher struct {
	blockrule.Rule
	name string
	// matchBody is nil for a rule about the head.
	matchBody func(page []byte) bool
}

func compileRules(directive blockrule.Directive, rules []blockrule.Rule) (matchers []matcher, err error) {
	for _, rule := range rules {
		if err := directive.CheckRule(rule); err != nil {
			return nil, err
		}
		m := matcher{Rule: rule, name: directive.FormatRule(rule)}
		if rule.Body != "" {
			m.matchBody = newMultiMatcher(rule.Body).matchesAny
		} else if rule.BodyRegexp != "" {
			m.matchBody = regexp.MustCompile(rule.BodyRegexp).Match
		}
		matchers = append(matchers, m)
	}
	return matchers, nil
}

func (m *matcher) matchHeader(r Response) bool {
	return m.Header != nil && fieldContains(r.Header, m.Header.Name, m.Header.Value) ||
		m.Redirect != "" && r.isRedirect() && fieldContains(r.Header, "Location", m.Redirect)
}

// Detector finds blocks by the user's rules and by the vendors' signals. The
// zero Detector knows the signals only. It is safe for concurrent use.
type Detector struct {
	// A response is a block if it matches a forbidden rule, or fails to match a required one.
	forbidden, required []matcher
	off                 []string
	// hasForbiddenPattern is set by a block_if body_regexp, which reads JSON and plain text as well as HTML.
	hasForbiddenPattern, hasRequiredBody bool
}

// New checks a Config and compiles it.
func New(c Config) (*Detector, error) {
	forbidden, forbiddenErr := compileRules(blockrule.BlockIf, c.BlockIf)
	required, requiredErr := compileRules(blockrule.BlockUnless, c.BlockUnless)
	return &Detector{
		forbidden: forbidden, required: required, off: c.Off,
		hasForbiddenPattern: slices.ContainsFunc(forbidden, func(m matcher) bool { return m.BodyRegexp != "" }),
		hasRequiredBody:     slices.ContainsFunc(required, func(m matcher) bool { return m.matchBody != nil }),
	}, errors.Join(forbiddenErr, requiredErr, blockrule.CheckVendors(c.Off))
}

// MatchHead names the rule by which a response's status and headers show a block, or
// returns "". The statuses of rotate_on are left to the engine.
func (d *Detector) MatchHead(r Response) (rule string) {
	for i := range d.forbidden {
		if m := &d.forbidden[i]; slices.Contains(m.Status, r.Status) {
			return "block_if status " + strconv.Itoa(r.Status)
		} else if m.matchHeader(r) {
			return m.name
		}
	}
	if vendor, signal := findHeadSignal(r); d.isEnabled(vendor) {
		return signal
	}
	for i := range d.required {
		if m := &d.required[i]; m.matchBody == nil && r.isSuccessfulGet() && !m.matchHeader(r) {
			return m.name
		}
	}
	return ""
}

// HasRequirements reports whether block_unless rules apply to a response, and whether any of them reads its body.
func (d *Detector) HasRequirements(r Response) (applies, readsBody bool) {
	return r.isSuccessfulGet() && len(d.required) > 0, d.hasRequiredBody
}

func (d *Detector) isEnabled(vendor string) bool {
	return vendor != "" && !slices.Contains(d.off, vendor) && !slices.Contains(d.off, blockrule.AllVendors)
}

// NeedsBody reports whether ScanBody must be called for a response: it is a whole
// page of a type that some rule reads, in a known encoding, and is not marked as a stream.
func (d *Detector) NeedsBody(r Response) bool {
	media := parseMediaKind(r.Header)
	if media == otherMedia || !r.hasWholePage() || fieldContains(r.Header, "X-Accel-Buffering", "no") || parseCoding(r.Header) == "" {
		return false
	}
	return r.isSuccessfulGet() && d.hasRequiredBody || r.Header.Get("Content-Length") != "0" && (media == htmlMedia || d.hasForbiddenPattern)
}

// ScanResult is what the beginning of a body shows.
type ScanResult struct {
	// Rule is the one by which the response is a block, if any.
	Rule string
	// Undecided means that a text which block_unless requires may come later: see ScanCompleteBody.
	Undecided bool
	Title     string
}

// ScanBody reads the beginning of a body. prefix is the body as received, still compressed,
// and may end anywhere; isComplete says that nothing follows it. It is neither changed nor retained.
func (d *Detector) ScanBody(r Response, prefix []byte, isComplete bool) (result ScanResult) {
	isComplete = isComplete && len(prefix) <= MaxPrefix
	decodeBody(r.Header, prefix[:min(len(prefix), MaxPrefix)], MaxDecoded, func(page []byte, isWhole bool) {
		if result.Rule = d.findForbidden(r, page, isComplete && isWhole); result.Rule == "" {
			result.Title = extractTitle(page)
			result.Rule, result.Undecided = d.findUnmetRequirement(r, page, isComplete && isWhole)
		}
	})
	return result
}

// ScanCompleteBody tries the block_unless rules on a complete body. One that decompresses to more than MaxPage may stay undecided.
func (d *Detector) ScanCompleteBody(r Response, body []byte) (rule string, isUndecided bool) {
	decodeBody(r.Header, body, MaxPage+1, func(page []byte, isWhole bool) { rule, isUndecided = d.findUnmetRequirement(r, page, isWhole) })
	return rule, isUndecided
}

func (d *Detector) findForbidden(r Response, page []byte, isComplete bool) (rule string) {
	isHTML := parseMediaKind(r.Header) == htmlMedia
	for i := range d.forbidden {
		if m := &d.forbidden[i]; m.matchBody != nil && (isHTML || m.BodyRegexp != "") && m.matchBody(page) {
			return m.name
		}
	}
	if isHTML {
		if vendor, signal := findPageSignal(r, page, isComplete); d.isEnabled(vendor) {
			return signal
		}
	}
	return ""
}

func (d *Detector) findUnmetRequirement(r Response, page []byte, isComplete bool) (rule string, isUndecided bool) {
	i := slices.IndexFunc(d.required, func(m matcher) bool { return m.matchBody != nil && r.isSuccessfulGet() && !m.matchBody(page) })
	if i >= 0 && isComplete {
		return d.required[i].name, false
	}
	return "", i >= 0
}

// mediaKind is a kind of Content-Type.
type mediaKind uint8

const (
	otherMedia mediaKind = iota
	htmlMedia
	jsonMedia
	// plainMedia is plain text, or a body that states no type.
	plainMedia
)

func parseMediaKind(h h1.Header) mediaKind {
	name, _, _ := strings.Cut(h.Get("Content-Type"), ";")
	switch name = strings.ToLower(strings.TrimSpace(name)); {
	case name == "text/html", name == "application/xhtml+xml":
		return htmlMedia
	case name == "application/json", name == "text/json", strings.HasSuffix(name, "+json"):
		return jsonMedia
	case name == "text/plain", name == "":
		return plainMedia
	}
	return otherMedia
}

// fieldContains reports whether a field called name is present and contains text, in any letter case.
func fieldContains(h h1.Header, name, text string) bool {
	return slices.ContainsFunc(h, func(f h1.Field) bool { return f.Is(name) && (text == "" || containsAnyFold(f.Value, text)) })
}

// containsAnyFold reports whether text contains any of the non-empty words, in any letter case.
func containsAnyFold(text string, words ...string) bool {
	for _, word := range words {
		for i := 0; i+len(word) <= len(text); i++ {
			// Comparing the first byte spares most calls. Its case bit is known only in ASCII.
			if (text[i]|0x20 == word[0]|0x20 || word[0] >= utf8.RuneSelf) && strings.EqualFold(text[i:i+len(word)], word) {
				return true
			}
		}
	}
	return false
}
