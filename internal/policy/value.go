package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/suggest"
)

// Placeholder matches what only the running server can substitute. Other braces,
// such as a gateway's {id} or those in a password or pattern, are literal.
var Placeholder = regexp.MustCompile(`\{(env|file|system)\.[^{}]+\}`)

// value converts between a field of a Policy and its written forms.
type value interface {
	// FromWords validates a Caddyfile's words and returns their JSON form.
	FromWords(words []string) (json.RawMessage, error)
	set(raw json.RawMessage) error
	// get returns what marshals to the JSON form.
	get() any
}

// codec parses and formats one type of value. JSON is split into words first,
// so that both kinds of config pass through the same parser.
type codec[T any] struct {
	parse func(words []string) (T, error)
	// format returns what marshals to the JSON form.
	format func(T) any
	// unit is appended to a bare JSON number.
	unit string
}

func formatAsIs[T any](v T) any { return v }

// withAlias lets each of names stand for meaning.
func (c codec[T]) withAlias(meaning T, names ...string) codec[T] {
	parse := c.parse
	c.parse = func(words []string) (T, error) {
		if len(words) == 1 && slices.Contains(names, strings.ToLower(words[0])) {
			return meaning, nil
		}
		v, err := parse(words)
		if err != nil {
			err = fmt.Errorf("%w, or %q", err, names[0])
		}
		return v, err
	}
	return c
}

// withKeyword is like withAlias, and also formats meaning as names[0].
func (c codec[T]) withKeyword(meaning T, names ...string) codec[T] {
	format := c.format
	c.format = func(v T) any {
		if reflect.DeepEqual(v, meaning) {
			return names[0]
		}
		return format(v)
	}
	return c.withAlias(meaning, names...)
}

type boundValue[T any] struct {
	codec[T]
	field *T
}

func (c codec[T]) bindField(field *T) value { return boundValue[T]{c, field} }

func (b boundValue[T]) FromWords(words []string) (json.RawMessage, error) {
	if text := strings.Join(words, " "); Placeholder.MatchString(text) {
		return toJSON(text), nil
	}
	v, err := b.parse(words)
	if err != nil {
		return nil, err
	}
	return toJSON(b.format(v)), nil
}

func (b boundValue[T]) set(raw json.RawMessage) error {
	var decoded any
	if err := json.Unmarshal(raw, &decoded); err != nil {
		return err
	}
	if _, isObject := decoded.(map[string]any); isObject {
		return errors.New("takes a value, not an object")
	}
	v, err := b.parse(splitWords(decoded, b.unit))
	*b.field = v
	return err
}

func (b boundValue[T]) get() any { return b.format(*b.field) }

// splitWords returns the Caddyfile words for a decoded JSON value.
func splitWords(decoded any, unit string) (words []string) {
	switch v := decoded.(type) {
	case float64:
		return []string{formatDecimal(v) + unit}
	case []any:
		if len(v) == 0 {
			return []string{"none"}
		}
		for _, item := range v {
			words = append(words, splitWords(item, unit)...)
		}
		return words
	}
	// An empty string stays a word, since a flag without words is on.
	if words = strings.Fields(fmt.Sprint(decoded)); len(words) == 0 {
		return []string{""}
	}
	return words
}

// compoundValue is a setting whose JSON form is an object. An omitted member is inherited.
type compoundValue [2]struct {
	key string
	value
}

func (c compoundValue) FromWords(words []string) (_ json.RawMessage, err error) {
	if len(words) == 0 || len(words) > len(c) {
		return nil, fmt.Errorf("takes a %s and then, optionally, a %s", c[0].key, c[1].key)
	}
	members := Overrides{}
	for i := range words {
		if members[c[i].key], err = c[i].FromWords(words[i : i+1]); err != nil {
			return nil, fmt.Errorf("%s: %w", c[i].key, err)
		}
	}
	return toJSON(members), nil
}

func (c compoundValue) set(raw json.RawMessage) error {
	var members Overrides
	if json.Unmarshal(raw, &members) != nil {
		return fmt.Errorf("takes an object with the keys %q and %q", c[0].key, c[1].key)
	}
	keys := []string{c[0].key, c[1].key}
	for _, key := range slices.Sorted(maps.Keys(members)) {
		if i := slices.Index(keys, key); i < 0 {
			return suggest.NewUnknownNameError("key", key, keys)
		} else if !members.Has(key) {
			continue
		} else if err := c[i].set(members[key]); err != nil {
			return fmt.Errorf("%s: %w", key, err)
		}
	}
	return nil
}

func (c compoundValue) get() any { return map[string]any{c[0].key: c[0].get(), c[1].key: c[1].get()} }

// toJSON is for values that always marshal.
func toJSON(v any) json.RawMessage {
	raw, _ := json.Marshal(v)
	return raw
}
