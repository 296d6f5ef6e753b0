package suggest

import "testing"

func TestUnknownNameErrorSuggestsTheNearestAndOmitsCredentials(t *testing.T) {
	valid := []string{"max_concurrent", "cooldown", "rate"}
	for name, expected := range map[string]string{
		"Colldown":         `unknown setting "Colldown"; did you mean "cooldown"?`,
		"concurrent":       `unknown setting "concurrent"; did you mean "max_concurrent"?`,
		"zebra":            `unknown setting "zebra"; expected one of: cooldown, max_concurrent, rate`,
		"ann:hunter2@host": `unknown setting; expected one of: cooldown, max_concurrent, rate`,
	} {
		if got := NewUnknownNameError("setting", name, valid).Error(); got != expected {
			t.Errorf("got  %s\nwant %s", got, expected)
		}
	}
}
