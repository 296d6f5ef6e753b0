package classify

import (
	"bytes"
	"compress/flate"
	"compress/gzip"
	"compress/zlib"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"github.com/exitvane/exitvane/internal/blockrule"
	"github.com/exitvane/exitvane/internal/h1"
)

const challenge = `<!DOCTYPE html><title>Just a moment...</title><script>(function(){window._cf_chl_opt = {cType: 'managed'};})()</script>`

var signalsOnly = new(Detector)

// newResponse is a response to a GET.
func newResponse(status int, h h1.Header) Response {
	return Response{Method: "GET", Path: "/", Status: status, Header: h}
}

// scanHTML takes a body for HTML, whatever else its header says.
func scanHTML(d *Detector, status int, h h1.Header, body []byte, complete bool) string {
	typed := append(slices.Clip(h), newHeader("Content-Type: text/html")...)
	rule := d.ScanBody(newResponse(status, typed), body, complete).Rule
	return rule
}

// newHeader reads "Name: value" lines.
func newHeader(lines ...string) h1.Header {
	h := h1.Header{}
	for _, line := range lines {
		if name, value, ok := strings.Cut(line, ": "); ok {
			h.Add(name, value)
		}
	}
	return h
}

func newDetector(t testing.TB, lines ...[]string) *Detector {
	t.Helper()
	var rules []blockrule.Rule
	for _, line := range lines {
		rule, err := blockrule.BlockIf.ParseRule(line)
		if err != nil {
			t.Fatal(err)
		}
		rules = append(rules, rule)
	}
	d, err := New(Config{BlockIf: rules})
	if err != nil {
		t.Fatal(err)
	}
	return d
}

func TestVendorsHeadersShowABlockButTheirPresenceDoesNot(t *testing.T) {
	for _, c := range []struct {
		status           int
		header, expected string
	}{
		{403, "cf-mitigated: challenge", "Cloudflare challenge"},
		{429, "cf-mitigated: Challenge", "Cloudflare challenge"},
		{202, "x-amzn-waf-action: challenge", "AWS WAF challenge"},
		{405, "x-amzn-waf-action: captcha", "AWS WAF challenge"},
		{429, "x-vercel-mitigated: challenge", "Vercel challenge"},
		{200, "x-dd-b: 1", "DataDome challenge"},
		{403, "Server: AkamaiGHost", "Akamai denial"},
		{999, "", "status 999"},
		{429, "x-kpsdk-ct: 0a", "Kasada challenge"},
		{200, "x-kpsdk-ct: 0a", ""},
		{468, "Content-Type: text/html", "SafeLine challenge"},
		{302, "Location: https://www.google.com/sorry/index?continue=x", "Google /sorry/ redirect"},
		{302, "Location: /sorry/", "Google /sorry/ redirect"},
		{302, "Location: https://shop.example/sorry/out-of-stock", ""},
		{302, "Location: /login?next=/sorry/", ""},
		{201, "Location: /sorry/", ""},
		{200, "Server: AkamaiGHost", ""},
		{403, "Server: cloudflare", ""},
		{200, "x-datadome: protected", ""},
		{200, "Set-Cookie: _px3=abc", ""},
		{200, "x-cdn: Incapsula", ""},
		{200, "akamai-grn: 0.1", ""},
	} {
		if got := signalsOnly.MatchHead(newResponse(c.status, newHeader(c.header))); got != c.expected {
			t.Errorf("%d %s: got %q, expected %q", c.status, c.header, got, c.expected)
		}
	}
}

const (
	impervaScript = `<script src="/_Incapsula_Resource?SWJIYLWA=7"></script>`
	signInPage    = `<h1>Sign in</h1><form><input name="user"></form><div id="px-captcha"></div>`
	anubisPage    = `<h1>Making sure</h1><script id="anubis_challenge" type="application/json">{"rules":{}}</script>`
)

var challengePages = []struct {
	status       int
	page, vendor string
}{
	{200, challenge, "Cloudflare"},
	{202, "<script type=text/javascript>\n//<![CDATA[ it's here\nwindow._cf_chl_opt={cvId: \"2", "Cloudflare"},
	{200, `<pre>an example</pre>` + challenge, "Cloudflare"},
	{200, `<body><div id="px-captcha"></div>`, "PerimeterX"},
	{200, `<p>Press and hold</p><div id="px-captcha"></div><script src="https://captcha.px-cdn.net/PX1/captcha.js?a=c"></script>`, "PerimeterX"},
	{403, signInPage, "PerimeterX"},
	{200, anubisPage, "Anubis"},
	{401, anubisPage, "Anubis"},
	{200, `<h4>Enter the characters you see</h4><form method="get" action="/errors/validateCaptcha"><input name="k">`, "Amazon"},
	{403, `<DIV CLASS='box px-captcha'>`, "PerimeterX"},
	{403, `<meta name="description" content="px-captcha">`, "PerimeterX"},
	{403, `<script src="https://ct.captcha-delivery.com/c.js"></script>`, "DataDome"},
	{403, `<script>var dd={'host':'geo.captcha-delivery.com'}</script>`, "DataDome"},
	{200, `<html><head><meta name="robots" content="noindex">` + impervaScript + `<body></body></html>`, "Imperva"},
	{200, `<iframe src="/_Incapsula_Resource?x=1">Request unsuccessful. Incapsula incident ID: 1</iframe>`, "Imperva"},
}

func TestChallengePagesAreBlocksWhateverTheirStatus(t *testing.T) {
	for _, c := range challengePages {
		if got := scanHTML(signalsOnly, c.status, nil, []byte(c.page), true); got != c.vendor+" challenge page" {
			t.Errorf("%s: got %q", c.page, got)
		}
	}
}

func TestPagesThatEmbedOrQuoteAMarkerAreNotBlocks(t *testing.T) {
	for _, page := range []string{
		`<form><div class="g-recaptcha"></div><div class="cf-turnstile"></div><div class="h-captcha"></div></form>`,
		`<script src="/cdn-cgi/challenge-platform/scripts/jsd/main.js"></script><script>window.__CF$cv$params={}</script>`,
		`<script src="https://a.token.awswaf.com/challenge.js"></script>`,
		`<p>The page sets window._cf_chl_opt = {} and has a px-captcha element from captcha-delivery.com.</p>`,
		`<p>&lt;script&gt;window._cf_chl_opt={}&lt;/script&gt; &lt;div id="px-captcha"&gt;</p>`,
		`<pre><code><script>window._cf_chl_opt={}</script><div id="px-captcha"></div></code></pre>`,
		`<textarea><script>window._cf_chl_opt={}</script></textarea>`,
		`<!-- <div id="px-captcha"> --><style>#px-captcha{width:1px}</style><h2 id="px-captcha-explained">`,
		`<script type="application/ld+json">{"text": "x"} window._cf_chl_opt={}</script>`,
		`<script>self.__next_f.push([1,"it sets \"window._cf_chl_opt = {}\" first"])</script>`,
		"<script>const post = `window._cf_chl_opt = {}`; /* _cf_chl_opt = 1 */ if (window._cf_chl_opt === undefined) go()</script>",
		`<a href="/posts/px-captcha" title="window._cf_chl_opt={}">read</a>`,
		`<p>It has a script anubis_challenge, or posts to /errors/validateCaptcha.</p><a href="/errors/validateCaptcha">see</a>`,
		`<pre>` + anubisPage + `<form action="/errors/validateCaptcha"></pre>`,
		`<h1>Shop</h1><p>Shoes</p>` + impervaScript,
		`<div id="app"></div><script src="/app.js"></script>` + impervaScript,
		`<div>` + strings.Repeat("Plenty to read. ", 10) + `</div>` + impervaScript,
	} {
		for _, status := range []int{200, 403} {
			if got := scanHTML(signalsOnly, status, nil, []byte(page), true); got != "" {
				t.Errorf("%d %s: taken for %q", status, page, got)
			}
		}
	}
	if got := scanHTML(signalsOnly, 200, nil, []byte(`<script src="https://ct.captcha-delivery.com/c.js"></script>`), true); got != "" {
		t.Errorf("DataDome's script on a 200: %q", got)
	}
	if got := scanHTML(signalsOnly, 200, nil, []byte(impervaScript), false); got != "" {
		t.Errorf("the beginning of a longer page: %q", got)
	}
}

func TestAServedPageMayCarryAChallengesParts(t *testing.T) {
	html := newHeader("Content-Type: text/html")
	for path, page := range map[string]string{
		"/login":  signInPage,
		"/shoes":  `<h1>Shoes</h1><a href="/cart">Cart</a><div id="px-captcha"></div>`,
		"/widget": `<script>window._cf_chl_opt={cType:'chl_api_m',chlApiSitekey:'0x4'}</script>`,
		"/cdn-cgi/challenge-platform/h/b/turnstile/if/ov2/": challenge,
	} {
		if rule := signalsOnly.ScanBody(Response{"GET", path, 200, html}, []byte(page), true).Rule; rule != "" {
			t.Errorf("%s: taken for %q", path, rule)
		}
	}
}

var compressors = map[string]func(io.Writer) io.WriteCloser{
	"gzip":    func(w io.Writer) io.WriteCloser { return gzip.NewWriter(w) },
	"deflate": func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) },
	"Deflate": func(w io.Writer) io.WriteCloser { z, _ := flate.NewWriter(w, 5); return z },
	"br":      func(w io.Writer) io.WriteCloser { return brotli.NewWriter(w) },
	"zstd":    func(w io.Writer) io.WriteCloser { z, _ := zstd.NewWriter(w); return z },
}

func compressPage(coding, page string) []byte {
	var compressed bytes.Buffer
	w := compressors[coding](&compressed)
	fmt.Fprint(w, page)
	w.Close()
	return compressed.Bytes()
}

// generateText is text that compresses about as well as a real page.
func generateText(size int) string {
	words := strings.Fields(`<div class="item"> </div> <a href="/product_list/next"> </a> <p> </p> style="margin:4px" the price of a box and its delivery to your address in stock`)
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for text.Len() < size {
		fmt.Fprint(&text, words[random.IntN(len(words))], " ")
	}
	return text.String()[:size]
}

func TestCompressedChallengesAreSeenAlsoWhenCutShort(t *testing.T) {
	for coding := range compressors {
		h := newHeader("Content-Encoding: " + coding)
		long := compressPage(coding, challenge+generateText(600<<10))
		if len(long) <= MaxPrefix {
			t.Fatalf("%s: the page is too short to be cut", coding)
		}
		for name, c := range map[string]struct {
			body     []byte
			complete bool
			block    bool
		}{
			"whole":                   {compressPage(coding, challenge), true, true},
			"nearly empty":            {compressPage(coding, impervaScript), true, true},
			"cut":                     {long[:MaxPrefix], false, true},
			"ordinary":                {compressPage(coding, generateText(2048)), true, false},
			"not that encoding":       {[]byte(generateText(100)), true, false},
			"empty":                   {nil, true, false},
			"beyond the decompressed": {compressPage(coding, strings.Repeat(" ", MaxDecoded)+challenge), true, false},
		} {
			before := bytes.Clone(c.body)
			if got := scanHTML(signalsOnly, 200, h, c.body, c.complete); (got != "") != c.block || !bytes.Equal(before, c.body) {
				t.Errorf("%s, %s: got %q", coding, name, got)
			}
		}
	}
}

// newCompressionBomb is a small body that decompresses to 32 MiB, with the largest window that the coding has.
func newCompressionBomb(coding string) []byte {
	var compressed bytes.Buffer
	w := compressors[coding](&compressed)
	if coding == "br" {
		w = brotli.NewWriterOptions(&compressed, brotli.WriterOptions{Quality: 4, LGWin: 24})
	}
	fmt.Fprint(w, "<p>unusual traffic")
	_, _ = w.Write(make([]byte, 32<<20))
	w.Close()
	return compressed.Bytes()
}

func TestManyPagesThatExpandHugelyTakeTheMemoryOfAFew(t *testing.T) {
	d := newDetector(t, []string{"body", "unusual traffic"})
	for _, coding := range []string{"gzip", "br", "zstd"} {
		page, h := newCompressionBomb(coding), newHeader("Content-Encoding: "+coding)
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		var clients sync.WaitGroup
		for range 200 {
			clients.Go(func() {
				if scanHTML(d, 200, h, page, true) == "" {
					t.Errorf("%s: the text was missed", coding)
				}
			})
		}
		clients.Wait()
		runtime.ReadMemStats(&after)
		if taken, most := after.TotalAlloc-before.TotalAlloc, uint64(cap(decoders)+2)*(10<<20); taken > most {
			t.Errorf("%s: %d MiB were allocated", coding, taken>>20)
		}
	}
}

func TestANarrowerBrotliWindowDecompressesTheSameBytes(t *testing.T) {
	page := generateText(3 << 20)
	for _, window := range []int{10, 16, 17, 18, 22, 24} {
		var compressed bytes.Buffer
		w := brotli.NewWriterOptions(&compressed, brotli.WriterOptions{Quality: 2, LGWin: window})
		fmt.Fprint(w, page)
		w.Close()
		for _, limit := range []int{MaxDecoded, MaxPage + 1} {
			decodeBody(newHeader("Content-Encoding: br"), compressed.Bytes(), limit, func(got []byte, ended bool) {
				if string(got) != page[:limit] || ended {
					t.Errorf("window %d, limit %d: got %d bytes, ended %v", window, limit, len(got), ended)
				}
			})
		}
	}
}

func TestOnlyThePrefixIsScanned(t *testing.T) {
	if got := scanHTML(signalsOnly, 200, nil, []byte(strings.Repeat(" ", MaxPrefix)+challenge), true); got != "" {
		t.Errorf("got %q", got)
	}
}

func TestOnlyWholeHTMLPagesAreScanned(t *testing.T) {
	const page = "Content-Type: Text/HTML; charset=utf-8"
	for _, c := range []struct {
		method   string
		status   int
		header   h1.Header
		expected bool
	}{
		{"GET", 200, newHeader(page), true},
		{"POST", 403, newHeader("Content-Type: application/xhtml+xml", "Content-Encoding: br"), true},
		{"HEAD", 200, newHeader(page), false},
		{"GET", 101, newHeader(page), false},
		{"GET", 206, newHeader(page), false},
		{"GET", 304, newHeader(page), false},
		{"GET", 200, newHeader(), false},
		{"GET", 200, newHeader("Content-Type: text/event-stream"), false},
		{"GET", 200, newHeader("Content-Type: application/json"), false},
		{"GET", 200, newHeader(page, "X-Accel-Buffering: no"), false},
		{"GET", 200, newHeader(page, "Content-Length: 0"), false},
		{"GET", 200, newHeader(page, "Content-Encoding: gzip, br"), false},
	} {
		if got := signalsOnly.NeedsBody(Response{c.method, "/", c.status, c.header}); got != c.expected {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}

func TestUsersRulesMatchAndAreNamed(t *testing.T) {
	d := newDetector(t, []string{"status", "418", "6xx"}, []string{"header", "x-blocked"}, []string{"header", "Server", "shield"},
		[]string{"redirect", "/captcha"}, []string{"body", "unusual traffic"})
	for _, c := range []struct {
		status           int
		header, expected string
	}{
		{418, "", "block_if status 418"},
		{642, "", "block_if status 642"},
		{200, "X-Blocked: 0", "block_if header x-blocked"},
		{200, "Server: BotShield/2", `block_if header Server "shield"`},
		{307, "Location: https://a.example/Captcha?x", `block_if redirect "/captcha"`},
		{201, "Location: /captcha", ""},
		{200, "Server: nginx", ""},
	} {
		if got := d.MatchHead(newResponse(c.status, newHeader(c.header))); got != c.expected {
			t.Errorf("%d %s: got %q, expected %q", c.status, c.header, got, c.expected)
		}
	}
	if got := scanHTML(d, 200, newHeader("Content-Encoding: gzip"), compressPage("gzip", "<p>We saw unusual traffic."), true); got != `block_if body "unusual traffic"` {
		t.Errorf("body rule: got %q", got)
	}
	if got := scanHTML(d, 200, nil, []byte("<p>the usual traffic"), true); got != "" {
		t.Errorf("other text: got %q", got)
	}
}

func TestBadRulesAreRefusedWithTheCause(t *testing.T) {
	for expected, args := range map[string][]string{
		"needs a kind":        {"body"},
		"unknown kind":        {"cookie", "x"},
		"is not a status":     {"status", "teapot"},
		"between 200 and 999": {"status", "42"},
		"not a header name":   {"header", "X Y"},
		"put it in quotes":    {"body", "unusual", "traffic"},
		"not empty":           {"redirect", ""},
		"the limit is 1024":   {"body", strings.Repeat("a", blockrule.MaxTextSize+1)},
	} {
		if _, err := blockrule.BlockIf.ParseRule(args); err == nil || !strings.Contains(err.Error(), expected) {
			t.Errorf("%.40q: error %v, expected %q", args, err, expected)
		}
	}
	if _, err := New(Config{BlockIf: []blockrule.Rule{{Body: "a", Redirect: "b"}}}); err == nil {
		t.Error("a rule of two kinds was taken")
	}
}

func TestRulesReadFromJSON(t *testing.T) {
	var got []blockrule.Rule
	err := json.Unmarshal([]byte(`[{"status":[418]},{"header":{"name":"A","value":"b"}},{"body":"c"},{"redirect":"d"}]`), &got)
	expected := []blockrule.Rule{{Status: []int{418}}, {Header: &blockrule.HeaderRule{Name: "A", Value: "b"}}, {Body: "c"}, {Redirect: "d"}}
	if err != nil || !reflect.DeepEqual(got, expected) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestRetryAfterReadsSecondsAndDates(t *testing.T) {
	now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for value, expected := range map[string]time.Duration{
		"120": 2 * time.Minute, " 1.5 ": 1500 * time.Millisecond, "0": 0, "-5": 0, "": 0, "soon": 0, "NaN": 0, "1.2.3": 0,
		strings.Repeat("9", 400):          MaxRetryAfter,
		"Tue, 01 Jan 2030 00:00:30 GMT":   30 * time.Second,
		"Tuesday, 01-Jan-30 00:01:00 GMT": time.Minute,
		"Tue Jan  1 00:00:05 2030":        5 * time.Second,
		"Mon, 01 Jan 2029 00:00:00 GMT":   0,
	} {
		if got := ParseRetryAfter(newHeader("Retry-After: "+value), now); got != expected {
			t.Errorf("%.40q: got %v, expected %v", value, got, expected)
		}
	}
	skewed := newHeader("Retry-After: Tue, 01 Jan 2030 05:00:30 GMT", "Date: Tue, 01 Jan 2030 05:00:00 GMT")
	if got := ParseRetryAfter(skewed, now); got != 30*time.Second {
		t.Errorf("with the origin's clock five hours ahead: got %v", got)
	}
}

func isBlock(d *Detector, h h1.Header, page []byte) bool {
	a := newResponse(200, h)
	if fault, _ := ClassifyExitError(ExitResponse{"GET", 200, "200 OK", h, ""}, ByStatus); fault != NoFault || d.MatchHead(a) != "" {
		return true
	}
	if !d.NeedsBody(a) {
		return false
	}
	rule := d.ScanBody(a, page, true).Rule
	return rule != ""
}

func TestANormalPageCostsNoAllocation(t *testing.T) {
	d, h, page := newDetector(t, []string{"body", "unusual traffic"}), newHeader("Content-Type: text/html", "Server: nginx"), []byte(generateText(2048))
	if n := testing.AllocsPerRun(100, func() { isBlock(d, h, page) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func BenchmarkNormalResponse(b *testing.B) {
	for _, c := range []struct {
		name, coding string
		page         []byte
	}{
		{"2KiB", "", []byte(generateText(2 << 10))},
		{"2KiB-one-letter", "", bytes.Repeat([]byte("x"), 2<<10)},
		{"32KiB", "", []byte(generateText(32 << 10))},
		{"2KiB-gzip", "gzip", compressPage("gzip", generateText(2<<10))},
		{"200KiB-gzip", "gzip", compressPage("gzip", generateText(200<<10))},
		{"200KiB-br", "br", compressPage("br", generateText(200<<10))},
		{"200KiB-zstd", "zstd", compressPage("zstd", generateText(200<<10))},
	} {
		h := newHeader("Content-Type: text/html; charset=utf-8", "Server: nginx", "Content-Encoding: "+c.coding)
		b.Run(c.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if isBlock(signalsOnly, h, c.page) {
					b.Fatal("taken for a block")
				}
			}
		})
	}
}

func FuzzBodyLeavesNoTraceForTheNextResponse(f *testing.F) {
	compressed := map[string][]byte{"identity": []byte(challenge)}
	for coding := range compressors {
		compressed[coding] = compressPage(coding, challenge)
		f.Add(coding, compressed[coding])
		f.Add(coding, append(compressPage(coding, "<p>"), "trailing bytes"...))
	}
	for _, c := range challengePages {
		f.Add("identity", []byte(c.page))
	}
	f.Fuzz(func(t *testing.T, coding string, body []byte) {
		h := newHeader("Content-Encoding: " + coding)
		scanHTML(signalsOnly, 403, h, body, true)
		if next, ok := compressed[coding]; ok && scanHTML(signalsOnly, 200, h, next, true) == "" {
			t.Error("the next challenge was missed")
		}
	})
}

func FuzzMultiMatcherAgreesWithContains(f *testing.F) {
	f.Add("px-captcha", strings.Repeat("x-", 40)+"px-captcha")
	f.Add("aab", "aaaaaaaaaaab")
	f.Add("ab", "b")
	f.Fuzz(func(t *testing.T, text, page string) {
		if m := newMultiMatcher(text); text != "" && m.matchesAny([]byte(page)) != strings.Contains(page, text) {
			t.Errorf("%q in %q", text, page)
		}
	})
}
