package config

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/exitvane/exitvane/internal/policy"
	"github.com/exitvane/exitvane/internal/suggest"
)

// Decode is strict JSON decoding that also accepts the Caddyfile's names, a single value for a list,
// and a string for a struct's shorthand field. For an unknown key it gives the path and the nearest name.
func Decode[T any](raw []byte, object *T) error {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(raw))
	decoder.UseNumber()
	if err := decoder.Decode(&value); err != nil {
		return err
	}
	value, err := canonicalizeValue(value, reflect.TypeFor[T](), "")
	if err != nil {
		return err
	}
	raw, _ = json.Marshal(value) // It was read from JSON.
	return json.Unmarshal(raw, object)
}

// plurals maps a directive to its JSON key, where the two differ.
var plurals = map[string]string{"pool": "pools", "policy": "policies", "origin": "origins", "webhook": "webhooks"}

// canonicalizeValue rewrites a decoded value for type t. It leaves a wrong JSON type for the decoder to report.
func canonicalizeValue(value any, t reflect.Type, path string) (_ any, err error) {
	fields, shorthand := listJSONFields(t)
	members, isObject := value.(map[string]any)
	switch _, isString := value.(string); {
	case t.Kind() == reflect.Pointer:
		return canonicalizeValue(value, t.Elem(), path)
	case value == nil || t == reflect.TypeFor[policy.Overrides]():
	case isString && shorthand != "":
		return map[string]any{shorthand: value}, nil
	case isObject && (t.Kind() == reflect.Map || len(fields) > 0):
		return members, canonicalizeObject(members, t, fields, path)
	case t.Kind() == reflect.Slice:
		items, isArray := value.([]any)
		if !isArray {
			items = []any{value}
		}
		for i := 0; i < len(items) && err == nil; i++ {
			items[i], err = canonicalizeValue(items[i], t.Elem(), fmt.Sprintf("%s/%d", path, i))
		}
		return items, err
	}
	return value, nil
}

func canonicalizeObject(members map[string]any, t reflect.Type, fields map[string]reflect.Type, path string) (err error) {
	for _, given := range slices.Sorted(maps.Keys(members)) {
		key, memberType, value := given, fields[given], members[given]
		if t.Kind() == reflect.Map {
			memberType = t.Elem()
		} else if memberType == nil {
			key, memberType = plurals[given], fields[plurals[given]]
		}
		delete(members, given)
		if memberType == nil {
			return fmt.Errorf("%s: %w", cmp.Or(path, "/"), suggest.NewUnknownNameError("field", given, slices.Collect(maps.Keys(fields))))
		} else if _, isDuplicate := members[key]; isDuplicate {
			return fmt.Errorf("%s: %q and %q are one field; keep one", cmp.Or(path, "/"), given, key)
		}
		if members[key], err = canonicalizeValue(value, memberType, path+"/"+given); err != nil {
			return err
		}
	}
	return nil
}

// listJSONFields returns the types of a struct's JSON members by key, and the key of the one that is tagged as its shorthand.
func listJSONFields(t reflect.Type) (fields map[string]reflect.Type, shorthand string) {
	if t.Kind() != reflect.Struct {
		return nil, ""
	}
	fields = map[string]reflect.Type{}
	for _, field := range reflect.VisibleFields(t) {
		if key, _, _ := strings.Cut(field.Tag.Get("json"), ","); key != "" {
			if fields[key] = field.Type; field.Tag.Get("shorthand") != "" {
				shorthand = key
			}
		}
	}
	return fields, shorthand
}
