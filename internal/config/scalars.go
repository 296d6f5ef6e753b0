package config

import (
	"encoding/json"
	"time"

	"github.com/exitvane/exitvane/internal/policy"
)

// Text is a string that JSON may also give as a number.
type Text string

// UnmarshalJSON reads a string or a number.
func (t *Text) UnmarshalJSON(raw []byte) error {
	if json.Unmarshal(raw, (*json.Number)(t)) == nil {
		return nil
	}
	return json.Unmarshal(raw, (*string)(t))
}

// TextList is a setting that may be repeated. Decode accepts a single value for any list.
type TextList []string

// MarshalJSON writes a string for one value, and otherwise an array.
func (l TextList) MarshalJSON() ([]byte, error) {
	if len(l) == 1 {
		return json.Marshal(l[0])
	}
	return json.Marshal([]string(l))
}

// Duration has the JSON forms of Caddy's: nanoseconds, or a string such as "10m".
type Duration time.Duration

// UnmarshalJSON reads either form.
func (d *Duration) UnmarshalJSON(raw []byte) (err error) {
	var text string
	if json.Unmarshal(raw, &text) != nil || string(raw) == "null" {
		return json.Unmarshal(raw, (*int64)(d))
	}
	*(*time.Duration)(d), err = policy.ParseDuration(text)
	return err
}
