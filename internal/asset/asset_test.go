package asset

import (
	"testing"
)

func TestRequestIsClassifiedByDestinationThenExtension(t *testing.T) {
	for _, c := range []struct {
		destination, path string
		expected          Type
	}{
		{"image", "/resize?id=7", Image},
		{"style", "/a.js", Stylesheet},
		{"video", "/", Media},
		{"document", "/wiki/File:Map.png", ""},
		{"empty", "/data.js", ""},
		{"", "/LOGO.PNG?v=1.css", Image},
		{"", "/a.woff2;jsessionid=1", Font},
		{"", "/search?q=a.js", ""},
		{"", "/node.js/", ""},
	} {
		if actual := ClassifyRequest(c.destination, c.path); actual != c.expected {
			t.Errorf("%+v: the type is %q", c, actual)
		}
	}
}
