// Package released_test holds today's code to what each release promised.
// See README.md.
package released_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/exitvane/exitvane/integration/harness"
)

var recording = flag.Bool("record", false, "write the latest release's testdata from $EXITVANE_BINARY, which must be that release")

// releases has the commit of each release, oldest first. Each has a directory in testdata.
var releases = []string{"c388436", "e35a91b"}

// forEachRelease runs test as a subtest whose name is the release.
func forEachRelease(t *testing.T, test func(*testing.T)) {
	for i, release := range releases {
		if !*recording || i == len(releases)-1 {
			t.Run(release, test)
		}
	}
}

func getTestdataPath(t *testing.T, name string) string {
	return filepath.Join("testdata", strings.Split(t.Name(), "/")[1], name)
}

func TestMain(m *testing.M) { harness.Main(m) }

func expectNoError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readTestdata(t *testing.T, name string) []byte {
	t.Helper()
	data, err := os.ReadFile(getTestdataPath(t, name))
	expectNoError(t, err)
	return data
}

func record(t *testing.T, name string, data []byte) {
	t.Helper()
	expectNoError(t, os.WriteFile(getTestdataPath(t, name), data, 0o600))
}

// facts is what a binary was seen to do, a line each.
type facts map[string]bool

func (f facts) addFact(format string, args ...any) {
	f[strings.TrimSpace(fmt.Sprintf(format, args...))] = true
}

// mustInclude fails for each fact of the release that does not hold. New facts are welcome.
func (f facts) mustInclude(t *testing.T, name string) {
	t.Helper()
	if *recording {
		record(t, name, []byte(strings.Join(slices.Sorted(maps.Keys(f)), "\n")+"\n"))
	}
	for line := range strings.SplitSeq(strings.TrimSpace(string(readTestdata(t, name))), "\n") {
		if !f[line] {
			t.Errorf("%s: no longer holds: %s%s", name, line, f.findReplacement(line))
		}
	}
}

// findReplacement shows what is said today about the subject of a fact "subject = value".
func (f facts) findReplacement(line string) string {
	subject, _, _ := strings.Cut(line, " = ")
	for fact := range f {
		if value, same := strings.CutPrefix(fact, subject+" = "); same {
			return "; it is " + value
		}
	}
	return ""
}

// forEachLeaf visits the scalars of a JSON text, with the keys and indexes that lead to them.
func forEachLeaf(v gjson.Result, path string, visit func(path string, leaf gjson.Result)) {
	if v.Type != gjson.JSON {
		visit(strings.TrimPrefix(path, "."), v)
		return
	}
	v.ForEach(func(key, inner gjson.Result) bool {
		forEachLeaf(inner, path+"."+key.String(), visit)
		return true
	})
}
