package cli

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/exitvane/exitvane/internal/exit"
	"github.com/exitvane/exitvane/internal/mocknet"
	"github.com/exitvane/exitvane/internal/mocknet/mocknettest"
)

// runCheck checks a list from standard input, unless c names another.
func runCheck(ctx context.Context, c checker, lines string) (stdout, stderr string, err error) {
	var out, notes bytes.Buffer
	c.stdin, c.stdout, c.stderr = strings.NewReader(lines), &out, &notes
	c.source, c.timeout, c.concurrency = cmp.Or(c.source, "-"), cmp.Or(c.timeout, 20*time.Second), cmp.Or(c.concurrency, 8)
	err = c.checkList(ctx)
	return out.String(), notes.String(), err
}

func TestCheckReportsTheReasonOfEachFailure(t *testing.T) {
	w := mocknettest.New(t)
	shop := w.AddSite("shop.test", mocknet.Page)
	w.AddSite("ip.test", mocknet.Echo)
	good := w.StartExit(mocknet.ExitConfig{Scheme: exit.SOCKS5, User: "u", Password: "s3cret"})
	x := w.StartExits(4)
	shop.Ban(mocknet.Status(403), x[0])
	shop.Ban(mocknet.Challenge, x[1])
	x[2].SetFault(mocknet.DenyLogin)
	x[3].Kill()
	check, lines := checker{urls: []string{"http://me:s3cret@shop.test/", "http://ip.test/"}}, mocknet.FormatList(append(x, good)...)

	table, notes, err := runCheck(t.Context(), check, lines)
	if err != nil || notes != "" || strings.Contains(table, "s3cret") || !strings.Contains(table, "Working: 3 of 5 exits") {
		t.Fatalf("%v\n%s%s", err, table, notes)
	}
	rows := strings.Split(table, "\n")[1:]
	for i, expected := range []string{"FAIL status 403", "FAIL challenge page", "407", "refused", " ms, as " + good.Egress.String()} {
		if !strings.Contains(rows[i], expected) {
			t.Errorf("row %q lacks %q", rows[i], expected)
		}
	}

	check.printsJSON, check.requiresAll = true, true
	body, _, _ := runCheck(t.Context(), check, lines)
	var report checkReport
	if err := json.Unmarshal([]byte(body), &report); err != nil || *report.Working != 1 || strings.Contains(body, "s3cret") {
		t.Fatalf("%v\n%s", err, body)
	}
	if cell := report.Exits[0].Results[0]; cell.OK || cell.Status != 403 || cell.URL != "http://shop.test/" || cell.LatencyMS <= 0 {
		t.Errorf("%+v", cell)
	}
}

func TestCheckNamesTheFlagForAListWithoutSchemes(t *testing.T) {
	w := mocknettest.New(t)
	w.AddSite("shop.test", mocknet.Status(403))
	for scheme, expected := range map[exit.Scheme]bool{exit.SOCKS5: true, exit.HTTP: false} {
		_, line, _ := strings.Cut(w.StartExit(mocknet.ExitConfig{Scheme: scheme}).URL(), "://")
		table, _, _ := runCheck(t.Context(), checker{urls: []string{"http://shop.test/"}}, line)
		if strings.Contains(table, "--scheme") != expected {
			t.Errorf("an exit that speaks %s gives:\n%s", scheme, table)
		}
	}
}

func TestCheckSendsNoRequestWithoutAURL(t *testing.T) {
	x := mocknettest.New(t).StartExit(mocknet.ExitConfig{User: "crawler", Password: "s3cret"})
	table, notes, err := runCheck(t.Context(), checker{isDryRun: true, scheme: "socks5"}, x.URL()+"\n192.0.2.1:80a:u:s3cret\ns3cret@192.0.2.2:1")
	if err != nil || x.AcceptedCount() != 0 || !strings.Contains(table, "crawler") || !strings.Contains(table, "socks5") ||
		!strings.Contains(notes, "standard input line 2: port") || strings.Contains(table+notes, "s3cret") {
		t.Errorf("dry run: %v, %d connections\n%s%s", err, x.AcceptedCount(), table, notes)
	}
	table, _, err = runCheck(t.Context(), checker{}, x.URL())
	if err != nil || len(x.ReceivedRequests()) != 0 || !strings.Contains(table, "reachable") {
		t.Errorf("no URL: %v, %v\n%s", err, x.ReceivedRequests(), table)
	}
}

func TestCheckProbesConcurrently(t *testing.T) {
	w := mocknettest.New(t)
	var barrier sync.WaitGroup
	barrier.Add(8)
	w.AddSite("shop.test", http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		barrier.Done()
		barrier.Wait()
	}))
	if table, _, _ := runCheck(t.Context(), checker{urls: []string{"http://shop.test/"}}, mocknet.FormatList(w.StartExits(8)...)); !strings.Contains(table, "8 of 8") {
		t.Error(table)
	}
}

func TestCheckTimesOutOnAnUnresponsiveExit(t *testing.T) {
	x := mocknettest.New(t).StartExit(mocknet.ExitConfig{})
	x.SetFault(mocknet.HangOnRequest)
	table, _, err := runCheck(t.Context(), checker{urls: []string{"http://shop.test/"}, timeout: 100 * time.Millisecond}, x.URL())
	if !errors.Is(err, errNoExitWorks) || !strings.Contains(table, "FAIL") {
		t.Errorf("%v\n%s", err, table)
	}
}

func TestCheckReplacesAListOnlyWithExitsThatWork(t *testing.T) {
	w := mocknettest.New(t)
	good, dead := w.StartExit(mocknet.ExitConfig{User: "u", Password: "p@ss"}), w.StartExit(mocknet.ExitConfig{})
	dead.Kill()
	path := filepath.Join(t.TempDir(), "list.txt")
	original := good.Addr() + ":u:p@ss DE\n" + dead.Addr() + "\n"
	if err := os.WriteFile(path, []byte(original), 0o644); err != nil {
		t.Fatal(err)
	}
	expectList := func(expected string) {
		t.Helper()
		actual, _ := os.ReadFile(path)
		if files, _ := os.ReadDir(filepath.Dir(path)); string(actual) != expected || len(files) != 1 {
			t.Fatalf("the list is %q among %v, expected %q", actual, files, expected)
		}
	}
	check := checker{source: path, outPath: path, urls: []string{"http://shop.test/"}}
	if _, _, err := runCheck(t.Context(), check, ""); !errors.Is(err, errNoExitWorks) {
		t.Fatalf("with the site down: %v", err)
	}
	expectList(original)

	w.AddSite("shop.test", nil)
	interrupted, cancel := context.WithCancel(t.Context())
	cancel()
	if _, _, err := runCheck(interrupted, check, ""); err == nil {
		t.Fatal("an interrupted check succeeded")
	}
	expectList(original)

	if _, _, err := runCheck(t.Context(), check, ""); err != nil {
		t.Fatal(err)
	}
	expectList("http://u:p%40ss@" + good.Addr() + " # country=de\n")
	if info, _ := os.Stat(path); info.Mode().Perm() != 0o600 && runtime.GOOS != "windows" {
		t.Errorf("mode %v", info.Mode())
	}
}

func TestCheckRejectsBadFlagsBeforeAnyProbe(t *testing.T) {
	x := mocknettest.New(t).StartExit(mocknet.ExitConfig{})
	for cause, check := range map[string]checker{
		"http:// or https://": {urls: []string{"shop.test"}},
		`scheme "ftp"`:        {scheme: "ftp"},
		"--concurrency":       {concurrency: -1},
		"--timeout":           {timeout: -1},
		"drop one":            {isDryRun: true, outPath: "x"},
		"invalid output path": {outPath: filepath.Join(t.TempDir(), "no", "such")},
		"a directory":         {outPath: t.TempDir()},
		"missing.txt":         {source: "missing.txt"},
	} {
		if _, _, err := runCheck(t.Context(), check, x.URL()); err == nil || !strings.Contains(err.Error(), cause) || x.AcceptedCount() > 0 {
			t.Errorf("actual %v, expected %q", err, cause)
		}
	}
}
