package list

import (
	"bytes"
	"errors"
	"fmt"
	"html"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	textunicode "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// sniffBytes is how much of a list is looked at to tell what it is.
const sniffBytes = 1024

var foreignFormats = []struct{ magic, advice string }{
	{"PK\x03\x04", "a spreadsheet (xlsx, ods) or a zip archive; save it as CSV, or unpack it"},
	{"\xd0\xcf\x11\xe0", "a binary Office file (xls, doc); save it as CSV or plain text"},
	{"\x1f\x8b", "compressed with gzip; unpack it"},
	{"%PDF-", "a PDF; copy its lines into a text file"},
	{`{\rtf`, "rich text (RTF); save it as plain text"},
}

var (
	errNotText = errors.New("the list is binary data, or text in an encoding that is not read; save it as UTF-8")
	errNotUTF8 = errors.New("it has characters that cannot be read; save the list as UTF-8")

	colourCode = regexp.MustCompile("\x1b\\[[0-9;]*m")
	// The second character keeps [2001:db8::1]:80 and [ProxyList] out.
	jsonStart = regexp.MustCompile(`^(\{|\[\s*([\]\[{"/]|null|$))`)
	htmlTag   = regexp.MustCompile(`(?i)<(!doctype html|html|head|body|title|h1|div|br|p)\b`)
	htmlTitle = regexp.MustCompile(`(?is)<title[^>]*>(.*?)</title>`)
)

// decodeText turns a file's bytes into text with \n for line ends. It reads UTF-8,
// and UTF-16 that has its mark. Any other byte becomes U+FFFD, so a list in a
// legacy encoding loads unless such a byte is in a part that matters.
func decodeText(data []byte) (string, error) {
	for _, format := range foreignFormats {
		if bytes.HasPrefix(data, []byte(format.magic)) {
			return "", errors.New("the list is " + format.advice)
		}
	}
	data, _, err := transform.Bytes(textunicode.BOMOverride(textunicode.UTF8.NewDecoder()), data)
	text := strings.TrimRight(string(data), "\x00\x1a")
	if strings.Contains(text, "\x1b[") {
		text = colourCode.ReplaceAllString(text, "")
	}
	if err != nil || isBinary(text) {
		return "", errNotText
	}
	return strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n"), nil
}

// hasInvalidEncoding reports whether text has a byte that decodeText could not read.
func hasInvalidEncoding(s string) bool { return strings.ContainsRune(s, utf8.RuneError) }

func isBinary(text string) bool {
	head := text[:min(len(text), sniffBytes)]
	controls := 0
	for _, b := range []byte(head) {
		if b < ' ' && !unicode.IsSpace(rune(b)) {
			controls++
		}
	}
	return controls > 2+len(head)/20
}

// sanitizeForLog makes untrusted text fit for one line of a log.
func sanitizeForLog(s string) string {
	s = strings.Join(strings.FieldsFunc(s, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) }), " ")
	if runes := []rune(s); len(runes) > 200 {
		return string(runes[:200]) + "…"
	}
	return s
}

// foreignConfigs are other programs' files. They hold addresses that are no
// exits, such as DNS servers, and protocols that exitvane does not speak.
var foreignConfigs = []struct {
	name string
	sign *regexp.Regexp
}{
	{"a Clash config (YAML)", regexp.MustCompile(`(?m)^((mixed-port|socks-port|proxy-groups|proxy-providers|external-controller):|dns:\s*\n\s+[\w-]+:|proxies:\s*\n\s*- *(\{|[a-z-]+: ))`)},
	{"a sing-box or V2Ray config", regexp.MustCompile(`"outbounds"\s*:\s*\[`)},
	{"a Surge config", regexp.MustCompile(`(?m)^\[(General|Proxy Group)\]`)},
	{"a proxy auto-config (PAC) script", regexp.MustCompile(`function\s+FindProxyForURL`)},
}

func rejectForeignConfig(text string) error {
	head := text[:min(len(text), 16*sniffBytes)]
	for _, config := range foreignConfigs {
		if config.sign.MatchString(head) {
			return fmt.Errorf("the list is %s, which is not read; write its HTTP and SOCKS exits one a line, as in socks5://user:password@host:port", config.name)
		}
	}
	return nil
}

// stripPreamble drops the blank lines, comments and code fence at the top.
func stripPreamble(text string) string {
	for {
		text = strings.TrimLeftFunc(text, isPadding)
		if !isComment(text) {
			return text
		}
		_, text, _ = strings.Cut(text, "\n")
	}
}

// stripTitle drops a line of words above JSON. Above anything else
// the title stays, for the text reader to judge.
func stripTitle(text string) string {
	title, rest, _ := strings.Cut(text[:min(len(text), sniffBytes)], "\n")
	if rest == "" || strings.ContainsAny(title, ":[{<,;\t") {
		return text
	}
	if _, err := readLine(trimPadding(title)); err == nil {
		return text
	}
	if rest = stripPreamble(text[len(title):]); isJSON(rest) {
		return rest
	}
	return text
}

func isJSON(text string) bool { return jsonStart.MatchString(text[:min(len(text), sniffBytes)]) }

// plainWords has none of the digits and marks that a line with a password would have.
var plainWords = regexp.MustCompile(`^\pL+( [\pL'-]+[,.!]?)+$`)

// extractSentence gives text if it is a short message such as "Invalid API key", and otherwise "".
func extractSentence(text string) string {
	if text = trimPadding(text); len(text) <= 200 && plainWords.MatchString(text) {
		return text
	}
	return ""
}

func isComment(line string) bool {
	return strings.HasPrefix(line, "#") || strings.HasPrefix(line, "//") || strings.HasPrefix(line, "```")
}

func newMarkupError(text string) error {
	head := text[:min(len(text), 64*sniffBytes)]
	if !htmlTag.MatchString(head) {
		return errors.New("the list is XML or HTML; expected text, CSV or JSON")
	}
	title := ""
	if match := htmlTitle.FindStringSubmatch(head); match != nil {
		title = fmt.Sprintf(" titled %q", sanitizeForLog(html.UnescapeString(match[1])))
	}
	return fmt.Errorf("the list is an HTML page%s; use the link to the raw list, and check that it needs no login", title)
}
