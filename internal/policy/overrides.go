package policy

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Overrides holds settings by name, in their JSON form. One that is absent or null inherits.
type Overrides map[string]json.RawMessage

// Has reports whether the overrides give a setting a value.
func (o Overrides) Has(name string) bool { return len(o[name]) > 0 && string(o[name]) != "null" }

// WithOverrides returns a copy of the policy with the overrides applied.
func (p *Policy) WithOverrides(o Overrides) (*Policy, error) {
	next := *p
	next.capsBans = p.capsBans || o.Has("max_quarantine")
	for _, name := range slices.Sorted(maps.Keys(o)) {
		if f, err := next.findField(name); err != nil {
			return nil, err
		} else if !o.Has(name) {
			continue
		} else if err := f.set(o[name]); err != nil {
			return nil, &Error{name, err}
		}
	}
	if next.Backoff.Base > next.Backoff.Cap {
		return nil, &Error{"backoff", fmt.Errorf("the base %s is above the cap %s",
			formatDuration(next.Backoff.Base), formatDuration(next.Backoff.Cap))}
	}
	return &next, errors.Join(
		o.checkOrder("quarantine", &next.Quarantine, "max_quarantine", &next.MaxQuarantine),
		o.checkOrder("min_hold", &next.MinHold, "max_hold", &next.MaxHold))
}

// checkOrder keeps low at or below high. An inherited value yields to a written
// one; two written values that conflict are an error.
func (o Overrides) checkOrder(lowName string, low *time.Duration, highName string, high *time.Duration) error {
	switch {
	case *low <= *high:
	case !o.Has(highName):
		*high = *low
	case !o.Has(lowName):
		*low = *high
	default:
		return &Error{lowName, fmt.Errorf("%s is above %s %s", formatDuration(*low), highName, formatDuration(*high))}
	}
	return nil
}

// Choice picks a policy: by name, by overrides, or by both. Its JSON form is
// the name as a string, or an object of overrides with an optional "name".
type Choice struct {
	Name      string
	Overrides Overrides
}

// IsZero makes JSON omit a choice that inherits everything.
func (c Choice) IsZero() bool { return c.Name == "" && len(c.Overrides) == 0 }

// MarshalJSON writes the object form, to which the config API can add a setting.
func (c Choice) MarshalJSON() ([]byte, error) {
	members := Overrides{}
	maps.Copy(members, c.Overrides)
	if c.Name != "" {
		members["name"] = toJSON(c.Name)
	}
	return json.Marshal(members)
}

// UnmarshalJSON reads either form.
func (c *Choice) UnmarshalJSON(raw []byte) error {
	*c = Choice{}
	if json.Unmarshal(raw, &c.Name) == nil {
		return nil
	}
	if json.Unmarshal(raw, &c.Overrides) != nil || c.Overrides.Has("name") && json.Unmarshal(c.Overrides["name"], &c.Name) != nil {
		return errors.New(`policy: expected a name, or an object of settings with an optional "name"`)
	}
	delete(c.Overrides, "name")
	return nil
}
