package caddyfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/caddyserver/caddy/v2/caddyconfig/caddyfile"

	"github.com/exitvane/exitvane/internal/caddyshim"
	"github.com/exitvane/exitvane/module/resolve"
)

// line is a directive with its arguments and the lines of its block.
type line struct {
	token caddyfile.Token
	name  string
	args  []string
	block []line
}

// readLine reads the line that begins at the dispenser's token.
func readLine(d *caddyfile.Dispenser) line {
	l := line{token: d.Token(), name: d.Val(), args: d.RemainingArgs()}
	for i, arg := range l.args {
		l.args[i] = caddyshim.RestoreFilePlaceholder(arg)
	}
	for nesting := d.Nesting(); d.NextBlock(nesting); {
		l.block = append(l.block, readLine(d))
	}
	return l
}

// positionedError is an error that includes its file and line number.
type positionedError struct{ error }

// addPosition gives err the position of l, or of the line within l that a resolve.Error names.
// It leaves an error that has a position unchanged.
func (l line) addPosition(err error) error {
	if err == nil || errors.As(err, new(positionedError)) {
		return err
	}
	if invalid, ok := errors.AsType[*resolve.Error](err); ok {
		l, _ = l.findLine(invalid.Path)
	}
	d := caddyfile.NewDispenser([]caddyfile.Token{l.token})
	d.Next()
	return positionedError{d.WrapErr(err)}
}

// wrapError is addPosition for an error in the line's own arguments. It names the directive.
func (l line) wrapError(err error) error {
	if err != nil && !errors.As(err, new(positionedError)) && !strings.HasPrefix(err.Error(), l.name) {
		err = fmt.Errorf("%s: %w", l.name, err)
	}
	return l.addPosition(err)
}

// findLine returns the last of the lines that match the most steps of path, and the number of those steps.
func (l line) findLine(path []resolve.Step) (found line, depth int) {
	found, number := l, 0
	for _, inner := range l.block {
		if len(path) == 0 || inner.name != path[0].Directive {
			continue
		}
		number++
		if path[0].Number > 0 && path[0].Number != number || path[0].Arg != "" && !slices.Contains(inner.args, path[0].Arg) {
			continue
		}
		if candidate, innerDepth := inner.findLine(path[1:]); innerDepth+1 >= depth {
			found, depth = candidate, innerDepth+1
		}
	}
	return found, depth
}
