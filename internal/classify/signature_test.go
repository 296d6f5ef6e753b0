package classify

import (
	"net/http"
	"strings"
	"testing"
)

func TestTitleIsFoundAsPagesWriteIt(t *testing.T) {
	for page, expected := range map[string]string{
		"<html><title>\n Tea &amp; cake </title>": "Tea & cake",
		`<TITLE lang="en">Denied</TITLE>`:         "Denied",
		"<title>Gr\xfc\xdfe</title>":              "Gre",
		"<title>cut sho":                          "",
		"<p>a > b</p>":                            "",
	} {
		if got := extractTitle([]byte(page)); got != expected {
			t.Errorf("%q: got %q, expected %q", page, got, expected)
		}
	}
}

func TestSignatureOfARedirectHoldsNoSecretAndIsBounded(t *testing.T) {
	target := func(location string) string {
		return Response{Status: http.StatusFound, Header: newHeader("Location: " + location)}.Signature(0, "").Redirect
	}
	if got := target("https://ann:secret@shop.test/hold?next=/cart&token=secret#secret"); got != "https://shop.test/hold" {
		t.Errorf("got %q", got)
	}
	long := strings.Repeat("/far", 500)
	if a, b := target(long+"/a"), target(long+"/b"); a == b || len(a) > 2*maxSignatureText {
		t.Errorf("got %q and %q", a, b)
	}
}

func TestResponsesThatAreAlwaysSimilarHaveNoSignature(t *testing.T) {
	for _, a := range []Response{{Status: http.StatusNotModified}, {Status: http.StatusPartialContent}, {Method: http.MethodHead, Status: http.StatusOK}} {
		if s := a.Signature(0, ""); s != nil {
			t.Errorf("%+v has the shape %v", a, s)
		}
	}
}
