package caddyfile

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"reflect"
	"strconv"
	"strings"

	"github.com/exitvane/exitvane/internal/asset"
	"github.com/exitvane/exitvane/internal/blockrule"
	"github.com/exitvane/exitvane/internal/config"
	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/module/resolve"
)

// parseValue parses a line into v according to the type of v. Repeated lines accumulate in a list or map.
func parseValue(l line, v reflect.Value) (err error) {
	switch field := v.Addr().Interface().(type) {
	case *bool:
		*field, err = policy.ParseFlag(l.args)
	case *int:
		*field, err = parseCount(l.args[0], config.MaxIdentities)
	case *config.Duration:
		*field, err = parseDuration(l.args[0])
	case *blockrule.Rule:
		*field, err = blockrule.Directive(l.name).ParseRule(l.args)
	case *[]string:
		*field = append(*field, l.args...)
	case *http.Header:
		ensureMap(field).Add(l.args[0], l.args[1])
	case *config.Inspect:
		parseInspect(l, field)
	case *config.Challenges:
		return field.AddWords(l.args)
	case *[]int:
		return parsePorts(l, field)
	case *[]config.ACLRule:
		return parseACL(l, field)
	case *config.Assets:
		return parseAssets(l, field)
	case **config.Cache:
		return parseCache(l, field)
	case *policy.Choice:
		return parsePolicyChoice(l, field)
	case *map[string]config.Pool:
		return parseDefinition(l, l.args[0], ensureMap(field), func(l line, pool *config.Pool) error { return parseBlock(l, pool) })
	case *map[string]policy.Overrides:
		return parseDefinition(l, policy.ResolveAlias(l.args[0]), ensureMap(field), parseOverrides)
	default:
		return parseByKind(l, v)
	}
	return err
}

func parseByKind(l line, v reflect.Value) error {
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return parseValue(l, v.Elem())
	case reflect.Slice:
		v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
		return parseValue(l, v.Index(v.Len()-1))
	case reflect.Struct:
		// The arguments fill the first field if it is a list, and otherwise the first fields in order.
		for i, arg := range l.args {
			if list, isList := v.Field(0).Addr().Interface().(*[]string); isList {
				*list = append(*list, arg)
			} else {
				v.Field(i).SetString(arg)
			}
		}
		return parseBlock(l, v.Addr().Interface())
	}
	if v.SetString(strings.Join(l.args, " ")); v.String() == "" {
		return errors.New("the value is empty")
	}
	return nil
}

func parseDuration(word string) (config.Duration, error) {
	d, err := policy.ParseDuration(word)
	if err != nil || d <= 0 {
		return 0, policy.NewValueError(word, "a duration above 0 with its unit, such as 10m")
	}
	return config.Duration(d), nil
}

func parseCount(word string, maximum int) (int, error) {
	n, err := strconv.Atoi(word)
	if err != nil || n < 1 || n > maximum {
		return 0, policy.NewValueError(word, fmt.Sprint("a whole number from 1 to ", maximum))
	}
	return n, nil
}

// ensureMap allocates *field if it is nil, and returns it.
func ensureMap[M ~map[string]V, V any](field *M) M {
	if *field == nil {
		*field = M{}
	}
	return *field
}

func parsePorts(l line, ports *[]int) error {
	for _, word := range l.args {
		port, err := parseCount(word, math.MaxUint16)
		if err != nil {
			return err
		}
		*ports = append(*ports, port)
	}
	return nil
}

// parseACL adds a rule for each line of the block.
func parseACL(parent line, rules *[]config.ACLRule) (err error) {
	for _, l := range parent.block {
		var rule config.ACLRule
		err = cmp.Or(err, parseBlock(line{name: parent.name, block: []line{l}}, &rule))
		*rules = append(*rules, rule)
	}
	return err
}

func parseInspect(l line, inspect *config.Inspect) {
	if isOn, err := policy.ParseFlag(l.args); err == nil {
		*inspect = config.Inspect{All: isOn}
	} else {
		inspect.Hosts = append(inspect.Hosts, l.args...)
	}
}

func parseCache(l line, cache **config.Cache) error {
	if isOn, err := policy.ParseFlag(l.args); !isOn {
		*cache = nil
		return err
	}
	*cache = new(config.Cache)
	return parseBlock(l, *cache)
}

func parsePolicyChoice(l line, choice *policy.Choice) error {
	if len(l.args) > 0 && choice.Name != "" {
		return fmt.Errorf("%s is chosen already; there can be only one name", choice.Name)
	}
	choice.Name += strings.Join(l.args, "")
	return parseOverrides(l, &choice.Overrides)
}

func parseAssets(l line, assets *config.Assets) error {
	var types []asset.Type
	for _, word := range l.args[1:] {
		types = append(types, asset.Type(word))
	}
	switch action := l.args[0]; {
	case action == "deny":
		assets.Deny = append(assets.Deny, types...)
	case action == "allow":
		assets.Allow = append(assets.Allow, types...)
	case action == "pool" && len(types) > 1:
		ensureMap(&assets.Pool)[l.args[1]] = append(assets.Pool[l.args[1]], types[1:]...)
	default:
		return errors.New("assets is written as: assets deny TYPE…, assets allow TYPE…, or assets pool NAME TYPE…")
	}
	return nil
}

// parseDefinition adds a named pool or policy to defined.
func parseDefinition[T any](l line, name string, defined map[string]T, parse func(line, *T) error) error {
	value, isDefined := defined[name]
	if isDefined {
		return fmt.Errorf("%s is defined twice", name)
	} else if err := resolve.CheckName(name); err != nil {
		return err
	}
	err := parse(l, &value)
	defined[name] = value
	return err
}

// parseOverrides adds the settings in a policy's block.
func parseOverrides(parent line, overrides *policy.Overrides) error {
	ensureMap(overrides)
	for _, l := range parent.block {
		field, err := policy.LookupField(l.name)
		if err != nil {
			return l.addPosition(err)
		}
		if len(l.block) > 0 {
			return l.wrapError(errors.New("takes its values on the same line, not a block"))
		}
		if (*overrides)[field.Name], err = field.FromWords(l.args); err != nil {
			return l.wrapError(err)
		}
	}
	return nil
}
