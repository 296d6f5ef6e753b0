package access

import (
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/config"
)

func TestRangeInAnACLCoversExactlyItsAddresses(t *testing.T) {
	auth, err := New(Config{ACL: []config.ACLRule{{Deny: []string{"203.0.113.1-203.0.113.9", "2001:db8::5-2001:db8::7", "163.example", "1-2.example"}}}})
	if err != nil {
		t.Fatal(err)
	}
	for host, expectDenied := range map[string]bool{
		"203.0.113.0": false, "203.0.113.1": true, "203.0.113.9": true, "203.0.113.10": false,
		"2001:db8::6": true, "2001:db8::8": false, "163.example": true, "1-2.example": true,
	} {
		if denial := auth.CheckTarget(Client{}, host, 443); (denial != nil) != expectDenied {
			t.Errorf("%s: denial is %v, expected denied to be %t", host, denial, expectDenied)
		}
	}
}

func TestAddressNotationThatWouldMatchNothingIsRejected(t *testing.T) {
	for _, text := range []string{"203.0.113.1-9", "203.0.113.9-203.0.113.1", "203.0.113.*", "203.0.113.x", "203.0.113.", "203.0.113", "203.0.113.256", "203.0.113.010"} {
		if _, err := New(Config{ACL: []config.ACLRule{{Deny: []string{text}}}}); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("acl %s: error is %v, expected one that quotes the subject", text, err)
		}
	}
	for _, text := range []string{"203.0.113.1-203.0.113.9", "203.0.113", "203.0.113.256", "203.0.113.x"} {
		if pattern, err := ParsePattern(text); err == nil {
			t.Errorf("%s was accepted as the host pattern %s", text, pattern)
		}
	}
}
