// Package blockrule defines the block rules of a config. Package classify applies them.
package blockrule

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/exitvane/exitvane/internal/suggest"
)

// MaxTextSize is the longest text or pattern that a rule may look for, in bytes.
const MaxTextSize = 1024

// AllVendors stands for every vendor in `challenges off`.
const AllVendors = "all"

var vendors = strings.Fields(AllVendors + " akamai amazon anubis aws cloudflare datadome google imperva kasada linkedin perimeterx safeline vercel")

// CheckVendors checks the names of suppliers of bot challenges, and offers the nearest for one that is unknown.
func CheckVendors(names []string) error {
	for _, name := range names {
		if !slices.Contains(vendors, name) {
			return suggest.NewUnknownNameError("challenge vendor", name, vendors)
		}
	}
	return nil
}

// Rule is what a block_if or block_unless line looks for. Exactly one field is set.
type Rule struct {
	// Status matches a response with any of these statuses. Only for block_if.
	Status []int `json:"status,omitempty"`
	// Header matches a response by one of its headers.
	Header *HeaderRule `json:"header,omitempty"`
	// Body matches a response that holds this text, in this letter case.
	Body string `json:"body,omitempty"`
	// BodyRegexp matches a response in which this RE2 pattern is found.
	BodyRegexp string `json:"body_regexp,omitempty"`
	// Redirect matches a 3xx response whose Location holds this text, in any letter case. Only for block_if.
	Redirect string `json:"redirect,omitempty"`
}

// HeaderRule matches a header of a response.
type HeaderRule struct {
	// Name is the header's name.
	Name string `json:"name"`
	// Value is text that the header must hold, in any letter case. If it is empty, the header need only be present.
	Value string `json:"value,omitempty"`
}

// Directive says whether a response is a block when it matches a rule, or when it does not.
type Directive string

// The directives.
const (
	BlockIf     Directive = "block_if"
	BlockUnless Directive = "block_unless"
)

// OwnsRule reports whether a result of FormatRule is one of the directive's.
func (d Directive) OwnsRule(rule string) bool { return strings.HasPrefix(rule, string(d)) }

// Kinds are the words that may follow the directive.
func (d Directive) Kinds() []string {
	if d == BlockUnless {
		return []string{"header", "body", "body_regexp"}
	}
	return []string{"status", "header", "body", "body_regexp", "redirect"}
}

// ParseRule reads the words after the directive.
func (d Directive) ParseRule(args []string) (rule Rule, err error) {
	if len(args) < 2 {
		return rule, fmt.Errorf("%s needs a kind and a value; the kinds are %s", d, strings.Join(d.Kinds(), ", "))
	}
	switch kind, values := args[0], args[1:]; {
	case !slices.Contains(d.Kinds(), kind):
		return rule, suggest.NewUnknownNameError("kind", kind, d.Kinds())
	case kind == "status":
		if rule.Status, err = parseStatuses(values); err != nil {
			return rule, err
		}
	case kind == "header" && len(values) <= 2:
		rule.Header = &HeaderRule{Name: strings.TrimSuffix(values[0], ":"), Value: strings.Join(values[1:], " ")}
	case len(values) > 1:
		return rule, fmt.Errorf("%s %s looks for one text; put it in quotes if it has spaces, and give other texts their own lines", d, kind)
	default:
		*map[string]*string{"body": &rule.Body, "body_regexp": &rule.BodyRegexp, "redirect": &rule.Redirect}[kind] = values[0]
	}
	return rule, d.CheckRule(rule)
}

// parseStatuses reads statuses, and classes such as 5xx.
func parseStatuses(words []string) (statuses []int, err error) {
	for _, word := range words {
		digits, isClass := strings.CutSuffix(strings.ToLower(word), "xx")
		first, err := strconv.Atoi(digits)
		if err != nil || isClass && len(digits) != 1 {
			return nil, fmt.Errorf("block_if status %q is not a status such as 418 or 5xx", word)
		}
		count := 1
		if isClass {
			first, count = 100*first, 100
		}
		for i := range count {
			statuses = append(statuses, first+i)
		}
	}
	return statuses, nil
}

// CheckRule returns what is wrong with a rule, if anything.
func (d Directive) CheckRule(r Rule) error {
	isSet := map[string]bool{"status": len(r.Status) > 0, "header": r.Header != nil, "body": r.Body != "", "body_regexp": r.BodyRegexp != "", "redirect": r.Redirect != ""}
	kinds := slices.DeleteFunc(BlockIf.Kinds(), func(kind string) bool { return !isSet[kind] })
	if len(kinds) != 1 || !slices.Contains(d.Kinds(), kinds[0]) {
		return fmt.Errorf("a %s rule needs exactly one of %s, with a value that is not empty", d, strings.Join(d.Kinds(), ", "))
	}
	for _, status := range r.Status {
		if status < 200 || status > 999 {
			return fmt.Errorf("%s status %d is not between 200 and 999", d, status)
		}
	}
	text := r.Body + r.BodyRegexp + r.Redirect
	if r.Header != nil {
		if !httpguts.ValidHeaderFieldName(r.Header.Name) {
			return fmt.Errorf("%s header %q is not a header name; expected NAME [TEXT]", d, r.Header.Name)
		}
		text = r.Header.Value
	}
	if len(text) > MaxTextSize {
		return fmt.Errorf("a %s text has %d bytes; the limit is %d", d, len(text), MaxTextSize)
	}
	if _, err := regexp.Compile(r.BodyRegexp); err != nil {
		return fmt.Errorf("%s body_regexp: %w; expected RE2, which has no lookaround or backreferences", d, err)
	}
	return nil
}

// FormatRule returns the rule in Caddyfile syntax.
func (d Directive) FormatRule(r Rule) string {
	switch {
	case len(r.Status) > 0:
		return fmt.Sprintf("%s status %s", d, strings.Trim(fmt.Sprint(r.Status), "[]"))
	case r.Header != nil && r.Header.Value == "":
		return fmt.Sprintf("%s header %s", d, r.Header.Name)
	case r.Header != nil:
		return fmt.Sprintf("%s header %s %q", d, r.Header.Name, r.Header.Value)
	case r.Body != "":
		return fmt.Sprintf("%s body %q", d, r.Body)
	case r.BodyRegexp != "":
		return fmt.Sprintf("%s body_regexp `%s`", d, r.BodyRegexp)
	}
	return fmt.Sprintf("%s redirect %q", d, r.Redirect)
}
