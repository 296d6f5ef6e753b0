package classify

import (
	"bytes"
	"fmt"
	"hash/crc32"
	"html"
	"net/http"
	"net/url"
	"strings"

	"github.com/exitvane/exitvane/internal/outcome"
)

const (
	// titleSearchSize is how far into a page its title is looked for.
	titleSearchSize = 4 << 10
	// maxSignatureText bounds each text of a signature, in bytes.
	maxSignatureText = 120
)

// Signature is what can be compared of a response whose body has size bytes and the title that ScanBody found.
// It is nil for a response that is not meant to be a whole page.
func (r Response) Signature(size int64, title string) *outcome.Signature {
	if !r.hasWholePage() || r.Method == http.MethodOptions {
		return nil
	}
	media, _, _ := strings.Cut(r.Header.Get("Content-Type"), ";")
	s := &outcome.Signature{Status: r.Status, Size: size, Type: truncateText(media), Title: title}
	if !r.isRedirect() {
		return s
	}
	// The query, the fragment and any login are left out: they hold secrets, and the URL that was requested.
	if target, err := url.Parse(r.Header.Get("Location")); err == nil {
		s.Redirect = truncateText((&url.URL{Scheme: target.Scheme, Host: target.Host, Path: target.Path}).String())
	}
	return s
}

// titleTags spares a page with no title the searches, which stop at each of its tags.
var titleTags = newMultiMatcher("<title", "<TITLE")

// extractTitle does without a parser, as it runs for every page.
func extractTitle(page []byte) string {
	page = page[:min(len(page), titleSearchSize)]
	if !titleTags.matchesAny(page) {
		return ""
	}
	_, rest, found := bytes.Cut(page, []byte("<title"))
	if !found {
		_, rest, _ = bytes.Cut(page, []byte("<TITLE"))
	}
	_, rest, _ = bytes.Cut(rest, []byte(">"))
	title, _, closed := bytes.Cut(rest, []byte("</"))
	if !closed {
		return ""
	}
	return truncateText(html.UnescapeString(string(title)))
}

// truncateText keeps a text's end too, by a checksum, so that long texts that differ stay different.
func truncateText(text string) string {
	text = strings.TrimSpace(text)
	if len(text) > maxSignatureText {
		text = fmt.Sprintf("%s… (%08x)", text[:maxSignatureText], crc32.ChecksumIEEE([]byte(text)))
	}
	return strings.ToValidUTF8(text, "")
}
