package classify

import (
	"bytes"
	"net/http"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/net/html"
	"golang.org/x/net/html/atom"
)

// The vendors' markers.
const (
	cloudflareMarker = "_cf_chl_opt"
	perimeterXMarker = "px-captcha"
	dataDomeMarker   = "captcha-delivery.com"
	impervaMarker    = "_Incapsula_Resource"
	anubisMarker     = "anubis_challenge"
	amazonMarker     = "/errors/validateCaptcha"
)

var (
	// A larger page with Imperva's marker is normal, and need not be parsed.
	smallPageMarkers = newMultiMatcher(cloudflareMarker, perimeterXMarker, dataDomeMarker, anubisMarker, amazonMarker, impervaMarker)
	largePageMarkers = newMultiMatcher(cloudflareMarker, perimeterXMarker, dataDomeMarker, anubisMarker, amazonMarker)
)

const (
	// Imperva puts its script on normal pages too. Its challenge is a page within
	// these sizes, in bytes of source and of visible text, that loads nothing else.
	maxImpervaPage, maxImpervaText = 4 << 10, 16
	// maxNoticeText is the most visible text, in bytes, of a page that has only a challenge.
	maxNoticeText = 600
	// turnstilePath is where Cloudflare serves the frame of its widget.
	turnstilePath = "/cdn-cgi/challenge-platform/"
)

// findPageSignal is findHeadSignal for an HTML page. Only a page that holds
// a marker is parsed, to see whether it is active or just quoted.
func findPageSignal(r Response, page []byte, isComplete bool) (vendor, signal string) {
	small := isComplete && len(page) <= maxImpervaPage
	markers := largePageMarkers
	if small {
		markers = smallPageMarkers
	}
	if !markers.matchesAny(page) {
		return "", ""
	}
	found, refused := parsePageFeatures(page), r.Status >= http.StatusBadRequest
	// A widget's frame runs the challenge's code, but is a part of some page that was served.
	widget := !refused && (found.turnstile || strings.HasPrefix(r.Path, turnstilePath))
	// Sign-in pages keep an empty element ready, in case a challenge is needed later.
	dormant := !refused && (!isComplete || found.fields || found.text > maxNoticeText || found.content && !found.perimeterXScript)
	switch {
	case found.cloudflare && !widget:
		return "cloudflare", "Cloudflare challenge page"
	case found.perimeterXPage, found.perimeterXElement && !dormant:
		return "perimeterx", "PerimeterX challenge page"
	case found.dataDome && r.Status == http.StatusForbidden:
		return "datadome", "DataDome challenge page"
	case found.imperva && small && !found.content && found.text <= maxImpervaText:
		return "imperva", "Imperva challenge page"
	case found.anubis:
		return "anubis", "Anubis challenge page"
	case found.amazon:
		return "amazon", "Amazon challenge page"
	}
	return "", ""
}

// pageFeatures is what a page would do in a browser.
type pageFeatures struct {
	cloudflare, turnstile, dataDome, imperva, anubis, amazon bool
	// The page describes itself as PerimeterX's challenge, has the element for it, or loads its script.
	perimeterXPage, perimeterXElement, perimeterXScript bool
	// content is whether it loads or offers anything but Imperva's resource, and fields whether anything can be typed in.
	content, fields bool
	// text counts the bytes that a reader sees.
	text int
}

func parsePageFeatures(page []byte) (s pageFeatures) {
	z := html.NewTokenizer(bytes.NewReader(page))
	var last html.Token // the start tag before the present token, if there is one
	quoted := 0         // how many open elements show their contents as an example
	for z.Next() != html.ErrorToken {
		token := z.Token()
		switch isQuoting := slices.Contains(quotingElements, token.DataAtom); {
		case isQuoting && token.Type == html.StartTagToken:
			quoted++
			s.content = true
		case isQuoting && token.Type == html.EndTagToken:
			quoted = max(0, quoted-1)
		case quoted > 0:
		case token.Type == html.TextToken:
			s.readText(last, token.Data)
		case token.Type == html.StartTagToken, token.Type == html.SelfClosingTagToken:
			s.readTag(token)
		}
		if last = token; token.Type != html.StartTagToken {
			last = html.Token{}
		}
	}
	return s
}

var quotingElements = []atom.Atom{atom.Pre, atom.Code, atom.Samp, atom.Template}

func (s *pageFeatures) readTag(tag html.Token) {
	id := getAttribute(tag, "id")
	if id == perimeterXMarker || slices.Contains(strings.Fields(getAttribute(tag, "class")), perimeterXMarker) {
		s.perimeterXElement = true
	}
	switch tag.DataAtom {
	case atom.Meta:
		s.perimeterXPage = s.perimeterXPage || getAttribute(tag, "name") == "description" && getAttribute(tag, "content") == perimeterXMarker
	case atom.Script, atom.Iframe:
		src := getAttribute(tag, "src")
		s.anubis = s.anubis || id == anubisMarker
		s.dataDome = s.dataDome || strings.Contains(src, dataDomeMarker)
		s.perimeterXScript = s.perimeterXScript || strings.Contains(src, "/captcha.js")
		if strings.Contains(src, impervaMarker) {
			s.imperva = true
		} else if src != "" {
			s.content = true
		}
	case atom.Form:
		action, _, _ := strings.Cut(getAttribute(tag, "action"), "?")
		s.amazon = s.amazon || strings.HasSuffix(action, amazonMarker)
		s.content = true
	case atom.Input:
		s.fields = s.fields || getAttribute(tag, "type") != "hidden"
	case atom.A, atom.Img, atom.Video, atom.H1, atom.P:
		s.content = true
	}
}

func (s *pageFeatures) readText(parent html.Token, text string) {
	switch parent.DataAtom {
	case atom.Script:
		if kind := strings.ToLower(getAttribute(parent, "type")); kind == "" || kind == "module" || strings.HasSuffix(kind, "script") {
			s.cloudflare = s.cloudflare || setsChallengeOptions(text)
			s.turnstile = s.turnstile || strings.Contains(text, "chlApi") || strings.Contains(text, "chl_api")
			s.dataDome = s.dataDome || strings.Contains(text, dataDomeMarker)
			s.imperva = s.imperva || strings.Contains(text, impervaMarker)
		}
	case atom.Style, atom.Title, atom.Iframe, atom.Noscript:
	default:
		s.text += len(strings.TrimSpace(text))
	}
}

var (
	stringOrComment  = regexp.MustCompile(`(?s)"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|` + "`(?:\\\\.|[^`\\\\])*`?" + `|//[^\n]*|/\*.*?(?:\*/|$)`)
	challengeOptions = regexp.MustCompile(`_cf_chl_opt(?:\.\w+)?\s*=(?:[^=]|$)`)
)

// setsChallengeOptions looks at code only: frameworks ship an article's text,
// with whatever it quotes, in the strings of a script.
func setsChallengeOptions(script string) bool {
	return strings.Contains(script, cloudflareMarker) && challengeOptions.MatchString(stringOrComment.ReplaceAllLiteralString(script, `""`))
}

func getAttribute(tag html.Token, key string) string {
	for _, a := range tag.Attr {
		if a.Key == key {
			return a.Val
		}
	}
	return ""
}
