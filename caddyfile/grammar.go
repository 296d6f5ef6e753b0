package caddyfile

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/suggest"
)

// directive is a field of a config struct, with the syntax from its caddyfile tag.
type directive struct {
	usage string
	field reflect.Value
}

// grammar holds the directives of one kind of block, by name.
type grammar map[string]directive

// newGrammar returns the directives that set the fields of the struct that object points to.
func newGrammar(object any) grammar {
	g, v := grammar{}, reflect.ValueOf(object).Elem()
	for _, field := range reflect.VisibleFields(v.Type()) {
		if name, usage, isDirective := strings.Cut(field.Tag.Get("caddyfile"), " "); isDirective {
			g[name] = directive{usage, v.FieldByIndex(field.Index)}
		}
	}
	return g
}

// parseBlock parses the lines of parent's block into the struct that object points to.
func parseBlock(parent line, object any) error {
	g := newGrammar(object)
	for _, l := range parent.block {
		d, isKnown := g[l.name]
		if !isKnown {
			return l.addPosition(g.newUnknownDirectiveError(parent.name, l.name))
		}
		if !d.matchesUsage(l) {
			// The arguments are not repeated, as one may be a password.
			return l.addPosition(fmt.Errorf("%[1]s is written as: %[1]s %[2]s", l.name, d.usage))
		}
		if err := parseValue(l, d.field); err != nil {
			return l.wrapError(err)
		}
	}
	return nil
}

func (d directive) matchesUsage(l line) bool {
	usage, takesBlock := strings.CutSuffix(d.usage, "{ }")
	words := strings.Fields(usage)
	required := len(words) - strings.Count(usage, "[")
	return len(l.args) >= required && (len(l.args) <= len(words) || strings.Contains(usage, "…")) && (takesBlock || len(l.block) == 0)
}

// newUnknownDirectiveError explains a name that is misspelt, or is valid in another block.
func (g grammar) newUnknownDirectiveError(parentName, name string) error {
	valid := slices.Collect(maps.Keys(g))
	_, hasNearDirective := suggest.FindNearest(name, valid)
	setting, hasNearSetting := suggest.FindNearest(name, policy.ListNames())
	switch err := suggest.NewUnknownNameError(parentName+" directive", name, valid); {
	case name == setting && name != "fallback":
		return fmt.Errorf("%s is a policy setting; put it inside `policy { … }`", name)
	case newGrammar(new(config.Handler))[name].usage != "":
		return fmt.Errorf("%s is not valid here; it belongs in the exitvane block of a site", name)
	case newGrammar(new(config.App))[name].usage != "":
		return fmt.Errorf("%s is not valid here; it belongs in the exitvane block of the global options", name)
	case !hasNearDirective && hasNearSetting && g["policy"].usage != "":
		return fmt.Errorf("%w; or did you mean %q, inside `policy { … }`?", err, setting)
	default:
		return err
	}
}

// checkUniqueNames rejects a host or user that two lines of a handler's block define.
func checkUniqueNames(handler line) error {
	lineByHost, hasUser := map[string]int{}, map[string]bool{}
	for _, l := range handler.block {
		for i, arg := range l.args {
			switch host := strings.ToLower(arg); {
			case l.name == "origin" && cmp.Or(lineByHost[host], l.token.Line) != l.token.Line:
				return l.wrapError(fmt.Errorf("%s is in the origin block of line %d already", arg, lineByHost[host]))
			case l.name == "origin":
				lineByHost[host] = l.token.Line
			case l.name == "basic_auth" && i == 0 && hasUser[arg]:
				return l.wrapError(errors.New("this user is listed twice"))
			case l.name == "basic_auth" && i == 0:
				hasUser[arg] = true
			}
		}
	}
	return nil
}
