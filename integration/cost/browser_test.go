package cost_test

import (
	"encoding/base64"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"os/exec"
	"path"
	"strings"
	"testing"

	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
	"github.com/exitvane/exitvane/internal/mocknet/need"
)

// maxSavingError is the tolerance between the reported saving and the exits' byte counts.
const maxSavingError = 0.05

// serveShop serves pages that each have 30 shared assets of 1.06 MB in all, and three images of their own.
func serveShop(w http.ResponseWriter, r *http.Request) {
	var content strings.Builder
	switch extension := path.Ext(r.URL.Path); extension {
	case "":
		content.WriteString(`<!DOCTYPE html><link rel=icon href="data:,"><title>` + r.URL.Path + `</title>`)
		for i := range 10 {
			fmt.Fprintf(&content, `<script src="/%d.js?size=40000"></script>`, i)
		}
		for i := range 4 {
			fmt.Fprintf(&content, `<link rel=stylesheet href="/%[1]d.css?size=20000">`+
				`<style>@font-face{font-family:f%[1]d;src:url(/%[1]d.woff2?size=40000)}</style><p style="font-family:f%[1]d">Price`, i)
		}
		for i := range 12 {
			fmt.Fprintf(&content, `<img src="/%d.png?size=35000">`, i)
		}
		for i := range 3 {
			fmt.Fprintf(&content, `<img src="%s-%d.png?size=60000">`, r.URL.Path, i)
		}
		content.WriteString(strings.Repeat("<p>An item in the catalog", 1000))
		w.Header().Set("Content-Type", "text/html")
	case ".js", ".css":
		var size int64
		_, _ = fmt.Sscan(r.URL.Query().Get("size"), &size)
		padding, _ := io.ReadAll(generateBody(r.URL.Path, size*3/4))
		content.WriteString("/* " + base64.StdEncoding.EncodeToString(padding) + " */")
		if extension == ".js" {
			fmt.Fprintf(&content, "document.title += %q", r.URL.Path)
		}
		w.Header().Set("Content-Type", contentTypes[extension])
		w.Header().Set("Cache-Control", "max-age=3600")
	default:
		serveCacheable(w, r)
		return
	}
	_, _ = io.WriteString(w, content.String())
}

// crawlShop returns the hashes of the pages, the bytes that the exits saw, and the bytes that the proxy reports as saved.
func crawlShop(t testing.TB, handlerLines string, pageCount int) (hashes string, exitBytes, savedBytes float64) {
	node, chromium := need.FindProgram(t, "node"), need.FindProgram(t, "chromium", "chromium-browser")
	if _, err := os.Stat("../../node_modules/playwright-core"); err != nil {
		need.SkipOrFail(t, "playwright-core (npm ci)")
	}
	f := newFixture(t, serveShop)
	f.Start(f.formatConfig(handlerLines + "\nacl {\nallow shop.test\ndeny all\n}"))
	command := exec.CommandContext(t.Context(), node, "../testdata/fresh-contexts.mjs", chromium, "http://"+f.Addr)
	for page := range pageCount {
		command.Args = append(command.Args, fmt.Sprint("https://shop.test/page", page))
	}
	command.Stderr = os.Stderr
	output, err := command.Output()
	f.expectNoError(err)
	return string(output), float64(f.exitBytes.Load()), float64(f.getUsage("origin")["shop.test"].BytesSaved)
}

// compareCrawls returns the shares of the traffic that the cache removes, alone and with assets deny,
// and the relative error of the saving that the proxy reports for the cache.
func compareCrawls(t testing.TB, pageCount int) (cacheShare, denyShare, savingError float64) {
	expectedHashes, baseBytes, _ := crawlShop(t, "", pageCount)
	cacheHashes, cacheBytes, savedBytes := crawlShop(t, "cache", pageCount)
	denyHashes, denyBytes, _ := crawlShop(t, "cache\nassets deny image font media", pageCount)
	if cacheHashes != expectedHashes || denyHashes != expectedHashes || strings.Count(expectedHashes, "\n") != pageCount {
		t.Errorf("the pages differ:\n%s\n%s\n%s", expectedHashes, cacheHashes, denyHashes)
	}
	t.Logf("the exits saw %.0f bytes, %.0f with the cache, which reports %.0f as saved, and %.0f with assets deny", baseBytes, cacheBytes, savedBytes, denyBytes)
	return 1 - cacheBytes/baseBytes, 1 - denyBytes/baseBytes, savedBytes/(baseBytes-cacheBytes) - 1
}

// The first page fills the cache, so a short crawl saves less than BenchmarkBrowserCrawl. It is also too short
// to judge the reported saving, since a few assets fetched twice in the uncached crawl would exceed the tolerance.
func TestBrowserGetsSamePagesForFewerBytes(t *testing.T) {
	t.Parallel()
	if cacheShare, denyShare, _ := compareCrawls(t, 6); cacheShare < 0.5 || denyShare < 0.8 {
		t.Errorf("the cache saved %.2f of the bytes, and %.2f with assets deny; expected 0.5 and 0.8", cacheShare, denyShare)
	}
}

// With one request at a time and no retries, both crawls transfer each response exactly once.
func TestReportedSavingMatchesTheBytesThatExitsCarried(t *testing.T) {
	t.Parallel()
	crawl := func(handlerLines string) (exitBytes, savedBytes float64) {
		f := newFixture(t, serveShop)
		f.Start(f.formatConfig(handlerLines + "\npolicy {\nretry_budget 0\n}"))
		client := f.newClient("")
		for i := range 120 {
			mocknettest.Get(t, client, fmt.Sprintf("https://shop.test/%d.png?size=%d", i%12, 20000+i%12*5000))
		}
		return float64(f.exitBytes.Load()), float64(f.getUsage("origin")["shop.test"].BytesSaved)
	}
	baseBytes, _ := crawl("")
	cacheBytes, savedBytes := crawl("cache")
	if math.Abs(savedBytes/(baseBytes-cacheBytes)-1) > maxSavingError {
		t.Errorf("the exits saw %.0f bytes, and %.0f with the cache, which reports %.0f as saved", baseBytes, cacheBytes, savedBytes)
	}
}

func BenchmarkBrowserCrawl(b *testing.B) {
	cacheShare, denyShare, savingError := compareCrawls(b, 60)
	b.ReportMetric(100*cacheShare, "%-saved-by-cache")
	b.ReportMetric(100*denyShare, "%-saved-with-deny")
	b.ReportMetric(100*savingError, "%-error-of-saving")
	if cacheShare < 0.7 || denyShare < 0.9 || math.Abs(savingError) > maxSavingError {
		b.Error("expected savings of 70% and 90%, reported to within 5%")
	}
}
