package caddyshim

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/caddyserver/caddy/v2"

	"github.com/exitvane/exitvane/internal/policy"
)

// ExpandPlaceholders substitutes what policy.Placeholder matches. An empty value is an
// error, as it would silently become an empty password or a missing path.
func ExpandPlaceholders(template string) (text string, err error) {
	text = policy.Placeholder.ReplaceAllStringFunc(template, func(placeholder string) string {
		value := caddy.NewReplacer().ReplaceAll(placeholder, "")
		if value == "" && err == nil {
			err = fmt.Errorf("%s is empty or not set", placeholder)
		}
		return value
	})
	return text, err
}

// shellVariable matches ${NAME}, ${NAME:-default} and ${env.NAME}, and {$NAME}, which only a Caddyfile substitutes.
var shellVariable = regexp.MustCompile(`(?:\$\{(?:env[.:])?|\{\$)([A-Za-z_]\w*)(?::[^{}]*)?\}`)

// RejectShellVariable prevents the text of a variable from being used as its value, such as a password.
func RejectShellVariable(template string) error {
	if match := shellVariable.FindStringSubmatch(template); match != nil {
		return fmt.Errorf("the variable %[1]s is in a syntax that is not substituted here; write {env.%[1]s}", match[1])
	}
	return nil
}

// RestoreFilePlaceholder undoes the Caddyfile's expansion of {file.NAME} as shorthand for a part of the request's path.
func RestoreFilePlaceholder(arg string) string {
	return strings.ReplaceAll(arg, "{http.request.uri.path.file.", "{file.")
}
